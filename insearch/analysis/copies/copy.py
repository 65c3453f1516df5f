"""What a search for copies gives."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Copy:
    """A stretch of `query_file` that shows the same footage as a stretch of `file`, which is in the archive.

    Times are seconds as a player shows them, ends are exclusive, and a photo's times are None.
    """

    query_file: str
    query_start: float | None
    query_end: float | None
    file: str
    start: float | None
    end: float | None
    mirrored: bool
    score: float
    """From 0 to 1: how closely the pictures agree once they are aligned."""
    speed: float = 1.0
    """The seconds of `file` that pass in one second of `query_file`."""
    exact: bool = True
    """False if the times are estimates, because a video is offline or shows a photo."""
    name: str = ""
    """The name of `file` in the index."""
    query_name: str = ""
    """The same for `query_file`, or empty if that was given by the caller."""
    video_track: int = 0
    query_video_track: int = 0

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


class Copies(list[Copy]):
    """A list of copies in order of `query_file` and `query_start`, with the `warnings` that finding them gave."""

    def __init__(self, copies: Iterable[Copy] = (), warnings: Sequence[str] = ()) -> None:
        super().__init__(copies)
        self.warnings = list(warnings)
