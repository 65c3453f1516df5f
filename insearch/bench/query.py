"""A verified query of the `words` channel in 1.5M keyframes, from the example's features to each keyframe's score.

One segment has real features: warped views of the example, among other pictures. The others are one segment of random
words and signatures over and over, so that the host holds little; a GPU holds a copy of each.
Real lists are less even, and match more often by chance. Ranking the shots and reading the catalogue aren't timed.
"""

import dataclasses
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from insearch.bench.extraction import Warp
from insearch.bench.measure import Row, Settings, timed
from insearch.bench.pictures import SIZE, drawn_picture
from insearch.channels.base import Clause, FrameBatch, Scope
from insearch.channels.target import Target
from insearch.channels.words.channel import WordsChannel, WordsOptions
from insearch.channels.words.codebook import Codebook
from insearch.channels.words.matching import MOST_ROWS, Matcher
from insearch.channels.words.probes import probes_of
from insearch.media.picture import Picture
from insearch.media.stream import Keyframe
from insearch.models.runtime import Runtime
from insearch.native.arrayfile import Arrays, save_arrays
from insearch.native.signed import BITS, PROJECTION_RANGE, SignedIndex
from insearch.native.vocabulary import Vocabulary
from insearch.retrieval.postings.raw import Sample
from insearch.store.segments import KEYFRAME, Segment

FEATURES = 1500
VIEWS = 20
OTHERS = 10
SEGMENT_KEYFRAMES = 1 << 15
"""The keyframes in a segment once merging has made it as large as it gets."""
BOX = (230, 150, 540, 420)


class _LooseStorage:
    """What `Postings` asks of a channel's storage, without a catalogue. A segment may stand in it many times."""

    def __init__(self, folder: Path, codebook: Codebook, postings: list[Arrays], repeats: int) -> None:
        save_arrays(folder / "codebook", codebook.arrays())
        self._segments = [Segment(0, "codebook", folder / "codebook", {})]
        for number, (arrays, times) in enumerate(zip(postings, (1, repeats), strict=True)):
            ids = (number << 20) + np.arange(len(arrays["feature_starts"]) - 1)
            save_arrays(folder / str(number), {**arrays, "documents": np.column_stack([ids, ids, 0 * ids])})
            facts = {"generation": 0, "features": len(arrays["positions"])}
            for copy in range(times):
                (path := folder / f"{number}-{copy}").hardlink_to(folder / str(number))
                self._segments.append(Segment(len(self._segments), "postings", path, facts))

    def segments(self, kind: str) -> list[Segment]:
        return [segment for segment in self._segments if segment.kind == kind]

    def is_live(self, documents: np.ndarray) -> np.ndarray:
        return np.ones(len(documents), bool)


def _codebook(descriptors: np.ndarray, words: int) -> Codebook:
    """Each word lies between two of the descriptors."""
    random = np.random.default_rng(0)
    one, other = descriptors[random.integers(len(descriptors), size=(2, words))]
    centroids = one // 2 + other // 2
    projection = random.normal(0, PROJECTION_RANGE / 6, (BITS, 128)).astype(np.int16)
    return Codebook(Vocabulary(centroids, device="cpu"), centroids, projection)


def _real_segment(codebook: Codebook, samples: list[Sample]) -> Arrays:
    descriptors, positions = map(np.concatenate, zip(*samples, strict=True))
    words, signatures = codebook.encode(descriptors, 1)
    starts = np.cumsum([0, *(len(sample.positions) for sample in samples)])
    return SignedIndex(starts, words[:, 0], signatures[:, 0], positions, device="cpu").arrays()


def _random_segment(seed: int, keyframes: int, words: int) -> Arrays:
    random, size = np.random.default_rng(seed), keyframes * FEATURES
    signatures = random.integers(2**64, size=(size, 2), dtype=np.uint64).view(np.uint8)
    columns = random.integers(words, size=size, dtype=np.uint32), signatures, random.integers(2**32, size=size)
    return SignedIndex(np.arange(keyframes + 1) * FEATURES, *columns, device="cpu").arrays()


def _storage(folder: Path, channel: WordsChannel, example: np.ndarray, keyframes: int, each: int, words: int) -> Any:
    warps = [Warp(degrees=2 * view, zoom=1.1 - view / 50, noise=2) for view in range(VIEWS)]
    pictures = [*(warp.apply(example) for warp in warps), *map(drawn_picture, range(1, OTHERS + 1))]
    samples = channel.extract(FrameBatch([Keyframe(0, 0, None, Picture(pixels, SIZE)) for pixels in pictures], "cpu"))
    codebook = _codebook(np.concatenate([sample.descriptors for sample in samples[VIEWS:]]), words)
    postings = [_real_segment(codebook, samples), _random_segment(0, each, words)]
    return _LooseStorage(folder, codebook, postings, -(-keyframes // each))


def run(settings: Settings) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield from _measure(settings, Path(folder))


def _measure(settings: Settings, folder: Path) -> Iterator[Row]:
    sizes = (2000, 100, 8000) if settings.quick else (1_500_000, SEGMENT_KEYFRAMES, 1 << 20)
    options, device, example = WordsOptions(), settings.device, drawn_picture(0)
    channel = WordsChannel(options, Runtime(device.name))
    storage = _storage(folder, channel, example, *sizes)
    left, top, right, bottom = BOX
    crop = Picture(example[top:bottom, left:right], (right - left, bottom - top))
    clause = Clause("object", [Target("the example", Picture(example, SIZE), BOX, crop, BOX)])
    views = channel.prepare(clause)

    start = time.perf_counter()
    corpus = channel.store.read(storage)
    (query,) = probes_of(corpus, [views[0].target], options.probes)
    segments = len(storage.segments("postings"))
    place = f"{len(corpus):,} keyframes in {segments} segments"
    note = f"{corpus.resident} of them on the GPU"
    yield Row(f"opening {place}", "insearch", time.perf_counter() - start, note=note)
    yield Row("extracting the example", "insearch", timed(lambda: channel.prepare(clause)))
    note = f"{len(query.pairing[0][1]):,} probes"
    seconds = timed(lambda: corpus.best(query.scoring, MOST_ROWS, None))
    yield Row(f"scoring the signatures of {place}", "insearch", seconds, note=note)

    for what, chosen in (("", dataclasses.replace(options, expansions=0)), (" and expanded", options)):

        def search(chosen: WordsOptions = chosen) -> np.ndarray:
            evidence = Matcher(corpus, chosen, Scope("object")).run(views)
            return evidence.documents[np.argsort(-evidence.odds)[:VIEWS], KEYFRAME]

        found = np.isin(search(), corpus.documents[:VIEWS, KEYFRAME]).sum()
        quality = f"{found} of the best {VIEWS} are the {VIEWS} views"
        yield Row(f"a verified{what} query in {place}", "insearch", timed(search, 3), quality=quality)
