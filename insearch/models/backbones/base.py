"""What every backbone offers."""

import abc
from collections.abc import Sequence

import numpy as np
from PIL import Image

from insearch.errors import InputError
from insearch.models.runner import Network
from insearch.native.device_array import AnyArray

MOST_TOKENS = 96 * 96
"""The most tokens of one picture. Attention's memory grows with its square, and is 2 GB here in DINOv2-S."""

Embedding = tuple[np.ndarray, np.ndarray]
"""A picture's vector (d,) and its tokens (rows, columns, d), in float32."""


class Backbone(abc.ABC):
    """A network that gives a picture one vector and a grid of tokens. Any number of threads may call it."""

    identity: str
    """Names the weights, and is the same on every machine, device and precision."""
    stride: int
    """Pixels from one token to the next."""
    dimensions: int
    network: Network

    def embed(self, pictures: Sequence[np.ndarray]) -> list[Embedding]:
        """For uint8 RGB (h, w, 3) pictures whose sides are multiples of `stride`. Their sizes may differ."""
        for picture in pictures:
            if picture.dtype != np.uint8 or picture.shape[2:] != (3,):
                raise InputError(f"a picture must be uint8 (height, width, 3), not {picture.dtype} {picture.shape}")
            height, width, _ = picture.shape
            if height % self.stride or width % self.stride or not picture.size:
                raise InputError(f"a picture's sides must be multiples of {self.stride}, not {width}x{height}")
            if height * width > MOST_TOKENS * self.stride**2:
                raise InputError(f"a picture of {width}x{height} has more than {MOST_TOKENS} tokens; shrink it")
        return self._embed(pictures)

    def embed_whole(self, pictures: Sequence[np.ndarray], side: int) -> list[Embedding]:
        """For pictures of any size. Each is squeezed into a square of about `side`, unless the network fixes a size."""
        side = max(round(side / self.stride), 1) * self.stride
        return self.embed(squeezed(pictures, side, side))

    def grid(self, picture: AnyArray) -> tuple[int, int]:
        """The rows and columns of a picture's tokens."""
        return picture.shape[0] // self.stride, picture.shape[1] // self.stride

    @abc.abstractmethod
    def _embed(self, pictures: Sequence[np.ndarray]) -> list[Embedding]: ...


def squeezed(pictures: Sequence[np.ndarray], height: int, width: int) -> list[np.ndarray]:
    return [np.asarray(Image.fromarray(one).resize((width, height), Image.Resampling.BILINEAR)) for one in pictures]
