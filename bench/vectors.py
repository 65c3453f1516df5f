"""The nearest of millions of faces, beside an exact scan and faiss: python bench/vectors.py INDEX...

The faces are made up from those in the indexes, as in bench/archive.py, with 40 to a person. So most of a query's 100
nearest are strangers, which is the hard case. Recall is of those 100, by the exact scan.
"""

import argparse
import functools
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import faiss
import numpy as np
from archive import FACES_A_PERSON, made_up_faces, real_faces

from insearch import Index
from insearch.bench.measure import time_of
from insearch.cli.console import show_table
from insearch.models.runtime import Runtime
from insearch.retrieval import vectors as dense
from insearch.retrieval.greatest import greatest
from insearch.retrieval.vectors import Vectors, VectorStore, unit
from insearch.store.writer import writing

K, QUERIES, SEGMENT_ROWS = 100, 30, 1 << 18
PEERS = {"IVF4096,SQ8": "", "IVF4096,PQ64x4fs,Refine(SQ8)": ",k_factor_rf=8"}
SHARES = (0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.6)


def measure(search: Callable[[np.ndarray], np.ndarray], queries: np.ndarray, truth: list) -> tuple[float, float]:
    recall = statistics.mean(np.isin(best, search(query)).mean() for query, best in zip(queries, truth, strict=True))
    return recall, statistics.median(time_of(functools.partial(search, query)) for query in queries)


def with_faiss(recipe: str, table: Vectors, queries: np.ndarray, truth: list, wanted: float) -> list[str]:
    """At the fewest probes that reach our recall."""
    index = faiss.index_factory(queries.shape[1], recipe, faiss.METRIC_INNER_PRODUCT)
    lists = faiss.extract_index_ivf(index)
    lists.cp.niter, lists.parallel_mode = 5, int("fs" not in recipe)  # its threads share one query's lists
    chunks = np.array_split(np.arange(len(table)), -(-len(table) // SEGMENT_ROWS))
    building = time_of(lambda: index.train(table.vectors(chunks[0])))
    building += sum(time_of(functools.partial(index.add, table.vectors(chunk))) for chunk in chunks)
    for share in SHARES:
        faiss.ParameterSpace().set_index_parameters(index, f"nprobe={int(share * lists.nlist)}{PEERS[recipe]}")
        recall, taken = measure(lambda query: index.search(query[None], K)[1], queries, truth)
        if recall >= wanted:
            break
    return row(f"faiss {recipe}, {lists.nprobe} probes", recall, taken, building)


def row(method: str, recall: float, taken: float, building: float) -> list[str]:
    return [method, f"{recall:.3f}", f"{taken * 1e3:.1f} ms", f"{building:.0f} s"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("indexes", nargs="+", type=Path)
    parser.add_argument("--segments", type=int, default=40, help=f"of {SEGMENT_ROWS:,} faces")
    given = parser.parse_args()
    real, random, building = real_faces(given.indexes), np.random.default_rng(0), 0.0
    draw = functools.partial(made_up_faces, real, people=given.segments * SEGMENT_ROWS // FACES_A_PERSON, random=random)
    dense.EXACT_ROWS = min(dense.EXACT_ROWS, int(dense.LEAST_SHARE * given.segments * SEGMENT_ROWS))  # the least share
    with tempfile.TemporaryDirectory() as scratch, writing(Index.open(scratch, create=True).folder) as writer:
        store, documents = VectorStore(Runtime("cpu"), cells=True), np.zeros((SEGMENT_ROWS, 3), np.int64)
        for _ in range(given.segments):
            building += time_of(
                functools.partial(store.add_rows, writer.storage("faces"), documents, draw(SEGMENT_ROWS))
            )
        table, queries = store.read(writer.storage("faces")), unit(draw(QUERIES) - real.mean(axis=0))

        def exact(query: np.ndarray) -> np.ndarray:
            return greatest(table.cosines(query), K)

        truth = list(map(exact, queries))
        recall, taken = measure(lambda query: table.nearest(query, K).rows, queries, truth)
        rows = [row("insearch, cells", recall, taken, building), row("exact", *measure(exact, queries, truth), 0)]
        rows += [with_faiss(recipe, table, queries, truth, recall - 0.005) for recipe in PEERS]
        show_table([f"{len(table):,} faces", "recall", "a query", "building"], rows)


if __name__ == "__main__":
    main()
