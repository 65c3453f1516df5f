"""Sound cut into the passages that Whisper hears, and their timed words joined into cues."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from insearch.media.subtitles.cues import Cue
from insearch.media.video.tracks import SAMPLE_RATE

PASSAGE = 30 * SAMPLE_RATE  # the samples that Whisper takes at once
LONGEST_CUE = 3.0  # seconds
_DRIFT = 0.05  # seconds by which the samples may stray from their timestamps
_LONGEST_HOLE = 5.0  # seconds of missing sound that are filled with silence

Spans = list[tuple[int, int]]
"""Ranges of samples."""


class Passage(NamedTuple):
    time: float
    samples: np.ndarray
    spoken: Spans


def passages(sound: Iterable[tuple[float, np.ndarray]], spoken: Callable[[np.ndarray], Spans]) -> Iterator[Passage]:
    """Stretches of up to 30 seconds, which begin with speech and end in a pause where there is one."""
    time, held, count = 0.0, list[np.ndarray](), 0
    for at, piece in itertools.chain(sound, [(math.inf, np.zeros(0, np.float32))]):
        hole = at - time - count / SAMPLE_RATE
        broken = not -_DRIFT < hole < _LONGEST_HOLE
        while count >= PASSAGE or (broken and count):
            samples = np.concatenate(held)
            spans = spoken(samples[:PASSAGE])
            cut = count if broken and count <= PASSAGE else _cut(spans)
            yield Passage(time, samples[:cut], [(start, min(end, cut)) for start, end in spans if start < cut])
            time, held, count = time + cut / SAMPLE_RATE, [samples[cut:]], count - cut
        if broken:
            time = at
        elif hole > _DRIFT:
            piece = np.pad(piece, (round(hole * SAMPLE_RATE), 0))
        held.append(piece)
        count += len(piece)


def _cut(spans: Spans) -> int:
    """Where to end a passage that more sound follows. Speech may be just beginning in its last second."""
    edge = PASSAGE - SAMPLE_RATE
    if not spans:
        return edge
    if spans[0][0] > SAMPLE_RATE:
        return spans[0][0]
    if spans[-1][1] <= edge:
        return edge
    return spans[-1][0] if spans[-1][0] > SAMPLE_RATE else spans[-1][1]


def as_cues(words: Iterable[Cue], passage: Passage) -> list[Cue]:
    """Short cues that end at pauses and with sentences. A word is moved into the stretch of speech nearest to it."""
    spans = [(start / SAMPLE_RATE, end / SAMPLE_RATE) for start, end in passage.spoken]
    cues: list[Cue] = []
    before = None
    for word in words:
        # A word's start takes in any pause before it, so its end says where it lies.
        moment = max(word.start, word.end - 0.15)
        low, high = span = min(spans, key=lambda span: max(span[0] - moment, moment - span[1]))
        start, end = (passage.time + min(max(time, low), high) for time in word[:2])
        if span == before and end - cues[-1].start <= LONGEST_CUE and not cues[-1].text.endswith(tuple(".?!\u3002")):
            cues[-1] = Cue(cues[-1].start, end, cues[-1].text + word.text)
        else:
            cues.append(Cue(start, end, word.text))
        before = span
    return [Cue(round(cue.start, 2), round(cue.end, 2), cue.text.strip()) for cue in cues if cue.text.strip()]
