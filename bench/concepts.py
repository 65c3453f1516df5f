"""Concepts on labelled sets: python bench/concepts.py default|paper|detectors|indexing|speed SET...

A set is a folder with media/, topics.json and qrels.txt. Topics with the same right shots are one concept. Each split
teaches it half of its right shots and half of the others, and ranks the shots that it hasn't seen.
"""

import argparse
import contextlib
import json
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import cv2
import numpy as np
from score_sets import shot_table

from insearch import Box, Hit, Index, set_threads
from insearch.bench.measure import time_of
from insearch.cli.console import show_table
from insearch.formats.topics import read_topics
from insearch.formats.trec import DEPTH, Judgements, average_precisions, read_judgements
from insearch.media.picture import read_picture
from insearch.models.runtime import Runtime
from insearch.papers.lbp import UNIFORM_BIN
from insearch.papers.semantic.coding import ITERATIONS, PER_PICTURE, WORDS, S, shrunk
from insearch.papers.semantic.descriptors import CELL, OPPONENT, RADII
from insearch.papers.semantic.dpm_training import overlaps
from insearch.papers.semantic.nine import nine_features
from insearch.papers.semantic.store import SAMPLED
from insearch.retrieval.vectors import Vectors
from insearch.store.reader import reading

PAPER = "orange2013-concepts"
RUNS = [
    *((name, "liblinear") for name in ("dss", "doss", "olbp", "9f", "dss,olbp,9f")),
    *((names, "map") for names in ("dss,olbp,9f", "dss,9f", "olbp,9f", "dss,olbp")),
]
"""Tables 1 and 2 of the paper."""
MOST_CONCEPTS = 20


class Split:
    """`taught` and `tested` are judgements. A shot that was taught is junk in the test."""

    def __init__(self, folder: Path, shots: list[str], seed: int) -> None:
        judged, concepts = read_judgements(folder / "qrels.txt"), {}
        for topic, relevance in judged.items():
            concepts.setdefault(frozenset(shot for shot in relevance if relevance[shot] > 0), topic)
        topics = [topic for right, topic in concepts.items() if len(right) > 3]
        self.taught, self.tested = {}, {}
        for topic in topics[:: -(-len(topics) // MOST_CONCEPTS)]:
            labels = {
                shot: judged[topic].get(shot, 0) for shot in np.random.default_rng(seed).permutation(shots).tolist()
            }
            sides = ([shot for shot in labels if labels[shot] == value] for value in (1, 0))
            self.taught[topic] = {shot: labels[shot] for side in sides for shot in side[: (len(side) + 1) // 2]}
            self.tested[topic] = labels | dict.fromkeys(self.taught[topic], -1)

    def mean_ap(self, ranked: Mapping[str, list[str]]) -> float:
        known = {name: [shot for shot in shots if shot in self.tested[name]] for name, shots in ranked.items()}
        return statistics.mean(average_precisions(known, self.tested).values())

    def found(self, index: Index) -> dict[str, list[Hit]]:
        return {name: index.search(concept=name, top=DEPTH) for name in self.taught}


def shots_of(hits: Mapping[str, list[Hit]]) -> dict[str, list[str]]:
    return {name: [hit.shot for hit in its] for name, its in hits.items()}


@contextlib.contextmanager
def taught(index: Index, labels: Judgements, **more: object) -> Iterator[None]:
    index.concepts.train(labels, **more)
    yield
    index.concepts.remove(labels)


def indexed(folder: Path, keep: Path, **opening: object) -> tuple[Index, list[str]]:
    """And the shots of its media."""
    index = Index.open(keep / folder.name, create=True, **opening)
    index.add(folder / "media", **shot_table(folder))
    files = [file for file in index.collection.files() if Path(file.path).is_relative_to(folder.resolve() / "media")]
    return index, [shot.shot for file in files for shot in index.collection.shots(file.name)]


def regression(index: Index, split: Split, cost: float) -> float:
    """Logistic regression on the stored frame vector. A shot takes its best keyframe."""
    from sklearn.linear_model import LogisticRegression

    with reading(index.folder) as reader:
        scene = Vectors(reader.storage("scene"), Runtime("cpu"))
        rows = np.flatnonzero(scene.live)
        vectors, shots = scene.vectors(rows), np.array([one.shot for one in reader.shots(scene.documents[rows])])
    ranked = {}
    for name, labels in split.taught.items():
        seen = np.isin(shots, list(labels))
        model = LogisticRegression(C=cost, class_weight="balanced", max_iter=1000)
        model.fit(vectors[seen], [labels[shot] for shot in shots[seen]])
        ranked[name] = shots[np.argsort(-model.decision_function(vectors))].tolist()
    return split.mean_ap(ranked)


def default(folder: Path, keep: Path, splits: int) -> None:
    index, shots = indexed(folder, keep, channels=["scene"])
    figures = defaultdict(list)
    for seed in range(splits):
        split = Split(folder, shots, seed)
        alone = {name: {shot: 1 for shot in its if its[shot]} for name, its in split.taught.items()}
        for title, labels in (("with counter-examples", split.taught), ("examples alone", alone)):
            with taught(index, labels):
                hits = split.found(index)
            sure = [split.tested[name].get(hit.shot, -1) for name in hits for hit in hits[name] if hit.confident]
            right = sum(list(its.values()).count(1) for its in split.tested.values())
            shares = sure.count(1) / max(sure.count(1) + sure.count(0), 1), sure.count(1) / right
            figures[title].append((split.mean_ap(shots_of(hits)), *shares))
        for cost in (1, 10, 100, 1000):
            figures[f"logistic regression, C={cost}"].append((regression(index, split, cost), np.nan, np.nan))
    rows = [
        [title, *(f"{x:.3f}".replace("nan", "") for x in np.mean(its, axis=0)), " ".join(f"{x[0]:.3f}" for x in its)]
        for title, its in figures.items()
    ]
    show_table([folder.name, "mAP", "confident: precision", "recall", "mAP by split"], rows)


def paper(folder: Path, keep: Path, splits: int) -> None:
    index, shots = indexed(folder, keep, preset=PAPER)
    figures = defaultdict(list)
    for seed in range(splits):
        split = Split(folder, shots, seed)
        with taught(index, split.taught):
            for features, weights in RUNS:
                run = Index.open(index.folder, options={"semantic.features": features, "semantic.weights": weights})
                figures[features, weights * ("," in features)].append(split.mean_ap(shots_of(split.found(run))))
    show_table([folder.name, "weights", "mAP"], [[*run, f"{statistics.mean(its):.3f}"] for run, its in figures.items()])


def detectors(folder: Path, keep: Path, _splits: int) -> None:
    """The topics' boxed examples join the index. Each concept's detector learns from three quarters of its own."""
    index, shots = indexed(folder, keep, preset=PAPER)
    split, judged = Split(folder, shots, 0), read_judgements(folder / "qrels.txt")
    topics = json.loads((folder / "topics.json").read_text())
    index.add(sorted({(folder / one["image"]).parent for topic in topics for one in topic["object"]}))
    ids = {Path(file.path): file.name for file in index.collection.files()}
    boxes, unseen = {}, {}
    for name in split.taught:
        examples = [one for topic in topics if judged[topic["id"]] == judged[name] for one in topic["object"]]
        own = [Box(ids[(folder / one["image"]).resolve()], one["box"]) for one in examples]
        boxes[name], unseen[name] = own[: len(own) * 3 // 4], own[len(own) * 3 // 4 :]
        split.taught[name] |= {box.shot: 1 for box in boxes[name]}
        split.tested[name] |= {shot: -1 for shot in ids.values() if shot not in split.tested[name]}
        split.tested[name] |= {box.shot: -1 for box in boxes[name]}
    with taught(index, split.taught, boxes=boxes):
        runs = {"M2": {"semantic.candidates": 0}, "M3": {}}
        hits = {run: split.found(Index.open(index.folder, options=options)) for run, options in runs.items()}
        placed = [(index.concepts.locate(name, [one.shot])[0].box, one.box) for name in unseen for one in unseen[name]]
    boxed = [split.tested[name][hit.shot] for name, its in hits["M3"].items() for hit in its if hit.box]
    rows = [[f"{run} mAP", f"{split.mean_ap(shots_of(its)):.3f}"] for run, its in hits.items()]
    rows.append(["frame precision", f"{boxed.count(1) / max(boxed.count(1) + boxed.count(0), 1):.3f}"])
    rows.append(
        ["frame recall", f"{boxed.count(1) / sum(list(its.values()).count(1) for its in split.tested.values()):.3f}"]
    )
    fits = [overlaps(np.array(found), np.array(true)) for found, true in placed if found]
    rows.append(["unseen boxes found", f"{len(fits)} of {len(placed)}, {sum(fit > 0.5 for fit in fits)} at IoU 0.5"])
    show_table([folder.name, ""], rows)


def plain_script(paths: list[Path], out: Path) -> None:
    """The same features with OpenCV's SIFT and k-means, and NumPy."""
    sift, described = cv2.SIFT.create(), []
    for path in paths:
        pixels = shrunk(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), 320)
        planes = cv2.split(cv2.transform(pixels.astype(np.float32), OPPONENT))
        ys, xs = (range(2 * CELL, side - 2 * CELL + 1, CELL) for side in pixels.shape[:2])
        grid = [cv2.KeyPoint(x, y, CELL / 1.5, 0) for y in ys for x in xs]  # a cell is 1.5 times the size
        bytes_of = (cv2.convertScaleAbs(one, alpha=3**-0.5, beta=128 * (at < 2)) for at, one in enumerate(planes))
        descriptors = np.hstack([sift.compute(one, grid)[1] for one in bytes_of]).astype(np.uint8)
        quarters = np.array([2 * (2 * y > len(pixels)) + (2 * x > pixels.shape[1]) for y in ys for x in xs])
        described.append((pixels, descriptors, quarters, np.array([_olbp(one, r) for one in planes for r in RADII])))
    sample = np.concatenate([one[1][:: max(len(one[1]) // PER_PICTURE, 1)] for one in described[:SAMPLED]])
    criteria, columns = (cv2.TERM_CRITERIA_MAX_ITER, ITERATIONS, 0), {"dss": slice(256, 384), "doss": slice(384)}
    books = {
        name: cv2.kmeans(np.float32(sample[:, columns[name]]), WORDS[name], None, criteria, 1, 0)[2] for name in WORDS
    }
    for number, (pixels, descriptors, quarters, olbp) in enumerate(described):
        vectors, bags = [olbp], []
        for name, regions in (("dss", quarters), ("doss", 0 * quarters)):
            book, own = books[name], np.float32(descriptors[:, columns[name]])
            words = (own @ book.T - (book * book).sum(axis=1) / 2).argmax(axis=1)
            slots = regions * len(book) + words
            order, counts = np.argsort(slots), np.bincount(slots, minlength=(regions.max() + 1) * len(book))
            sums = np.zeros((len(counts), own.shape[1]), np.float32)
            sums[counts > 0] = np.add.reduceat((own - book[words])[order], (counts.cumsum() - counts)[counts > 0])
            vectors.append(
                np.float32(np.column_stack([counts * S, sums]) / np.sqrt(counts.clip(1) * len(own))[:, None])
            )
            bags.append(counts)
        np.savez(out / str(number), *vectors, nine_features(pixels, bags))


def _olbp(plane: np.ndarray, radius: int) -> np.ndarray:
    steps = [radius * np.exp(2j * np.pi * p / 8) for p in range(8)]
    moves = (np.array([[1, 0, -step.real], [0, 1, -step.imag]]) for step in steps)
    inner = (slice(radius, -radius),) * 2
    differences = [(cv2.warpAffine(plane, move, plane.shape[::-1]) - plane)[inner].ravel() for move in moves]
    bins = UNIFORM_BIN[sum((one >= 0).view(np.uint8) << bit for bit, one in enumerate(differences))].astype(np.intp)
    return np.array([np.bincount(bins, one, 59) for one in differences]).T


def indexing(folder: Path, _keep: Path, count: int) -> None:
    paths, rows = sorted((folder / "media").iterdir())[:count], []
    set_threads(1), cv2.setNumThreads(1), read_picture(paths[0])
    with tempfile.TemporaryDirectory() as scratch:
        index = Index.open(Path(scratch, "index"), create=True, preset=PAPER, device="cpu")
        for title, work in (
            ("insearch", lambda: index.add(paths)),
            ("script", lambda: plain_script(paths, Path(scratch))),
        ):
            rows.append([title, 1e3 * time_of(work, time.process_time) / len(paths)])
    show_table(
        ["", "CPU ms a picture", "ratio"], [[title, f"{ms:.0f}", f"{ms / rows[0][1]:.2f}"] for title, ms in rows]
    )


def speed(folder: Path, keep: Path, count: int) -> None:
    """On the index `keep` itself, of any size. Each topic's best 20 hits are the examples of a concept."""
    index, times = Index.open(keep), defaultdict(list)
    for topic in list(read_topics(folder / "topics.json").values())[: count + 1]:
        query = index.prepare(**topic)
        labels = {"bench": {hit.shot: 1 for hit in index.search(query, top=20)}}
        times["an ordinary query"].append(1e3 * time_of(lambda: index.search(**topic)))  # noqa: B023
        times["the same after extraction"].append(1e3 * time_of(lambda: index.search(query)))  # noqa: B023
        times["training a concept"].append(1e3 * time_of(lambda: index.concepts.train(labels)))  # noqa: B023
        times["its first search"].append(1e3 * time_of(lambda: index.search(concept="bench")))
        times["a later one"].append(1e3 * time_of(lambda: index.search(concept="bench")))
    index.concepts.remove("bench")
    rows = [[title, f"{statistics.median(its[1:]):.0f}"] for title, its in times.items()]
    show_table([f"{index.info()['keyframes']:,} keyframes", "ms"], rows)


def main() -> None:
    suites = {suite.__name__: suite for suite in (default, paper, detectors, indexing, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=suites)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the indexes; for speed, the index itself")
    parser.add_argument("-n", type=int, help="splits (3), pictures to index (100) or topics to time (7)")
    arguments = parser.parse_args()
    if arguments.suite == "speed" and not arguments.keep:
        parser.error("speed needs an index, as --keep")
    count = arguments.n or {"indexing": 100, "speed": 7}.get(arguments.suite, 3)
    with tempfile.TemporaryDirectory() as scratch:
        for folder in arguments.sets:
            suites[arguments.suite](folder, arguments.keep or Path(scratch), count)


if __name__ == "__main__":
    main()
