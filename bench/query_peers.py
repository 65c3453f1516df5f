"""A query beside COLMAP's vocabulary tree and asmk, extraction aside: python bench/query_peers.py SET

SET is a folder like those of accuracy.py, with one boxed example a topic. All sides get the same features. It needs
`pip install pycolmap asmk faiss-cpu`.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import asmk
import cv2
import numpy as np
import pycolmap

from insearch import Index
from insearch.cli.console import show_table
from insearch.formats.topics import read_topics
from insearch.formats.trec import DEPTH, average_precisions, read_judgements
from insearch.media.picture import read_picture
from insearch.native.features import Extractor, Features

VERIFIED = 100
LEAST_INLIERS = 8
EXPANSIONS = 10
FEATURES_PER_WORD = 78  # 16,000 words on the Oxford set

Search = Callable[[Features], list[int] | None]


def colmap(collection: list[Features], sample: np.ndarray, words: int) -> Search:
    """Its binding drops the results, so only its time is known."""

    def floats(descriptors: np.ndarray) -> pycolmap.FeatureDescriptorsFloat:
        return pycolmap.FeatureDescriptorsFloat(pycolmap.FeatureExtractorType.SIFT, descriptors.astype(np.float32))

    def arguments(features: Features) -> tuple:
        x, y, a, _, c, _ = features.frames.T
        keypoints = pycolmap.keypoints_from_matrix(np.column_stack([x, y, np.hypot(a, c), np.arctan2(c, a)]))
        return keypoints, floats(features.descriptors)

    index = pycolmap.VisualIndex.create(128, 64)
    index.build(index.BuildOptions(num_visual_words=words, num_iterations=3, num_rounds=1), floats(sample))
    for number, features in enumerate(collection):
        index.add(index.IndexOptions(), number, *arguments(features))
    index.prepare()
    options = index.QueryOptions(max_num_images=VERIFIED, num_images_after_verification=VERIFIED)
    return lambda query: index.query(options, *arguments(query), [])


class Asmk:
    """Binary ASMK with five words a query feature, the top 100 by OpenCV's RANSAC, and one round of expansion."""

    def __init__(self, collection: list[Features], sample: np.ndarray, words: int) -> None:
        plain = {"quantize": {"multiple_assignment": 1}, "aggregate": {}}
        similarity = {"similarity_threshold": 0.0, "alpha": 3.0}
        parameters = {
            "index": {"gpu_id": None},
            "train_codebook": {"codebook": {"size": words}},
            "build_ivf": {**plain, "kernel": {"binary": True}, "ivf": {"use_idf": True}},
            "query_ivf": {
                **plain,
                "quantize": {"multiple_assignment": 5},
                "search": {"topk": None},
                "similarity": similarity,
            },
        }
        ids = np.repeat(np.arange(len(collection)), [len(features) for features in collection])
        method = asmk.ASMKMethod.initialize_untrained(parameters).train_codebook(sample.astype(np.float32))
        self.method = method.build_ivf(np.concatenate([one.descriptors for one in collection]).astype(np.float32), ids)
        self.collection = collection

    def rank(self, descriptors: np.ndarray) -> list[int]:
        ranks = self.method.query_ivf(descriptors.astype(np.float32), np.zeros(len(descriptors), int))[2]
        return ranks[0].tolist()

    def verify(self, query: Features, number: int) -> tuple[int, np.ndarray | None]:
        stored = self.collection[number]
        pairs = cv2.BFMatcher().knnMatch(*(one.descriptors.astype(np.float32) for one in (query, stored)), k=2)
        kept = [(a.queryIdx, a.trainIdx) for a, b in pairs if a.distance < 0.8 * b.distance]
        if len(kept) < LEAST_INLIERS:
            return 0, None
        ours, theirs = np.transpose(kept)
        homography, inliers = cv2.findHomography(query.frames[ours, :2], stored.frames[theirs, :2], cv2.USAC_MAGSAC, 8)
        return (0, None) if homography is None else (int(inliers.sum()), homography)

    def __call__(self, query: Features) -> list[int]:
        verdicts = {number: self.verify(query, number) for number in self.rank(query.descriptors)[:VERIFIED]}
        sure = sorted((one for one in verdicts if verdicts[one][0] >= LEAST_INLIERS), key=lambda one: -verdicts[one][0])
        pooled, low, high = [query.descriptors], query.frames[:, :2].min(axis=0), query.frames[:, :2].max(axis=0)
        for number in sure[:EXPANSIONS]:
            stored = self.collection[number]
            back = cv2.perspectiveTransform(stored.frames[None, :, :2].copy(), np.linalg.pinv(verdicts[number][1]))[0]
            pooled.append(stored.descriptors[((back >= low) & (back <= high)).all(axis=1)])
        return list(dict.fromkeys(sure + self.rank(np.concatenate(pooled))))


def main(folder: Path) -> None:
    topics, judgements = read_topics(folder / "topics.json"), read_judgements(folder / "qrels.txt")
    paths, extractor = sorted((folder / "media").iterdir()), Extractor(device="cpu")
    collection = [extractor.extract([read_picture(path, 1024).pixels])[0] for path in paths]
    boxed = {}
    for id, topic in topics.items():
        (example,) = topic["object"]
        found = extractor.extract([read_picture(example.source).pixels])[0]
        inside = ((found.frames[:, :2] >= example.box[:2]) & (found.frames[:, :2] < example.box[2:])).all(axis=1)
        boxed[id] = Features(found.frames[inside], found.descriptors[inside])
    descriptors = np.concatenate([one.descriptors for one in collection])
    words = len(descriptors) // FEATURES_PER_WORD
    sample = np.random.default_rng(0).permutation(descriptors)[: 12 * words]

    rows = []

    def add(name: str, search: Callable, queries: dict, ranking: Callable) -> None:
        wall, cpu, run = [], [], {}
        for id, query in queries.items():
            began = time.perf_counter(), time.process_time()
            result = search(query)
            wall.append(time.perf_counter() - began[0])
            cpu.append(time.process_time() - began[1])
            run[id] = ranking(query, result)
        mean = statistics.mean(average_precisions(run, judgements).values())
        rows.append(
            [name, *(f"{statistics.median(one) * 1e3:.1f} ms" for one in (wall, cpu)), f"{mean:.3f}" if mean else ""]
        )

    with tempfile.TemporaryDirectory() as scratch:
        Index.open(scratch, create=True, device="cpu", channels=["words"]).add(folder / "media")
        for name, options in (("insearch, verified", {"words.expansions": 0}), ("insearch, expanded", {})):
            index = Index.open(scratch, device="cpu", options=options)
            add(
                name,
                lambda query, index=index: index.search(query, top=VERIFIED),
                {id: index.prepare(**topic) for id, topic in topics.items()},
                lambda query, _, index=index: [hit.shot for hit in index.search(query, top=DEPTH)],
            )
    add("COLMAP, verified", colmap(collection, sample, words), boxed, lambda *_: [])
    add(
        "asmk and OpenCV, expanded",
        Asmk(collection, sample, words),
        boxed,
        lambda _, found: [paths[i].name for i in found],
    )
    show_table(["method", "median query", "its CPU time", "mAP"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
