"""What reading a file yields."""

from dataclasses import dataclass

from insearch.media.picture import Picture


@dataclass(frozen=True)
class Keyframe:
    shot: int
    """The `number` of its shot."""
    frame: int
    time: float | None
    picture: Picture


@dataclass(frozen=True)
class Shot:
    number: int
    """Its place in the file, from 0."""
    first_frame: int
    last_frame: int
    start: float | None
    end: float | None
    """When its last frame leaves the screen."""
    suffix: str
    """What its id has after the file's name."""
    name: str | None = None
    """Its id in the shot table."""


@dataclass(frozen=True)
class Damage:
    """Part of the file couldn't be read."""

    reason: str


Event = Keyframe | Shot | Damage
