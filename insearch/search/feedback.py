"""A user's marks on shots, and a user who is played from judgements."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from insearch.channels.base import Warn
from insearch.channels.marks import NO_MARKS, Marks
from insearch.errors import InputError
from insearch.retrieval.shots import shot_key
from insearch.search.ranking import Hit
from insearch.store.reader import Reader

MOST_MARKS = 10_000
ROUNDS = 3
MARKED_IN_A_ROUND = 20


def check_marks(right: Collection[str], wrong: Collection[str]) -> None:
    if both := set(right) & set(wrong):
        raise InputError(f"the shot {min(both)} is marked both right and wrong")


def read_marks(reader: Reader, right: Sequence[str], wrong: Sequence[str], warn: Warn) -> Marks:
    """Check and look up shot ids. One that the index lacks, as after a removal, is passed over with a warning."""
    for name, ids in (("right", right), ("wrong", wrong)):
        if (
            isinstance(ids, str)
            or not isinstance(ids, Collection)
            or len(ids) > MOST_MARKS
            or not all(isinstance(id, str) for id in ids)
        ):
            raise InputError(f"{name} must be a list of up to {MOST_MARKS} shot ids, not {ids!r:.80}")
    check_marks(right, wrong)
    if not (marked := [*right, *wrong]):
        return NO_MARKS
    known = {shot.id: shot_key(shot.file, shot.number) for shot in reader.shots_named(marked)}
    if unknown := [id for id in marked if id not in known]:
        warn(f"{len(unknown)} of the marked shots aren't in the index, such as {unknown[0]}")
    return Marks(*(np.unique(np.array([known[id] for id in ids if id in known], np.int64)) for ids in (right, wrong)))


def play_user(
    search: Callable[[list[str], list[str]], list[Hit]],
    relevance: Mapping[str, int],
    right: Sequence[str] = (),
    wrong: Sequence[str] = (),
) -> list[Hit]:
    """The hits after each round has marked the best that weren't seen before. Junk is seen and left unmarked."""
    hits = search(list(right), list(wrong))
    seen = dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0)
    for _ in range(ROUNDS):
        fresh = [hit.shot for hit in hits if hit.shot not in seen][:MARKED_IN_A_ROUND]
        seen |= {shot: relevance.get(shot, 0) for shot in fresh}
        hits = search([shot for shot in seen if seen[shot] > 0], [shot for shot in seen if seen[shot] == 0])
    return hits
