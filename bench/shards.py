"""A search through one Ray actor, against one without: python bench/shards.py CACHE... [--topics N] [--local]

A CACHE is a set's folder of `score_sets.py --cache`, with its index and the features of its examples. Ray runs on
loopback, and is started as in the tests, which keep it from contacting other hosts. Each topic is put both ways in
turn. The time is the median over the topics of each one's best round. The CPU time is a mean, over all processes.
"""

import argparse
import contextlib
import os
import pickle
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from insearch import Index
from insearch.cli.console import show_table
from insearch.formats.trec import DEPTH
from insearch.native.device import threads

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import clusters

ROUNDS = 3


def cpu_seconds(pids: list[int]) -> float:
    """Of all threads of these processes."""
    nanoseconds = 0
    for path in (one for pid in pids for one in Path(f"/proc/{pid}/task").glob("*/schedstat")):
        with contextlib.suppress(OSError):
            nanoseconds += int(path.read_text().split()[0])
    return nanoseconds / 1e9


def compare(address: str, parent: int, cache: Path, topics: int) -> list[object]:
    queries = list(pickle.loads((cache / "queries.pickle").read_bytes()).values())
    queries = queries[:: -(-len(queries) // topics)]
    indexes = Index.open(cache / "index"), Index.open(cache / "index", cluster=address)
    with contextlib.closing(indexes[1].hosts):
        same = sum(indexes[0].search(one, top=DEPTH) == indexes[1].search(one, top=DEPTH) for one in queries)
        pids, seconds = clusters.descendants(parent), np.zeros((2, ROUNDS, len(queries), 2))
        for round, number, way in np.ndindex(seconds.shape[1:]):
            others, began = cpu_seconds(pids), np.array([time.perf_counter(), time.process_time()])
            indexes[way].search(queries[number], top=DEPTH)
            seconds[:, round, number, way] = np.array([time.perf_counter(), time.process_time()]) - began
            seconds[1, round, number, way] += way * (cpu_seconds(pids) - others)
    row: list[object] = [cache.name, f"{same} of {len(queries)}"]
    for alone, spread in (np.median(seconds[0].min(axis=0), axis=0), seconds[1].mean(axis=(0, 1))):
        row += [f"{alone * 1e3:.1f} ms", f"{spread * 1e3:.1f} ms", f"{spread / alone:.2f}x"]
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("caches", nargs="+", type=Path)
    parser.add_argument("--topics", type=int, default=10, metavar="N", help="the most of each set")
    parser.add_argument("--local", action="store_true", help="use a plain process in place of Ray")
    arguments = parser.parse_args()
    if arguments.local:
        rows = [compare("local", os.getpid(), cache, arguments.topics) for cache in arguments.caches]
    else:
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.closing(clusters.RealCluster(Path(folder), [(threads(), 0)])) as ray,
        ):
            rows = [ray.drive(compare, ray.pid, cache, arguments.topics) for cache in arguments.caches]
    show_table(["set", "same hits", "a search", "by an actor", "ratio", "CPU time", "by an actor", "ratio"], rows)


if __name__ == "__main__":
    main()
