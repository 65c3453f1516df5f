"""Compare a cluster, by default `local`, with one process: python bench/cluster.py SET...

A set is a folder with media/, topics.json and qrels.txt. The media of all sets go into one index, with every channel,
by each way in turn. Then each set's topics are put to both indexes, and to the cluster's through shards.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from insearch import Hit, Index, PreparedQuery
from insearch.cli.console import show_table
from insearch.formats.topics import read_topics
from insearch.formats.trec import DEPTH, average_precisions, read_judgements


def build(sets: list[Path], index: Path, more: list[str]) -> dict:
    """The report, with the wall time of the whole command."""
    command = [sys.executable, "-m", "insearch", "index", *(one / "media" for one in sets), "--index", index, "--json"]
    for one in [one for one in sets if (one / "shots.txt").exists()][:1]:
        command += ["--shots", one / "shots.txt", "--collection", one / "collection.xml"]
    began = time.perf_counter()
    report = json.loads(subprocess.run([*command, *more], stdout=subprocess.PIPE, check=True).stdout)
    if report["missing"]:
        sys.exit(f"every channel is needed: {report['missing']}")
    return report | {"seconds": time.perf_counter() - began}


def answer(index: Index, queries: dict[str, PreparedQuery]) -> tuple[dict[str, list[Hit]], float]:
    """The hits by topic, and the median seconds."""
    hits, seconds = {}, []
    for id, query in queries.items():
        began = time.perf_counter()
        hits[id] = index.search(query, top=DEPTH)
        seconds.append(time.perf_counter() - began)
    return hits, statistics.median(seconds)


def mean_ap(folder: Path, hits: dict[str, list[Hit]]) -> str:
    """A photo is judged by its path in its set, whatever prefix its id got."""
    media = Path(os.path.realpath(folder / "media"))

    def judged_as(hit: Hit) -> str:
        own = hit.start is None and Path(hit.file).is_relative_to(media)
        return Path(hit.file).relative_to(media).as_posix() if own else hit.shot

    run = {id: list(map(judged_as, found)) for id, found in hits.items()}
    judgements = {id: marks for id, marks in read_judgements(folder / "qrels.txt").items() if id in run}
    return f"{statistics.mean(average_precisions(run, judgements).values()):.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--cluster", default="local", metavar="ADDRESS")
    parser.add_argument("--topics", type=int, metavar="N", help="the most of each set")
    parser.add_argument("--scratch", type=Path, help="where the indexes go; every node must see it")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        alone, shared = Path(scratch, "alone"), Path(scratch, "shared")
        reports = {"one process": build(arguments.sets, alone, [])}
        reports["cluster"] = build(arguments.sets, shared, ["--cluster", arguments.cluster])
        rows = [
            [way, one["files"], one["shots"], one["keyframes"], f"{one['seconds']:.1f} s"]
            for way, one in reports.items()
        ]
        show_table(["indexing", "files", "shots", "keyframes", "time"], rows)
        one, many = reports.values()
        print(f"the cluster is slower by {many['seconds'] / one['seconds'] - 1:.1%}")
        print(f"its driver takes {many['stages']['driver'] / many['keyframes'] * 1e3:.2f} ms of CPU for a keyframe")
        indexes = Index.open(alone), Index.open(shared), Index.open(shared, cluster=arguments.cluster)
        rows = []
        with contextlib.closing(indexes[2].hosts):
            for folder in arguments.sets:
                topics = list(read_topics(folder / "topics.json").items())[: arguments.topics]
                queries = {id: indexes[0].prepare(**topic) for id, topic in topics}
                hits, seconds = zip(*(answer(index, queries) for index in indexes), strict=True)
                same = f"{sum(hits[1][id] == hits[2][id] for id in queries)} of {len(queries)}"
                times = [f"{one * 1e3:.0f} ms" for one in seconds[1:]]
                rows.append([folder.name, mean_ap(folder, hits[0]), mean_ap(folder, hits[1]), same, *times])
        show_table(["set", "mAP, one process", "mAP, cluster", "same hits by shards", "a search", "by shards"], rows)


if __name__ == "__main__":
    main()
