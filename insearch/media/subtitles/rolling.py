"""From the cues that were on screen to what was said.

Automatic and live captions roll: a line stays on screen while the next one is spoken. Files record that in two ways.
Either each cue repeats the end of the one before, or each line is one cue that lasts through the next. Both would put
words into a shot that comes after they were said.
"""

import itertools
from collections.abc import Iterable, Sequence

from insearch.media.subtitles.cues import Cue, Transcript

LONGEST_GAP = 5.0
"""Seconds between two cues of rolling captions, as in a pause of the speaker's."""
LONGEST_BLINK = 0.25
"""Seconds between a cue and one that only holds its words on screen. After a longer gap, they are said again."""
FLASH = 0.1
"""Seconds under which a cue is too short to be read. YouTube's captions have one of 10 ms as each line scrolls."""
MOST_CARRIED = 100
"""Words that a cue may repeat from the one before: more than four rows of a screen hold."""


def transcript_of(tracks: Iterable[Iterable[Cue]], faults: Sequence[str] = ()) -> Transcript:
    """The cues of each track or language in turn, each line once, and a summary of the cues that couldn't be read."""
    cues = [cue for track in tracks for cue in _without_lingering(_without_repeats(sorted(set(track))))]
    if not faults:
        return Transcript(cues)
    more = f", and {len(faults) - 1} more like it" if len(faults) > 1 else ""
    return Transcript(cues, f"{faults[0]}{more}" + ("; the other cues are kept" if cues else ""))


def _without_repeats(cues: list[Cue]) -> list[Cue]:
    """Takes from each cue of rolling captions the words that it carries over from the one before.

    In ordinary subtitles such words are really said again, so they go only where scrolling is the rule: in most of
    the track, or three times in a row, as in the live part of a broadcast.
    """
    carried = [0, *itertools.starmap(_carried, itertools.pairwise(cues))]
    if not any(carried):
        return cues
    scrolls = [0 < count < len(cue.text.split()) for cue, count in zip(cues, carried, strict=False)]
    flashes = sum(count > 0 and cue.end - cue.start < FLASH for cue, count in zip(cues, carried, strict=False))
    all_rolls = sum(scrolls) + flashes > max(len(cues) / 3, 1)
    kept: list[Cue] = []
    for _, group in itertools.groupby(range(len(cues)), lambda at: carried[at] > 0):
        run = list(group)
        rolls = all_rolls or sum(scrolls[at] for at in run) >= 3
        for at in run:
            start, end, text = cues[at]
            if new := text.split()[carried[at] if rolls or end - start < FLASH else 0 :]:
                kept.append(Cue(start, end, " ".join(new)))
    return kept


def _carried(before: Cue, cue: Cue) -> int:
    """How many words at the start of `cue` are the last words of `before`."""
    if cue.start > before.end + LONGEST_GAP:
        return 0
    old, new = before.text.split()[-MOST_CARRIED:], cue.text.split()
    if new[0] not in old:
        return 0
    counts = [len(old) - at for at, word in enumerate(old) if word == new[0] and old[at:] == new[: len(old) - at]]
    if old == new and len(new) / 2 in counts and cue.end - cue.start >= FLASH:
        return len(new) // 2  # both rows hold the same line, and it has been said once more
    return max((count for count in counts if count < len(new) or cue.start <= before.end + LONGEST_BLINK), default=0)


def _without_lingering(cues: list[Cue]) -> list[Cue]:
    """Where most cues last well into the next one, each ends as the next begins.

    Two languages that alternate in one track overlap in only half of the pairs, and are left as they are.
    """
    lingers = [a.start + FLASH < b.start < a.end - FLASH and a.end <= b.end for a, b in itertools.pairwise(cues)]
    if sum(lingers) < max(0.7 * len(lingers), 2):
        return cues
    pairs = zip(itertools.pairwise(cues), lingers, strict=True)
    return [*(cue._replace(end=after.start) if long else cue for (cue, after), long in pairs), cues[-1]]
