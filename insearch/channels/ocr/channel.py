"""The `ocr` channel: words that are shown, such as name straps, signs, number plates, slides and scanned pages."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from insearch.channels.base import Channel, Clause, FrameBatch, Scope
from insearch.channels.evidence import Evidence, Findings, odds_of_strengths
from insearch.channels.ocr import labels
from insearch.errors import NoFeaturesError
from insearch.models.runtime import Runtime
from insearch.native.checks import real_number, whole_number
from insearch.retrieval.text import SHOWN, Line, ShownCues, TextStore, documents_of

if TYPE_CHECKING:
    from insearch.media.events import Keyframe
    from insearch.models.ocr.reader import FoundLine, TextReader

MOST_ZOOM = 2
"""Enlarging a picture further shows the detector nothing more."""


@dataclass(frozen=True)
class OcrOptions:
    model: str = ""
    """A folder with another PP-OCR detector and recogniser as ONNX; empty for PP-OCRv6's small ones."""
    least_side: int = 640
    """A keyframe with a shorter longer side, in pixels, is enlarged to find small print, though at most twofold."""
    labels: float = 1.0
    """How much the words on an example of an object count for the shots that show them too; 0 for not at all."""

    def __post_init__(self) -> None:
        whole_number("ocr.least_side", self.least_side, 32, 4096)
        real_number("ocr.labels", self.labels, 0, 100)


class OcrChannel(Channel):
    Options = OcrOptions
    pinned = ("model",)
    kinds = ("text", "keywords")
    takes_glimpses = True
    searches_with_models = False

    def __init__(self, options: OcrOptions, runtime: Runtime) -> None:
        self._options, self._runtime, self.store = options, runtime, TextStore(shown=True)
        self.supports = ("object",) if options.labels else ()

    @cached_property
    def _reader(self) -> "TextReader":
        from insearch.models.ocr.loading import load_ocr_models
        from insearch.models.ocr.reader import TextReader

        return TextReader(load_ocr_models(self._options.model, self._runtime))

    def load(self) -> dict[str, str]:
        return self._reader.models.identities

    def extract(self, frames: FrameBatch) -> list[list[Line]]:
        found = self._reader.read(frames.pixels, list(map(self._zoom, frames.keyframes)))
        return [
            [*(_line(line, keyframe) for line in lines), *self._glimpsed(keyframe)]
            for keyframe, lines in zip(frames.keyframes, found, strict=True)
        ]

    def _glimpsed(self, keyframe: "Keyframe") -> Iterator[Line]:
        for glimpse in keyframe.glimpses:
            (lines,) = self._reader.read([glimpse.pixels()], [self._zoom(keyframe)])
            yield from (_line(line, keyframe, glimpse.top)._replace(time=glimpse.time) for line in lines)

    def _zoom(self, keyframe: "Keyframe") -> float:
        return min(max(self._options.least_side / max(keyframe.picture.pixels.shape[:2]), 1), MOST_ZOOM)

    def prepare(self, clause: Clause) -> list[str]:
        if clause.kind != "object":
            return [clause.text]
        if not (words := [word for target in clause.targets for word in labels.words_on(target, self._reader)]):
            raise NoFeaturesError(clause.targets[0].plain())
        return words

    def search(self, stored: ShownCues, query: list[str], scope: Scope) -> Evidence:
        """One row for each shot that shows all of the `text`, or any of the `keywords` or of an object's words."""
        if is_object := scope.kind == "object":
            mentions, shares = labels.shares(stored, query, scope.files)
            odds = odds_of_strengths(self._options.labels * shares)
        else:
            mentions = stored.find(query, scope.files, any_of=scope.kind == "keywords")
            odds = np.array([mention.odds for mention in mentions])

        def explain(rows: np.ndarray) -> Findings:
            lines = [stored.line_of(mentions[row]) for row in rows.tolist()]
            details = {"text": np.array([line.text for line in lines], object), "how": np.full(len(rows), SHOWN)}
            if is_object:  # the words alone don't prove that the object is there, or say how far it reaches
                return Findings(np.zeros(len(rows), bool), details=details)
            boxes, times = np.reshape([line.box for line in lines], (-1, 4)), [line.time for line in lines]
            return Findings(odds[rows] >= 0, boxes, details, np.array(times, float))

        return Evidence(documents_of(mentions), odds, explain, only_ranks=is_object)


def _line(found: "FoundLine", keyframe: "Keyframe", top: int = 0) -> Line:
    corners = np.add(found.corners, (0, top)) / max(keyframe.picture.pixels.shape[:2])
    return Line(found.text, [*corners.min(axis=0).tolist(), *corners.max(axis=0).tolist()])
