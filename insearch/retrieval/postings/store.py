"""How postings are written as the collection grows.

Signatures can't be moved to another vocabulary. So a young index keeps its raw descriptors too, and trains a new
generation from them each time that it doubles. The very first commit gets a cheap draft, so that an interrupted run can
be searched. At `freeze` descriptors the generation becomes final, and the raw descriptors are deleted.
Until then they are compressed (see `raw.py`), but only after the training and encoding of the run that added them.

The segments are of three kinds: `codebook` (a generation), `postings` (a `SignedIndex` that names its generation) and
`raw`. A generation's state is `draft`, `young`, `frozen`, or `retired` once a retraining has replaced a frozen one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from insearch.common.progress import Progress, silent
from insearch.models.runtime import Runtime
from insearch.native.checks import whole_number
from insearch.native.signed import SignedIndex
from insearch.retrieval.base import Store
from insearch.retrieval.postings.coder import Coder
from insearch.retrieval.postings.merging import add_postings, drop_dead, fitting, merge_tiers, postings_of
from insearch.retrieval.postings.raw import RawDescriptors, Rows, Sample
from insearch.retrieval.postings.reader import Postings
from insearch.store.segments import FILE, Segment, SegmentStorage

GROWTH = 2
"""A young vocabulary is replaced once the collection has grown by this factor. Waiting longer costs over 0.02 mAP."""
SAMPLE_STRETCH = 4
"""A vocabulary that is trained on a cluster's sample is sized for at most this many times the sample's descriptors."""
DRAFT_WORDS = 512
"""The most words in the draft vocabulary of the first commit. Half as many are searched exactly, which is slower."""
FEW_WORDS = 512
LEAST_FEATURES_PER_WORD = 12
"""A tiny collection gets finer words, up to FEW_WORDS, since coarse ones pair too many features by chance."""
SAMPLE_PER_WORD = 24
MOST_SAMPLED = 1 << 23
"""A vocabulary is trained on SAMPLE_PER_WORD descriptors for each word, and on at most MOST_SAMPLED in all."""
BUILT_FEATURES = 1_500_000
"""The largest segment that is built in memory, at about 70 bytes a feature. Larger ones come from merges."""
DEAD_SHARE = 0.25
"""A segment is rewritten once more than this share of its documents belongs to files that have been replaced."""
RETRAINED_FEATURES = 1 << 22
"""Erasing retrains a young vocabulary that learned from at most this many descriptors, since a word with few members
may be a copy of an erased descriptor. That is about 2,800 keyframes for `words`."""


@dataclass(frozen=True)
class VocabularyOptions:
    size: int = 0
    """The number of words; 0 sizes the vocabulary to the collection."""
    iterations: int = 4
    """The number of k-means iterations."""
    freeze: int = 1 << 25
    """The number of descriptors at which the vocabulary becomes final."""
    exact: int = 1000
    """From this many keyframes on, `words` and `scene` compress the descriptors that they keep for retraining."""

    def __post_init__(self) -> None:
        whole_number("vocabulary.size", self.size, 0, 1 << 24)
        whole_number("vocabulary.iterations", self.iterations, 1, 1000)
        whole_number("vocabulary.freeze", self.freeze, 1)
        whole_number("vocabulary.exact", self.exact, 0)


class PostingsStore(Store):
    """A keyframe's features are a `Sample` of about `per_keyframe` descriptors. The reader is a `Postings`."""

    def __init__(self, runtime: Runtime, coder: type[Coder], options: VocabularyOptions, per_keyframe: int) -> None:
        self._runtime, self._coder, self._options, self._per_keyframe = runtime, coder, options, per_keyframe
        self._loaded: tuple[Path, Coder] | None = None
        """The generation that a run encodes with, so that it goes up to a GPU once and not at each commit."""

    def read(self, storage: SegmentStorage) -> Any:
        return Postings(storage, self._coder, self._runtime)

    def add(self, storage: SegmentStorage, documents: np.ndarray, features: Sequence[Sample]) -> None:
        if not (present := [at for at, (descriptors, _) in enumerate(features) if len(descriptors)]):
            return
        rows = Rows.of(documents[present], [features[at] for at in present])
        if _state(current := _current(storage)) != "frozen":
            RawDescriptors(storage).add(rows)
        current = current or self._train(storage, "draft", silent)
        _add_postings(storage, current, _encode(self._load(current), rows))
        merge_tiers(storage, current.id)

    def train_and_merge(self, storage: SegmentStorage, progress: Progress, *, last: bool) -> None:
        current = _current(storage)
        if current and _state(current) != "frozen" and (count := RawDescriptors(storage).count()):
            if count >= self._options.freeze:
                self._replace(storage, current, "frozen", progress)
            elif last and (_state(current) == "draft" or count >= GROWTH * current.facts["features"]):
                self._replace(storage, current, "young", progress)
        for generation in _retired(storage):
            if not _live_files(storage, generation):
                storage.drop([generation, *postings_of(storage, generation.id)])
        if last:
            self._loaded = None
            if rate := self._coder.sizing.raw:
                RawDescriptors(storage).compress(rate, self._options.exact, progress)
            RawDescriptors(storage).drop_dead(DEAD_SHARE)
            drop_dead(storage, DEAD_SHARE, progress)
        if last and (current := _current(storage)):
            merge_tiers(storage, current.id)  # a cluster's workers have each merged only their own segments

    def erase(self, storage: SegmentStorage, progress: Progress) -> None:
        RawDescriptors(storage).drop_dead(0)
        drop_dead(storage, 0, progress)
        storage.drop([one for one in storage.segments("codebook") if not postings_of(storage, one.id)])
        current = _current(storage)
        if current and _state(current) != "frozen" and current.facts["features"] <= RETRAINED_FEATURES:
            storage.note(current, state="draft")
            self.train_and_merge(storage, progress, last=True)

    def describe(self, storage: SegmentStorage) -> dict[str, Any]:
        generations, postings = storage.segments("codebook"), storage.segments("postings")
        newest = generations[-1].facts if generations else {"words": 0, "state": "untrained"}
        features = sum(segment.facts["features"] for segment in postings)
        figures = {"words": newest["words"], "vocabulary": newest["state"], "generations": len(generations)}
        return figures | {"features": features, "segments": len(postings)}

    def retrain(self, storage: SegmentStorage) -> set[int]:
        """A frozen generation has no raw descriptors left, so its files must be read again."""
        if current := _current(storage):
            storage.note(current, state="retired" if _state(current) == "frozen" else "draft")
        return set().union(*(_live_files(storage, generation) for generation in _retired(storage)))

    def shared_segments(self, storage: SegmentStorage) -> list[Segment] | None:
        """The first `add` trains the draft, so it must run alone."""
        return [current] if (current := _current(storage)) else None

    def training_size(self, storage: SegmentStorage) -> int:
        return 0 if _state(_current(storage)) == "frozen" else -(-self._options.freeze // self._per_keyframe)

    def freeze(self, storage: SegmentStorage, sample: int, progress: Progress) -> None:
        if (current := _current(storage)) and RawDescriptors(storage).count():
            self._replace(storage, current, "frozen", progress, sample)

    def _load(self, generation: Segment) -> Coder:
        if not (loaded := self._loaded) or loaded[0] != generation.path:
            self._loaded = loaded = generation.path, self._coder.from_arrays(generation.load(), self._runtime.device)
        return loaded[1]

    def _train(self, storage: SegmentStorage, state: str, progress: Progress, sampled: bool = False) -> Segment:
        """Add a generation that is trained on the raw descriptors."""
        raw, sizing, options = RawDescriptors(storage), self._coder.sizing, self._options
        count = raw.count()
        expected = max(min(options.freeze, SAMPLE_STRETCH * count), count) if sampled else count
        per_word = sizing.frozen if state == "frozen" else sizing.young
        few = min(count // LEAST_FEATURES_PER_WORD, FEW_WORDS)
        words = options.size or min(max(expected // per_word, few, 1), sizing.most_words)
        if state == "draft":
            words = min(words, DRAFT_WORDS)
        size = max(min(words * SAMPLE_PER_WORD, MOST_SAMPLED, count), words)
        sample = raw.sample(count, size)
        if len(sample) < size and not options.size:  # most descriptors are copies
            words = max(words * len(sample) // size, 1)
        coder = self._coder.train(sample, min(words, len(sample)), options.iterations, self._runtime.device, progress)
        return storage.add("codebook", coder.arrays(), state=state, features=count, words=len(coder))

    def _replace(
        self, storage: SegmentStorage, old: Segment, state: str, progress: Progress, sample: int | None = None
    ) -> None:
        """Train a generation in place of `old`, and encode all raw descriptors with it, except the file `sample`."""
        new = self._train(storage, state, progress, sample is not None)
        coder = self._load(new)

        def encoded() -> Iterator[Rows]:
            done = 0
            for rows in RawDescriptors(storage):
                if len((wanted := rows.where(rows.documents[:, FILE] != sample)).documents):
                    yield _encode(coder, wanted)
                done += int(rows.lengths.sum())
                progress("assigning words", done / new.facts["features"])

        storage.drop([old, *postings_of(storage, old.id)])
        for group in fitting(encoded(), Rows.size, BUILT_FEATURES):
            joined = Rows.join(group)
            group.clear()  # frees the parts while their segment is built
            _add_postings(storage, new, joined)
        merge_tiers(storage, new.id)
        if state == "frozen":
            storage.drop(storage.segments("raw"))


def _state(generation: Segment | None) -> str | None:
    return generation.facts["state"] if generation else None


def _current(storage: SegmentStorage) -> Segment | None:
    """The generation that new keyframes are encoded with."""
    return next((one for one in storage.segments("codebook") if _state(one) != "retired"), None)


def _retired(storage: SegmentStorage) -> list[Segment]:
    return [one for one in storage.segments("codebook") if _state(one) == "retired"]


def _live_files(storage: SegmentStorage, generation: Segment) -> set[int]:
    files: set[int] = set()
    for segment in postings_of(storage, generation.id):
        documents = segment.load()["documents"]
        files.update(documents[storage.is_live(documents), FILE].tolist())
    return files


def _add_postings(storage: SegmentStorage, generation: Segment, rows: Rows) -> None:
    starts = np.concatenate([[0], rows.lengths]).cumsum()
    add_postings(storage, generation.id, SignedIndex(starts, *rows.columns, device="cpu").arrays(), rows.documents)


def _encode(coder: Coder, raw: Rows) -> Rows:
    descriptors, positions = raw.columns
    words, signatures = coder.encode(descriptors, 1)
    # These are copies, since a view would keep the whole raw segment mapped.
    return Rows(raw.documents.copy(), raw.lengths.copy(), [words[:, 0], signatures[:, 0], positions.copy()])
