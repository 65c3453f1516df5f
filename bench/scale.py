"""All the default channels in a large archive: python bench/scale.py SET... --small DIR --work DIR

DIR of --small has an index of each set, as `bench/accuracy.py --keep DIR` leaves them. bench/archive.py makes the
archive from those, at 52 KB a keyframe, and plants the sets in it. Sizes that the disk hasn't room for are left out.
"""

import argparse
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from archive import Archive
from PIL import Image, ImageOps

from insearch import Index, PreparedQuery
from insearch.bench.measure import time_of
from insearch.cli.console import show_table, tell
from insearch.formats.topics import read_topics
from insearch.formats.trec import DEPTH, average_precisions, read_judgements

BYTES_A_KEYFRAME = 70_000
"""With room for a merge."""
TOPICS = 28
"""Of each set, at most."""
ADDED = 40


def memory(field: str) -> str:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(f"{int(line.split()[1]) / 1024:,.0f} MB" for line in lines if line.startswith(field))


def in_new_process(work: Callable[..., object], *arguments: object) -> object:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def prepared(folder: Path, small: Path) -> dict[str, PreparedQuery]:
    topics, index = list(read_topics(folder / "topics.json").items()), Index.open(small)
    return {id: index.prepare(**topic) for id, topic in topics[:: -(-len(topics) // TOPICS)]}


def search(path: Path, sets: dict[Path, dict[str, PreparedQuery]]) -> tuple[list[list[str]], list[str]]:
    """Another set's files may truly show a target, so they count neither way. A first pass warms the page cache."""
    opening, index, rows = time_of(lambda: Index.open(path)), Index.open(path), []
    for folder, queries in sets.items():
        judgements, others = (
            read_judgements(folder / "qrels.txt"),
            tuple(f"{one.name}/" for one in sets if one != folder),
        )
        found = {id: index.search(query, top=DEPTH) for id, query in queries.items()}
        run = {
            id: [hit.shot.removeprefix(f"{folder.name}/") for hit in hits if not hit.shot.startswith(others)]
            for id, hits in found.items()
        }
        scores = average_precisions(run, {id: judgements[id] for id in run})
        first = sum(judgements[id].get(shots[0], 0) != 0 for id, shots in run.items())
        taken = statistics.median(time_of(lambda query=query: index.search(query)) for query in queries.values())
        figures = f"{statistics.mean(scores.values()):.3f}", f"{first} of {len(run)}", f"{taken * 1e3:.0f} ms"
        rows.append([folder.name, *figures])
    return rows, [f"{opening * 1e3:.1f} ms", memory("RssAnon"), memory("RssFile")]


def add(path: Path, photos: list[Path], scratch: Path) -> list[str]:
    """Mirrored photos, for real. The first loads the models."""
    scratch.mkdir(exist_ok=True)
    copies, index = [scratch / f"{number}.jpg" for number in range(len(photos))], Index.open(path)
    for photo, copy in zip(photos, copies, strict=True):
        ImageOps.mirror(Image.open(photo).convert("RGB")).save(copy)
    singly = statistics.median([time_of(lambda copy=copy: index.add(copy)) for copy in copies[:8]][1:])
    rate = len(copies[8:]) / time_of(lambda: index.add(copies[8:]))
    peak, removing = memory("VmHWM"), time_of(lambda: index.remove(copies))
    return [f"{singly * 1e3:.0f} ms", f"{rate:.1f} a second", peak, f"{removing:.1f} s"]


def grow(sources: list[Path], work: Path, largest: int, size: int) -> str:
    archive = Archive(sources, work, largest)
    if not archive.index.exists():
        archive.plant()
    before = Index.open(archive.index).info()["keyframes"]
    began = time.process_time()
    archive.grow(size)
    taken, added = time.process_time() - began, Index.open(archive.index).info()["keyframes"] - before
    return f"{taken / added * 1e3:.2f} ms of CPU" if added else ""


def fitting(sizes: list[int], work: Path) -> Iterator[int]:
    room = shutil.disk_usage(work).free + sum(file.stat().st_size for file in work.rglob("*.arrays"))
    for size in sizes:
        if size * BYTES_A_KEYFRAME < room:
            yield size
        else:
            tell(f"there is no room for {size:,} keyframes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=lambda text: Path(text).resolve())
    parser.add_argument("--small", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True, help="the archive stays here, and a later run grows it")
    parser.add_argument("--sizes", nargs="+", type=int, default=[20_000, 200_000])
    given = parser.parse_args()
    given.work.mkdir(exist_ok=True)
    sources, index = [given.small / one.name for one in given.sets], given.work / "index"
    sets = {one: prepared(one, small) for one, small in zip(given.sets, sources, strict=True)}
    photos = sorted((given.sets[0] / "media").rglob("*.jpg"))[:ADDED]
    for size in fitting(sorted(given.sizes), given.work):
        storing = in_new_process(grow, sources, given.work, max(given.sizes), size)
        rows, costs = in_new_process(search, index, sets)
        facts = Index.open(index).info()
        show_table([f"{facts['keyframes']:,} keyframes", "mAP", "best hit is right", "a query"], rows)
        header = ["on disk", "drawing and storing a keyframe", "opening", "own memory in search", "mapped from files"]
        show_table(header, [[f"{facts['bytes'] / 1e9:.1f} GB", storing, *costs]])
        adding = in_new_process(add, index, photos, given.work / "added")
        show_table(["adding a photo", "adding many", "peak memory", "removing them"], [adding])


if __name__ == "__main__":
    main()
