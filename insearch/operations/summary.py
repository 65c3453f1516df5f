"""What `Index.info` says of an index."""

from typing import Any

from insearch.channel_set import ChannelSet
from insearch.store.database import format_of
from insearch.store.reader import Reader


def summary(reader: Reader, channels: ChannelSet) -> dict[str, Any]:
    stores = {name: (channel.store, reader.storage(name)) for name, channel in channels.chosen.items()}
    figures = {name: store.describe(storage) for name, (store, storage) in stores.items()}
    for name, count in reader.gaps().items():
        figures.get(name, {})["files_without"] = count
    warnings = reader.problems("warnings") + [
        one for store, storage in stores.values() for one in store.problems(storage)
    ]
    return {
        "format": format_of(reader.db),
        **reader.totals(),
        "bytes": reader.bytes_on_disk(),
        "preset": channels.configuration.preset,
        "channels": figures,
        "models": reader.settings().get("models", {}),
        "options": channels.configuration.values(),
        "skipped": [one._asdict() for one in reader.problems("skipped")],
        "warnings": [one._asdict() for one in sorted(warnings)],
    }
