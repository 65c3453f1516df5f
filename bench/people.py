"""How well and how fast faces are grouped: python bench/people.py [SET...] [--cache DIR] [--faces 1000000]

A SET is a folder with media/ and qrels.txt, whose topics are people. It is scored by the pairwise F of shots, over the
pairs with a labelled shot, beside scikit-learn's DBSCAN at its best settings. `--faces` times `insearch people` on
made-up faces, a third of which are of people who are seen once, and then again after adding a thousand.
"""

import argparse
import collections
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from insearch import Index
from insearch.channels.faces.gallery import FaceStore
from insearch.formats.trec import read_judgements
from insearch.models.runtime import Runtime
from insearch.retrieval.vectors import unit
from insearch.store.writer import NewKeyframe, writing

FILE_FACES = 1000
SCALES = (np.arange(128, dtype=np.float32) + 24) ** -0.6
"""The made-up vectors' standard deviation along each axis. Strangers' cosines then spread as SFace's do, by 0.1."""


def pairwise_f(groups: Iterable[Iterable[str]], people: Mapping[str, object]) -> float:
    pairs = {pair for shots in groups for pair in itertools.combinations(sorted(set(shots)), 2)}
    judged = [(people.get(a), people.get(b)) for a, b in pairs if a in people or b in people]
    true = sum(count * (count - 1) // 2 for count in collections.Counter(people.values()).values())
    return 2 * sum(a == b for a, b in judged) / (true + len(judged))


def best_dbscan(shots: list[str], vectors: np.ndarray, people: Mapping[str, object]) -> str:
    from sklearn.cluster import DBSCAN

    distances, results = (1 - vectors @ vectors.T).clip(0), []
    for radius, least in itertools.product(np.arange(30, 66) / 100, (2, 3, 4)):
        labels = DBSCAN(radius, min_samples=least, metric="precomputed").fit_predict(distances)
        groups = [np.array(shots)[labels == label].tolist() for label in range(labels.max() + 1)]
        results.append((pairwise_f(groups, people), radius, least))
    return "{:.3f} (radius {}, min_samples {})".format(*max(results))


def score(folder: Path, cache: Path) -> None:
    judged = read_judgements(folder / "qrels.txt")
    people = {shot: topic for topic, shots in judged.items() for shot, label in shots.items() if label > 0}
    index = Index.open(cache / folder.name, create=True, channels=["faces"])
    index.add(folder / "media")
    index.people.forget()
    shots, vectors = index.vectors("faces")
    print(f"{folder.name}: pairwise F {pairwise_f((one.shots for one in index.people.all()), people):.3f}")
    print(f"  DBSCAN {best_dbscan(shots, vectors, people)}")
    print(f"  DBSCAN on centred vectors {best_dbscan(shots, unit(vectors - vectors.mean(axis=0)), people)}")


def add_faces(folder: Path, people: np.ndarray, first: int) -> None:
    """Store a face of each of `people` in a shot of its own. The shots' ids count from `first`."""
    random, store = np.random.default_rng(first + 1), FaceStore(Runtime("cpu"))
    true = unit(np.random.default_rng(0).standard_normal((people.max() + 1, 128), np.float32) * SCALES)
    with writing(folder) as writer:
        for start in range(0, len(people), FILE_FACES):
            own, name = people[start : start + FILE_FACES], f"{first + start:09}.mp4"
            file = writer.begin_file(name, name, None, None, None, None)
            for shot in range(len(own)):
                writer.add_shot(file, shot, str(first + start + shot), (shot, shot), (shot, shot + 1))
            documents = writer.add_keyframes([NewKeyframe(file, at, at, at, 640, 480, b"") for at in range(len(own))])
            clarities = random.triangular(0.3, 0.8, 0.85, (len(own), 1))
            noise = unit(random.standard_normal((len(own), 128)) * SCALES)
            columns = {"clarities": np.uint8(255 * clarities[:, 0]), "boxes": np.zeros((len(own), 4), np.float16)}
            vectors = clarities * true[own] + np.sqrt(1 - clarities**2) * noise
            store.add_rows(writer.storage("faces"), documents, vectors, **columns)
            writer.finish_file(file, name, [])
        writer.commit()


def timed(what: str, folder: Path, *options: str) -> list[dict]:
    began = time.perf_counter()
    command = [sys.executable, "-m", "insearch", "people", "--index", str(folder), "--json", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        output, usage = child.stdout.read(), os.wait4(child.pid, 0)[2]
    cpu, seconds = usage.ru_utime + usage.ru_stime, time.perf_counter() - began
    print(f"{what}: {seconds:.1f} s, {cpu:.1f} s of CPU, {usage.ru_maxrss / 1e6:.2f} GB", flush=True)
    return json.loads(output)["people"]


def measure(count: int, folder: Path) -> None:
    from sklearn.metrics.cluster import pair_confusion_matrix

    random, regulars = np.random.default_rng(0), count // 10
    people = np.int64(regulars ** random.random(count) - 1)  # Zipf's law
    people[::3] = regulars + np.arange(len(people[::3]))
    Index.open(folder, create=True, channels=["faces"])
    add_faces(folder, people, 0)
    labels = -1 - np.arange(count)
    for person in timed(f"grouping {count:,} faces", folder):
        labels[list(map(int, person["shots"]))] = person["id"]
    for what, rows in (("everyone", people >= 0), ("those seen up to 20 times", np.bincount(people)[people] <= 20)):
        (_, wrong), (missed, right) = pair_confusion_matrix(people[rows], labels[rows])
        print(f"  pairwise precision {right / (right + wrong):.3f}, recall {right / (right + missed):.3f}: {what}")
    add_faces(folder, people[:FILE_FACES], count)
    timed(f"grouping {FILE_FACES:,} more", folder, "--top", "20")
    timed("listing the first 20", folder, "--top", "20")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", type=Path)
    parser.add_argument("--cache", type=Path, help="keeps the sets' indexes")
    parser.add_argument("--faces", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for folder in arguments.sets:
            score(folder, arguments.cache or Path(scratch))
        if arguments.faces:
            measure(arguments.faces, Path(scratch) / "made-up")


if __name__ == "__main__":
    main()
