"""What reading a file yields."""

import re
from dataclasses import dataclass

import numpy as np

from insearch.media.picture import Picture
from insearch.media.tiles import Corner


@dataclass(frozen=True)
class Glimpse:
    """A band of a frame between two keyframes, which may hold lettering that they lack."""

    time: float
    top: int
    """The row at which it begins, in a picture of the same size as the keyframes."""
    jpeg: bytes

    def pixels(self) -> np.ndarray:
        """uint8 (height, width, 3) RGB."""
        import cv2

        return np.asarray(cv2.imdecode(np.frombuffer(self.jpeg, np.uint8), cv2.IMREAD_COLOR))[..., ::-1]


@dataclass(frozen=True)
class Keyframe:
    shot: int
    """The `number` of its shot."""
    frame: int
    time: float | None
    picture: Picture
    video_track: int = 0
    """0 is a file's main video track. Each track counts its own frames."""
    corner: Corner | None = None
    """Set if `picture` is a tile of a large still picture. Tiles follow the keyframe of the whole picture."""
    glimpses: tuple[Glimpse, ...] = ()
    """Those up to the next keyframe, even beyond the end of the shot, if a channel has asked for them."""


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
    """What its id has after the file's name: `#120` if it starts at frame 120, or `#track1-120` in video track 1."""
    name: str | None = None
    """Its id in the shot table."""


@dataclass(frozen=True)
class Damage:
    """Part of the file couldn't be read, or was left out."""

    reason: str


Event = Keyframe | Shot | Damage


def video_track_of(shot_id: str) -> int:
    """The video track that a shot belongs to. A file's name is percent-encoded in an id, so it never contains "#"."""
    return int(match[1]) if (match := re.search(r"#track(\d+)-\d+$", shot_id)) else 0
