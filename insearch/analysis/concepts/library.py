"""The concepts of an index, which are kept as segments under the name `concepts`.

Each is a segment of `labels`. A model is a function of those and of the stored features, so it is learned again when
the features change or a file goes. Where learning is slow, the last model is kept as a segment of kind `model`.
"""

import dataclasses
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from insearch.analysis.concepts.base import ConceptEvidence, Learner, TooFewError, TrainingSet
from insearch.analysis.concepts.finding import PartsLearner
from insearch.analysis.concepts.labels import Box, Labels, checked_name
from insearch.analysis.concepts.locating import Location, locate
from insearch.channels.base import Channel, Scope, Warn, coverage, how_to_add
from insearch.channels.scene.channel import SceneChannel
from insearch.collection import Collection
from insearch.common.progress import Progress, silent
from insearch.common.shared_setting import one_blas_thread
from insearch.errors import InputError, ModelError, NotFoundError, concerning
from insearch.native.arrayfile import Arrays
from insearch.native.checks import real_number
from insearch.store.reader import Reader, reading
from insearch.store.segments import Segment, SegmentStorage

if TYPE_CHECKING:
    from insearch.store.writer import Writer

log = logging.getLogger(__name__)

STORAGE = "concepts"
MOST_LISTED = 12
"""How many concepts an error names when it lists those that the index has."""


@dataclass(frozen=True)
class Concept:
    name: str
    examples: int
    counter_examples: int
    boxes: int
    confidence: float
    """From 0 to 1: when it was trained, the average precision with which it found examples that were held out."""


class _LearningChannel(NamedTuple):
    """The channel that concepts are learned from, and how."""

    name: str
    channel: Channel
    learner: Learner

    def open(self, reader: Reader) -> Any:
        return self.channel.store.open(reader.storage(self.name), reader.settings()["commit"])


class Concepts:
    """`Index.concepts`. Training and removing write the index, so they are refused while media are being added."""

    def __init__(self, folder: Path, preset: str, channels: Mapping[str, Channel]) -> None:
        self._folder, self._preset = folder, preset
        sources = [_LearningChannel(name, one, one) for name, one in channels.items() if isinstance(one, Learner)]
        sources += [
            _LearningChannel(name, one, PartsLearner()) for name, one in channels.items() if type(one) is SceneChannel
        ]
        self._chosen = sources[0] if sources else None
        self._learned: dict[str, tuple[Path, str, Arrays]] = {}
        """The models that this object has learned, by name, each after its labels' file and the features' edition."""

    def all(self) -> list[Concept]:
        """Every concept of the index, in order of name."""
        with reading(self._folder) as reader:
            return [Concept(**segment.facts) for _, segment in sorted(_by_name(reader, "labels").items())]

    def train(
        self,
        labels: Mapping[str, Mapping[str, int]],
        *,
        boxes: Mapping[str, Iterable[Box]] | None = None,
        skip_unknown: bool = False,
        progress: Progress = silent,
    ) -> list[Concept]:
        """Learn a concept for each name, in place of any that has it. Either all are stored, or none.

        `labels` has, by name and shot id, 1 for an example, 0 for a counter-example and -1 for a shot to ignore.
        `boxes` has, by name, where examples show it. A shot that the index lacks is refused, unless `skip_unknown`.
        """
        from insearch.store.writer import writing

        wanted = _checked(labels, {} if boxes is None else boxes)
        with writing(self._folder) as writer, one_blas_thread():
            source, sets = self._checked_channel(writer), {}
            models: dict[str, Arrays] = {}
            for name, given in wanted.items():
                with concerning(f"concept {name}"):
                    keys = _known(writer, name, given, skip_unknown)
                    wanted[name], sets[name] = given.only(keys), given.resolved(writer, keys, strict=True)
            for name, training in sets.items():
                progress("learning concepts", len(models) / len(sets))
                with concerning(f"concept {name}"):
                    models[name] = source.learner.learn(source.open(writer), training)
            _drop(writer, wanted)
            edition = source.learner.edition(source.open(writer))
            concepts = [self._store(writer, name, wanted[name], edition, model) for name, model in models.items()]
            writer.commit()
        return concepts

    def remove(self, names: str | Iterable[str]) -> list[str]:
        """Delete concepts with their labels, and return their names. If one is unknown, none is deleted."""
        from insearch.store.writer import writing

        with writing(self._folder) as writer:
            wanted = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
            removed = sorted({_named(writer, name).facts["name"] for name in wanted})
            _drop(writer, removed)
            writer.commit()
        for name in removed:
            self._learned.pop(name, None)
        return removed

    def evidence(self, reader: Reader, name: str, scope: Scope) -> ConceptEvidence:
        """The concept's odds for every keyframe. Where learning is quick, the search's marks count as labels."""
        source, segment = self._checked_channel(reader, scope.warn), _named(reader, name)
        with concerning(f"concept {name}"):
            learner, stored = source.learner, source.open(reader)
            if any(map(len, scope.marks)) and not learner.stores_models:
                model = learner.learn(stored, _training_set(reader, segment).with_marks(scope.marks))
            else:
                model = self._model(reader, segment)
            return learner.find(stored, model, scope)

    @one_blas_thread()
    def locate(
        self, name: str, shots: Sequence[str], *, every: float = 0.5, progress: Progress = silent
    ) -> list[Location]:
        """The concept's box in a frame `every` so many seconds of each shot, or with 0 in all. It reads the media."""
        real_number("every", every, 0)
        if not isinstance(shots, list | tuple) or not all(isinstance(shot, str) for shot in shots):
            raise InputError(f"shots must be a list of shot ids, not {shots!r:.80}")
        with reading(self._folder) as reader:
            learner, segment = self._checked_channel(reader).learner, _named(reader, name)
            with concerning(f"concept {name}"):
                if (locator := learner.locator(self._model(reader, segment))) is None:
                    raise InputError("it has no detector; train it with boxes, in an index of orange2013-concepts")
        locations: list[Location] = []
        for done, shot in enumerate(shots):
            progress("locating", done / len(shots))
            locations += locate(Collection(self._folder), locator, shot, every)
        return locations

    def forget(self, writer: "Writer") -> None:
        """After files were removed: drop their labels, and each stored model that has learned from them."""
        storage = writer.storage(STORAGE)
        for segment in storage.segments("labels"):
            labels = Labels.from_arrays(segment.load())
            if len((left := labels.only(labels.keys(writer))).relevance) < len(labels.relevance):
                storage.add("labels", left.arrays(), **segment.facts | left.counts())
                storage.drop([segment])
        storage.drop([segment for segment in storage.segments("model") if not _is_live(storage, segment)])
        self._learned.clear()

    @one_blas_thread()
    def refresh(self, writer: "Writer", progress: Progress = silent) -> None:
        """After a commit: learn and commit the stored models that are missing or out of date."""
        if self._chosen is None or not self._chosen.learner.stores_models:
            return
        labelled = _by_name(writer, "labels")
        edition = self._chosen.learner.edition(self._chosen.open(writer)) if labelled else ""
        due = {name: one for name, one in labelled.items() if _stored(writer, name, edition) is None}
        for done, (name, segment) in enumerate(due.items()):
            progress("learning concepts", done / len(due))
            try:
                with concerning(f"concept {name}"):
                    model = self._model(writer, segment)
            except (TooFewError, ModelError) as error:
                log.warning("%s", error)
            else:
                _drop(writer, [name])
                self._store(writer, name, Labels.from_arrays(segment.load()), edition, model)
                writer.commit()

    def _checked_channel(self, reader: Reader, warn: Warn = log.warning) -> _LearningChannel:
        settings, files = reader.settings(), reader.count_files()
        if not files:
            raise InputError(f"the index in {self._folder} holds no media yet; index some first")
        if self._chosen is None and self._preset not in ("default", "full"):
            raise InputError(
                f"preset {self._preset} has no concepts", advice="index with default or orange2013-concepts"
            )
        channel = self._chosen.name if self._chosen else "scene"
        lacking = reader.gaps().get(channel, 0) if channel in settings["channels"] else files
        if lacking == files:
            way = how_to_add(channel)
            raise InputError(f"concepts need the {channel} channel, which the index lacks", advice=way)
        if self._chosen is None:
            raise InputError(f"concepts need the {channel} channel, which the chosen channels leave out")
        if lacking:
            warn(coverage(channel, lacking, files))
        return self._chosen

    def _model(self, reader: Reader, labels: Segment) -> Arrays:
        assert self._chosen is not None
        learner, features, name = self._chosen.learner, self._chosen.open(reader), labels.facts["name"]
        edition = learner.edition(features)
        if (stored := _stored(reader, name, edition)) is not None:
            return stored.load()
        learned = self._learned.get(name)
        if learned is None or learned[:2] != (labels.path, edition):
            model = learner.learn(features, _training_set(reader, labels))
            learned = self._learned[name] = labels.path, edition, model
        return learned[2]

    def _store(self, writer: "Writer", name: str, labels: Labels, edition: str, model: Arrays) -> Concept:
        concept = Concept(name, **labels.counts(), confidence=round(model["confidence"].item(), 3))
        segment = writer.storage(STORAGE).add("labels", labels.arrays(), **dataclasses.asdict(concept))
        if self._chosen is not None and self._chosen.learner.stores_models:
            writer.storage(STORAGE).add("model", model, name=name, edition=edition)
        else:
            self._learned[name] = segment.path, edition, model
        return concept


def _checked(labels: Any, boxes: Any) -> dict[str, Labels]:
    if not isinstance(labels, Mapping) or not labels:
        raise InputError(f"labels must map each concept's name to its labels by shot id, not {labels!r:.80}")
    if not isinstance(boxes, Mapping) or not all(isinstance(some, Iterable) for some in boxes.values()):
        raise InputError(f"boxes must map a concept's name to a list of boxes, not {boxes!r:.80}")
    if stray := [name for name in boxes if name not in labels]:
        raise InputError(f"there are boxes for {stray[0]!r:.80}, and no labels; label it too, or drop those boxes")
    result = {}
    for given, relevance in labels.items():
        name = checked_name(given)
        with concerning(f"concept {name}"):
            result[name] = Labels.checked(relevance, boxes.get(given, ()))
    return result


def _known(reader: Reader, name: str, labels: Labels, skip_unknown: bool) -> dict[str, int]:
    keys = labels.keys(reader)
    if unknown := [shot for shot, value in labels.relevance.items() if value >= 0 and shot not in keys]:
        problem = f"the index lacks {len(unknown):,} of its labelled shots, such as {unknown[0]!r:.200}"
        if not skip_unknown:
            raise InputError(problem, advice="use the ids that search gives, index those media, or give --skip-unknown")
        log.warning("concept %s: %s; they are left out", name, problem)
    return keys


def _training_set(reader: Reader, segment: Segment) -> TrainingSet:
    labels = Labels.from_arrays(segment.load())
    return labels.resolved(reader, labels.keys(reader))


def _by_name(reader: Reader, kind: str) -> dict[str, Segment]:
    return {segment.facts["name"]: segment for segment in reader.storage(STORAGE).segments(kind)}


def _named(reader: Reader, name: Any) -> Segment:
    """The segment that holds the labels of the concept with this name."""
    known = _by_name(reader, "labels")
    if (name := checked_name(name)) in known:
        return known[name]
    listed = ", ".join(sorted(known)[:MOST_LISTED]) + (", ..." if len(known) > MOST_LISTED else "")
    way = f"choose from {listed}, or" if known else "the index has none yet, so"
    raise NotFoundError(f"there is no concept {name!r}", advice=f"{way} teach it with: insearch concept train LABELS")


def _stored(reader: Reader, name: str, edition: str) -> Segment | None:
    model = _by_name(reader, "model").get(name)
    return model if model is not None and model.facts["edition"] == edition else None


def _is_live(storage: SegmentStorage, model: Segment) -> bool:
    return bool(storage.is_live(model.load()["documents"]).all())


def _drop(writer: "Writer", names: Iterable[str]) -> None:
    for kind in ("labels", "model"):
        stored = _by_name(writer, kind)
        writer.storage(STORAGE).drop([stored[name] for name in names if name in stored])
