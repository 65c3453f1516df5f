"""What the catalogue costs as an index grows: python bench/catalogue.py [FILES...]

Each index has so many files on disk, with 15 shots and keyframes each, and cues in one in a hundred. It has no
visual channel, so the figures, in CPU milliseconds, are those of the catalogue and the thumbnails alone.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from insearch import Decoded, Index
from insearch.bench.measure import time_of
from insearch.channels.speech.sources import READERS
from insearch.cli.console import show_table
from insearch.media.files.digests import fingerprint
from insearch.media.files.finding import find_media
from insearch.media.subtitles.cues import Cue
from insearch.store import transcripts
from insearch.store.writer import NewKeyframe, writing

KEYFRAMES = 15
VIDEO_EVERY = 100


def build(root: Path, count: int) -> Index:
    index = Index.open(root / "index", create=True, channels=["speech"])
    with writing(index.folder) as writer:
        for first in range(0, count, 1000):
            (folder := root / "media" / str(first)).mkdir(parents=True)
            keyframes, files = [], {}
            for number in range(first, min(first + 1000, count)):
                (path := folder / f"{number}.jpg").symlink_to(root / "one.jpg")
                name, status = f"{first}/{number}.jpg", path.stat()
                file = writer.begin_file(str(path), name, status.st_size, status.st_mtime_ns, fingerprint(path), None)
                for shot in range(KEYFRAMES):
                    times = (None, None) if number % VIDEO_EVERY else (shot, shot + 1)
                    writer.add_shot(file, shot, f"{name}#{shot}", (shot, shot), times)
                    keyframes.append(NewKeyframe(file, shot, shot, times[0], 640, 480, b"thumbnail"))
                files[file] = str(path)
            writer.add_keyframes(keyframes)
            for number, (file, stored) in enumerate(files.items()):
                writer.finish_file(file, stored, [])
                if not number % VIDEO_EVERY:
                    cues = [Cue(shot, shot + 0.9, f"word{file} word{shot} kettle") for shot in range(KEYFRAMES)]
                    transcripts.add(writer.db, file, transcripts.EMBEDDED, READERS, cues, None)
            writer.commit()
    return index


def milliseconds(work: Callable[[], object], repeats: int = 1) -> str:
    return f"{min(time_of(work, time.process_time) for _ in range(repeats)) * 1e3:,.1f}"


def measure(root: Path, count: int) -> list[object]:
    (root / "one.jpg").write_bytes(b"x")
    index, photo = build(root, count), np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
    return [
        f"{count:,}",
        f"{(index.folder / 'insearch.sqlite').stat().st_size / 1e6:,.0f} MB",
        milliseconds(lambda: Index.open(index.folder).search(text="word101"), 5),
        milliseconds(lambda: index.add(Decoded("photo", photo)), 5),
        milliseconds(lambda: list(find_media(root / "media")), 2),
        milliseconds(lambda: index.add(root / "media"), 2),
        milliseconds(lambda: index.remove(root / "media" / "0" / "0.jpg")),
        milliseconds(index.check),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", type=int, default=[1000, 100_000])
    rows = []
    for count in parser.parse_args().files:
        with tempfile.TemporaryDirectory() as root:
            rows.append(measure(Path(root).resolve(), count))
    show_table(["files", "catalogue", "open, search", "add one", "list", "index again", "remove one", "check"], rows)


if __name__ == "__main__":
    main()
