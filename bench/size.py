"""The bytes that a keyframe takes in an index's folder as it grows: python bench/size.py INDEX... [--sizes N...]

The indexes are young ones of the default preset, such as `score_sets.py --cache` keeps. Their keyframes, with their
thumbnails and features, go into a new index in a seeded random order, through the stores' own code. Once they run out
they are taken again, with noise on the descriptors. Each size ends a run. By default the vocabularies are new at 1,500
and 3,100 keyframes, the most descriptors are still exact at 1,523, and the vocabularies are oldest at 2,900.
"""

import argparse
import collections
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from archive import VECTORS, raw_of

from insearch import Index
from insearch.channel_set import ChannelSet
from insearch.cli.console import show_table
from insearch.common.progress import silent
from insearch.common.shared_setting import one_blas_thread
from insearch.indexing.pipeline import COMMIT_KEYFRAMES
from insearch.retrieval.postings.raw import Sample
from insearch.store.reader import Reader, reading
from insearch.store.segments import KEYFRAME
from insearch.store.thumbnails import Thumbnails
from insearch.store.writer import NewKeyframe, Writer, writing

NOISE = 3
KINDS = ("postings", "raw", "codebook", "thumbnails")


class Keyframe(NamedTuple):
    thumbnail: bytes
    words: Sample
    scene: Sample
    vector: np.ndarray


def samples_of(reader: Reader, channel: str) -> dict[int, Sample]:
    raw = raw_of(reader, channel)
    columns = (np.split(column, raw.lengths.cumsum()[:-1]) for column in raw.columns)
    return dict(zip(raw.documents[:, KEYFRAME].tolist(), map(Sample, *columns), strict=True))


def keyframes_of(folder: Path) -> list[Keyframe]:
    with reading(folder) as reader:
        words, scene = samples_of(reader, "words"), samples_of(reader, "scene")
        table, ids = VECTORS.read(reader.storage("scene")), sorted(words.keys() & scene.keys())
        vectors = dict(zip(table.documents[:, KEYFRAME].tolist(), table.vectors(np.arange(len(table))), strict=True))
        jpegs = Thumbnails(reader.db, folder).get(ids)
    return [Keyframe(jpeg, words[id], scene[id], vectors[id]) for id, jpeg in zip(ids, jpegs, strict=True)]


def perturbed(keyframe: Keyframe, random: np.random.Generator) -> Keyframe:
    def noisy(sample: Sample) -> Sample:
        noise = random.integers(-NOISE, NOISE + 1, sample.descriptors.shape, np.int16)
        return sample._replace(descriptors=(sample.descriptors + noise).clip(0, 255).astype(np.uint8))

    return keyframe._replace(words=noisy(keyframe.words), scene=noisy(keyframe.scene))


def add_photos(writer: Writer, channels: ChannelSet, first: int, keyframes: Sequence[Keyframe]) -> None:
    new = []
    for number, keyframe in enumerate(keyframes, first):
        name = f"photo-{number}.jpg"
        file = writer.begin_file(f"/archive/{name}", name, None, None, None, None)
        writer.add_shot(file, 0, name, (0, 0), (0, 0))
        writer.finish_file(file, f"/archive/{name}", [])
        new.append(NewKeyframe(file, 0, 0, 0, 768, 576, keyframe.thumbnail))
    documents = writer.add_keyframes(new)
    features = {"words": [one.words for one in keyframes], "scene": [(one.scene, one.vector) for one in keyframes]}
    for name, channel in channels.chosen.items():
        channel.store.add(writer.storage(name), documents, features[name])
    writer.commit()


def grow(folder: Path, real: Sequence[Keyframe], size: int) -> None:
    random = np.random.default_rng(size)
    with writing(folder) as writer, one_blas_thread():
        channels = ChannelSet.stored(writer, "cpu")
        for first in range(writer.totals()["keyframes"], size, COMMIT_KEYFRAMES):
            numbers = range(first, min(first + COMMIT_KEYFRAMES, size))
            batch = [real[at] if at < len(real) else perturbed(real[at % len(real)], random) for at in numbers]
            add_photos(writer, channels, first, batch)
        for name, channel in channels.chosen.items():
            channel.store.train_and_merge(writer.storage(name), silent, last=True)
        writer.commit()


def kilobytes(folder: Path, keyframes: int) -> list[str]:
    """For each keyframe: in each of KINDS, in the rest, and in all."""
    sizes = collections.Counter[str]()
    for path in filter(Path.is_file, folder.rglob("*")):
        sizes[next((kind for kind in KINDS if f"-{kind}-" in path.name), "rest")] += path.stat().st_size
    return [f"{size / keyframes / 1e3:.1f}" for size in (*map(sizes.__getitem__, (*KINDS, "rest")), sizes.total())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("indexes", nargs="+", type=Path)
    parser.add_argument("--sizes", nargs="+", type=int, default=[1500, 1523, 2900, 3100, 5000], metavar="N")
    arguments = parser.parse_args()
    real = [keyframe for folder in arguments.indexes for keyframe in keyframes_of(folder)]
    real = [real[at] for at in np.random.default_rng(0).permutation(len(real))]
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        index = Index.open(Path(scratch, "index"), create=True, channels=["words", "scene"])
        for size in arguments.sizes:
            began = time.process_time()
            grow(index.folder, real, size)
            words = index.info()["channels"]["words"]["words"]
            rows.append([size, words, *kilobytes(index.folder, size), f"{time.process_time() - began:.0f} s"])
    show_table(["keyframes", "words", *KINDS, "rest", "KB in all", "CPU"], rows)


if __name__ == "__main__":
    main()
