"""Accuracy, query time and indexing cost on labelled sets: python bench/accuracy.py SET...

A set is a folder with media/, topics.json and qrels.txt. Each is indexed through the command line. For `confident`,
each set's topics are also put to the other sets' indexes, where their targets are taken to be absent.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from insearch import Index
from insearch.cli.console import show_table
from insearch.formats.topics import read_topics
from insearch.formats.trec import DEPTH, average_precisions, read_judgements

STAGES = {
    "signatures": {"words.shortlist": 0, "words.expansions": 0},
    "verified": {"words.expansions": 0},
    "expanded": {},
}


def build(folder: Path, index: Path, settings: list[str]) -> list[str]:
    table = ["--shots", folder / "shots.txt", "--collection", folder / "collection.xml"]
    command = [sys.executable, "-m", "insearch", "index", folder / "media", "--index", index, "--json"]
    command += [f"--set={setting}" for setting in settings] + (table if (folder / "shots.txt").exists() else [])
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        report = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    return [report["keyframes"], f"{time.perf_counter() - began:.1f} s", f"{usage.ru_maxrss / 1024:.0f} MB"]


def measure(index: Index, queries: dict, judgements: dict) -> list[str]:
    """mAP, then the median wall and CPU time of a query without its extraction."""
    run, wall, cpu = {}, [], []
    for topic, query in queries.items():
        run[topic] = [hit.shot for hit in index._answer(query, None, DEPTH)]
        began = time.perf_counter(), time.process_time()
        index._answer(query, None, 100)
        wall.append(time.perf_counter() - began[0])
        cpu.append(time.process_time() - began[1])
    mean = statistics.mean(average_precisions(run, judgements).values())
    return [f"{mean:.3f}", *(f"{statistics.median(times) * 1e3:.1f} ms" for times in (wall, cpu))]


def confidence(index: Index, queries: dict, judgements: dict, absent: list) -> list[str]:
    def sure(query: dict) -> list[str]:
        return [hit.shot for hit in index._answer(query, None, DEPTH) if hit.confident]

    marks = [[judgements[topic].get(shot, 0) for shot in sure(query)] for topic, query in queries.items()]
    right, wrong = (sum(test(mark) for one in marks for mark in one) for test in (lambda m: m > 0, lambda m: m == 0))
    return [
        f"{right} of {right + wrong}",
        f"{sum(any(mark > 0 for mark in one) for one in marks)} of {len(marks)}",
        f"{sum(bool(sure(query)) for query in absent)} of {len(absent)}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", dest="settings")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the indexes between runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folders = {one: (arguments.keep or Path(scratch)) / one.name for one in arguments.sets}
        rows = [[one.name, *build(one, folder, arguments.settings)] for one, folder in folders.items()]
        show_table(["set", "keyframes", "indexing", "peak memory"], rows)
        queries, judged = {}, {one: read_judgements(one / "qrels.txt") for one in folders}
        for one, folder in folders.items():
            index = Index.open(folder)
            queries[one] = {id: index._prepare(topic) for id, topic in read_topics(one / "topics.json").items()}
        rows = [
            [one.name, stage, *measure(Index.open(folder, options=options), queries[one], judged[one])]
            for one, folder in folders.items()
            for stage, options in STAGES.items()
        ]
        show_table(["set", "stage", "mAP", "query", "its CPU time"], rows)
        rows = []
        for one, folder in folders.items():
            absent = [query for other in folders if other != one for query in queries[other].values()]
            rows.append([one.name, *confidence(Index.open(folder), queries[one], judged[one], absent)])
        show_table(["set", "confident hits that are right", "topics with one", "absent targets with one"], rows)


if __name__ == "__main__":
    main()
