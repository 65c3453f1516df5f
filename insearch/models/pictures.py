"""From pictures to what a network takes, wherever they are: by csrc/pictures and OpenCV, or by kernels/pictures.cu.

Pictures are uint8 RGB. Several come as a sequence of (height, width, 3), or as one array with a batch axis.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from insearch.errors import DeviceError
from insearch.native.device import CPU, Device
from insearch.native.device_array import AnyArray, DeviceArray, empty, lend, upload

Pictures: TypeAlias = Any

METHODS = ("bicubic", "area", "linear")
"""In the order of the kernel's `Filter`. `area` is for shrinking, and `linear` for enlarging."""


def gpu_of(pictures: Pictures) -> Device | None:
    """The device that holds one or more pictures, or None if they are on the host."""
    return first.device if isinstance(first := pictures[0], DeviceArray) else None


def resized(pictures: Pictures, size: Sequence[int], method: str) -> Pictures:
    """At this width and height. On a GPU, the result is one array."""
    if device := gpu_of(pictures):
        batch = empty(device, (len(pictures), size[1], size[0], 3), np.uint8)
        device.module.resize(lend(pictures), METHODS.index(method), batch.lend())
        return batch
    return [CPU.module.resize_picture(one, size[0], size[1], METHODS.index(method)) for one in pictures]


def rotated(pixels: AnyArray, quarters: int) -> AnyArray:
    """One picture, as `np.rot90` turns it."""
    if not isinstance(pixels, DeviceArray):
        return np.ascontiguousarray(np.rot90(pixels, quarters))
    order = np.rot90(np.arange(pixels.size // 3, dtype=np.int32).reshape(pixels.shape[:2]), quarters)
    return pixels.reshape(-1, 3).take(order.ravel(), 0).reshape(*order.shape, 3)


def cut_outs(pictures: Pictures, numbers: np.ndarray, scales: np.ndarray, shifts: np.ndarray, side: int) -> Pictures:
    """A `cut_out` for each scale and shift, from the picture of that number."""
    if device := gpu_of(pictures):
        batch = empty(device, (len(numbers), side, side, 3), np.uint8)
        device.module.cut_out(lend(pictures), numbers, scales, shifts, batch.lend())
        return batch
    return [cut_out(pictures[at], scale, shift, side) for at, scale, shift in zip(numbers, scales, shifts, strict=True)]


def cut_out(pixels: np.ndarray, scale: complex, shift: complex, side: int) -> np.ndarray:
    """A square whose pixel z shows the picture at `scale * z + shift`, and grey beyond the picture.

    Points are complex numbers. What is shrunk much is averaged first, since interpolation alone would turn fine detail
    into noise.
    """
    import cv2

    if (factor := math.floor(abs(scale) + 0.25)) > 1:
        corners = (scale * side * np.array([0, 1, 1j, 1 + 1j]) + shift)[:, None].view(float)
        left, top = np.maximum(corners.min(axis=0) - factor, 0).astype(int)
        right, bottom = np.maximum(corners.max(axis=0) + 2 * factor, 0).astype(int)
        part = pixels[top:bottom, left:right]
        if min(size := (part.shape[1] // factor, part.shape[0] // factor)):
            pixels = resized([part[: size[1] * factor, : size[0] * factor]], size, "area")[0]
            scale, shift = scale / factor, (shift - complex(left, top) - (factor - 1) / 2 * (1 + 1j)) / factor
    matrix = np.array([[scale.real, -scale.imag, shift.real], [scale.imag, scale.real, shift.imag]])
    return cv2.warpAffine(
        pixels, matrix, (side, side), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, borderValue=(128,) * 3
    )


def canvas(sides: Sequence[int], margin: int, step: int) -> tuple[int, ...]:
    """A picture's sides with a `margin` all round, and more below and to the right up to a multiple of `step`."""
    return tuple(-(-(side + 2 * margin) // step) * step for side in sides)


def planes(
    pictures: Pictures,
    *,
    margin: int = 0,
    step: int = 1,
    bgr: bool = False,
    mirrored: bool = False,
    divisor: float = 1,
    offset: float = 0,
) -> AnyArray:
    """Pictures as float32 (n, 3, height, width), in which a pixel p is p / `divisor` + `offset`.

    Each lies on a black `canvas`, whose size must come out the same for all. On the host, pixels that aren't scaled
    stay interleaved bytes, of which the result is a view. Every back end takes those.
    """
    shape = len(pictures), 3, *canvas(pictures[0].shape[:2], margin, step)
    if device := gpu_of(pictures):
        on_gpu = empty(device, shape, np.float32)
        device.module.planes(lend(pictures), margin, bgr, mirrored, divisor, offset, on_gpu.lend())
        return on_gpu
    import cv2

    padded = np.zeros((len(pictures), *shape[2:], 3), np.uint8)
    for its, picture in zip(padded[:, margin:, margin:], pictures, strict=True):
        its[: picture.shape[0], : picture.shape[1]] = cv2.flip(picture, 1) if mirrored else picture
    batch = padded.transpose(0, 3, 1, 2)[:, :: -1 if bgr else 1]
    return batch if (divisor, offset) == (1, 0) else np.ascontiguousarray(batch, np.float32) / divisor + offset


def self_check(gpu: Device) -> None:
    """Raise `DeviceError` unless `gpu` resamples a small picture as the CPU does, but for rounding."""
    picture = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8).repeat(5, 0).repeat(5, 1)

    def made(pictures: Pictures) -> np.ndarray:
        cuts = cut_outs(pictures, np.array([0]), np.array([2 + 1j]), np.array([9 - 2j]), 12)
        return np.concatenate([planes(one, margin=1) for one in (cuts, resized(pictures, (12, 12), "bicubic"))])

    if np.abs(made([picture]) - made(upload(gpu, [picture]))).mean() > 1:
        raise DeviceError(f"{gpu.description} resamples pictures differently from the CPU")
