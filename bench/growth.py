"""An index begun with three files and grown in steps, against one built at once: python bench/growth.py SET...

A set is a folder with media/, topics.json and qrels.txt. The files come in a seeded random order. The worst moment is
the last before a retraining, when a vocabulary is half of its due size; `--oldest` ends a second growth there.
With `--set words.vocabulary.exact=0 --set scene.vocabulary.exact=0`, even a small set's descriptors are compressed.
"""

import argparse
import random
import statistics
import tempfile
from pathlib import Path
from typing import Any

from insearch import Index, PreparedQuery
from insearch.cli.console import show_table
from insearch.formats.topics import read_topics
from insearch.formats.trec import DEPTH, average_precisions, read_judgements
from insearch.media.files.finding import Found, find_media


def grown(folder: Path, media: Path, steps: list[int], settings: dict[str, Any]) -> Index:
    """After each step the index has so many files. They are links in a folder, so that ids are those of the set."""
    files = [found for found in find_media(media.resolve()) if isinstance(found, Found)]
    random.Random(0).shuffle(files)
    index, links = Index.open(folder / "index", create=True, **settings), folder / "media"
    names = {found.name for found in files}
    for path in media.rglob("*"):
        if path.is_file() and str(name := path.relative_to(media)) not in names:  # subtitles
            _link(links / name, path)
    for start, end in zip([0, *steps], steps, strict=False):
        for found in files[start:end]:
            _link(links / found.name, Path(found.path))
        index.add(links)
    return index


def _link(link: Path, target: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(target.resolve())


def compare(folder: Path, settings: dict[str, Any], oldest: bool) -> list[list[object]]:
    media, judgements = folder / "media", read_judgements(folder / "qrels.txt")
    count = sum(isinstance(found, Found) for found in find_media(media))
    plans = {"at once": [count], "in steps": [3]}
    while (last := plans["in steps"][-1]) < count:
        plans["in steps"].append(min(last * 3 // 2 + 1, count))
    if oldest:
        plans["with the oldest vocabulary"] = [3, max(count * 11 // 20, 3), count]
    queries: dict[str, PreparedQuery] = {}
    rows: list[list[object]] = []
    scores = []
    for name, steps in plans.items():
        with tempfile.TemporaryDirectory() as scratch:
            index = grown(Path(scratch), media, steps, settings)
            queries = queries or {id: index.prepare(**one) for id, one in read_topics(folder / "topics.json").items()}
            run = {id: [hit.shot for hit in index.search(query, top=DEPTH)] for id, query in queries.items()}
            scores.append(statistics.mean(average_precisions(run, judgements).values()))
            words = " ".join(str(one["words"]) for one in index.info()["channels"].values() if "words" in one)
            rows.append([folder.name, name, len(steps), words, f"{scores[-1]:.3f}", f"{scores[-1] - scores[0]:+.3f}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--channels", type=lambda names: names.split(","), metavar="A,B")
    parser.add_argument("--oldest", action="store_true")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", dest="options")
    arguments = parser.parse_args()
    settings = {"channels": arguments.channels, "options": dict(one.split("=", 1) for one in arguments.options)}
    rows = [row for folder in arguments.sets for row in compare(folder, settings, arguments.oldest)]
    show_table(["set", "built", "steps", "words", "mAP", "difference"], rows)


if __name__ == "__main__":
    main()
