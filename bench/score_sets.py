"""The accuracy on every labelled set in a folder: python bench/score_sets.py DATA [SET...] [--cache DIR]

A set is a folder with media/, topics.json and qrels.txt. `--cache` keeps each set's index and the features of its
examples, so a later run that changes only the search takes seconds. Use a new cache after changing what is extracted.
"""

import argparse
import pickle
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from insearch import Hit, Index, InputError, PreparedQuery
from insearch.formats.topics import read_topics
from insearch.formats.trec import DEPTH, Judgements, average_precisions, read_judgements

ROW = "{:12} {:>7} {:>28} {:>32}"


def shot_table(folder: Path) -> dict[str, Path]:
    """The set's own shots, if it has any, as arguments of `Index.add`."""
    table = {"shots": folder / "shots.txt", "collection": folder / "collection.xml"}
    return table if table["shots"].exists() else {}


def mean_ap(hits: Mapping[str, Sequence[Hit]], judgements: Judgements) -> float:
    """From the hits of each topic."""
    run = {id: [hit.shot for hit in found] for id, found in hits.items()}
    return statistics.mean(average_precisions(run, judgements).values())


def confident_counts(hits: Mapping[str, Sequence[Hit]], judgements: Judgements) -> tuple[int, int]:
    """How many confident hits are right, and how many there are. Junk counts for neither."""
    labels = [judgements[id].get(hit.shot, 0) for id, found in hits.items() for hit in found if hit.confident]
    return sum(label > 0 for label in labels), sum(label >= 0 for label in labels)


def indexed(folder: Path, cache: Path, preset: str, options: dict[str, str]) -> Index:
    index = Index.open(cache / "index", create=True, preset=preset, options=options)
    if not (done := cache / "indexed").exists():
        if missing := index.add(folder / "media", **shot_table(folder)).missing:
            raise SystemExit(f"every channel is needed: {missing}")
        done.touch()
    return index


def prepared(index: Index, topics: dict, cache: Path) -> dict[str, PreparedQuery]:
    if not (file := cache / "queries.pickle").exists():
        file.write_bytes(pickle.dumps({id: index.prepare(**topic) for id, topic in topics.items()}))
    return pickle.loads(file.read_bytes())


def figures(folder: Path, cache: Path, preset: str, options: dict[str, str]) -> list[str]:
    """The mAP, the confident hits that are right, and the right shots that are confident."""
    topics, judgements = read_topics(folder / "topics.json"), read_judgements(folder / "qrels.txt")
    index = indexed(folder, cache, preset, options)
    hits = {id: index.search(query, top=DEPTH) for id, query in prepared(index, topics, cache).items()}
    right, judged = confident_counts(hits, judgements)
    relevant = sum(label > 0 for id in hits for label in judgements[id].values())
    return [f"{mean_ap(hits, judgements):.4f}", f"{right} of {judged}", f"{right} of {relevant}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*", help="their names; by default, all")
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--preset", default="default")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", dest="settings")
    arguments = parser.parse_args()
    options = dict(setting.split("=", 1) for setting in arguments.settings)
    print(ROW.format("set", "mAP", "confident hits that are right", "right shots that are confident"))
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.sets or sorted(one.name for one in arguments.data.iterdir() if one.is_dir()):
            folder, cache = arguments.data / name, (arguments.cache or Path(scratch)) / arguments.preset / name
            try:
                print(ROW.format(name, *figures(folder, cache, arguments.preset, options)), flush=True)
            except InputError as error:
                print(f"{name:12} not scored: {error}", flush=True)


if __name__ == "__main__":
    main()
