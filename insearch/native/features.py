"""Local features: Hessian-Affine, Harris-Laplace or MSER regions, with RootSIFT or colour SIFT."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from insearch.errors import DeviceError, InputError
from insearch.native.checks import finite, numeric, one_of, real_number, whole_number
from insearch.native.device import CPU, Device, choose
from insearch.native.device_array import AnyArray, DeviceArray, empty, lend
from insearch.native.gpu_arrays import GpuArray, in_place
from insearch.native.libraries import library_of

MAX_PIXELS = 1 << 27
MAX_SIDE = 1 << 20
"""The limits on a picture's area and on its longer side, in pixels."""
MOST_KEPT_ON_GPU = 1 << 19
"""The most bytes that `extract_in_place` sets aside for one picture's descriptors."""
DIMENSIONS = {"sift": 128, "colour": 192}


@dataclass(frozen=True)
class FeatureOptions:
    """Which regions to find, and how to describe them."""

    detector: str = "hessian"
    """`hessian` (blobs and saddles), `harris` (Harris-Laplace corners) or `mser` (OpenCV's stable regions)."""
    affine: bool = False
    """Fit each region's ellipse to the picture, for strong changes of viewpoint. Otherwise regions are circles."""
    upright: bool = False
    """Take "down" from the picture and not from the region's gradients: more distinctive, but blind to rotation."""
    descriptor: str = "sift"
    """`sift` (128-D RootSIFT) or `colour` (192-D, with two opponent colour channels)."""
    count: int = 1500
    """The most features that a picture gives; the strongest are kept."""
    threshold: float = 2.5
    """The least contrast of a feature, in grey levels."""
    magnification: float = 3.0
    """The width of each of the descriptor's 4 x 4 cells, in multiples of the detection scale."""
    spread: float = 0.6
    """From 0 to 1: how far a feature's strength is judged against its surroundings and not the whole picture."""
    enlarge_below: int = 100_000
    """A picture with fewer pixels is searched at twice its resolution, for features half as large."""

    def __post_init__(self) -> None:
        one_of("detector", self.detector, ("hessian", "harris", "mser"))
        one_of("descriptor", self.descriptor, DIMENSIONS)
        one_of("affine", self.affine, (True, False))
        one_of("upright", self.upright, (True, False))
        real_number("threshold", self.threshold, 0.1, 255)
        real_number("magnification", self.magnification, 0.5, 20)
        real_number("spread", self.spread, 0, 1)
        whole_number("count", self.count, 1, 10_000_000)
        whole_number("enlarge_below", self.enlarge_below, 0, MAX_PIXELS // 4)

    @property
    def dimensions(self) -> int:
        """The length of a descriptor."""
        return DIMENSIONS[self.descriptor]


@dataclass(frozen=True, eq=False)
class Features:
    """The features of one picture, strongest first. The arrays are of the picture's library."""

    frames: np.ndarray
    """float32 (n, 6): x, y, a11, a12, a21, a22. Pixel centres are at integers. A maps the descriptor's axes to the
    picture, and sqrt(det A) is the detection scale."""
    descriptors: np.ndarray
    """uint8 (n, 128 or 192): RootSIFT times 512. Bin 32 * row + 8 * column + k holds the gradients that point
    k * 45 degrees from A's first column towards its second."""

    def __len__(self) -> int:
        return len(self.frames)


class Extractor:
    """Finds and describes local features. Any number of threads may use one extractor at once."""

    def __init__(self, options: FeatureOptions | None = None, device: str | Device = "auto") -> None:
        self.options = options = options or FeatureOptions()
        self.device = choose(device, self_check)
        self._native = self.device.module.FeatureOptions(
            harris=options.detector == "harris",
            affine=options.affine,
            upright=options.upright,
            colour=options.descriptor == "colour",
            count=options.count,
            threshold=options.threshold,
            magnification=options.magnification,
            spread=options.spread,
            enlarge_below=options.enlarge_below,
        )

    def extract(self, pictures: Sequence[Any]) -> list[Features]:
        """The features of each uint8 picture, grey (height, width) or RGB (height, width, 3)."""
        if (shape := getattr(pictures, "shape", None)) is not None and shape[2:] in ((), (3,)):
            raise InputError(f"pictures must be a list, not one array of shape {tuple(shape)}; pass [picture]")
        pictures, module, mser = list(pictures), self.device.module, self.options.detector == "mser"
        checked = [_picture(f"pictures[{i}]", one, CPU if mser else self.device) for i, one in enumerate(pictures)]
        if mser:
            found = [module.describe_frames(p, _stable_regions(p, self.options), True, self._native) for p in checked]
        else:
            found = module.extract_features(checked, self._native)
        return [Features(*map(library_of(one).from_host, arrays)) for one, arrays in zip(pictures, found, strict=True)]

    @property
    def works_in_place(self) -> bool:
        """Whether `extract_in_place` may be called."""
        modest = self.options.count * self.options.dimensions <= MOST_KEPT_ON_GPU
        return self.device is not CPU and self.options.detector != "mser" and modest

    def extract_in_place(self, pictures: Sequence[DeviceArray]) -> tuple[np.ndarray, list[AnyArray]]:
        """For indexing on a GPU: the frames of all the pictures end to end, and each one's descriptors, left there."""
        room = empty(self.device, (len(pictures), self.options.count, self.options.dimensions), np.uint8)
        counts, frames = self.device.module.extract_in_place(lend(pictures), self._native, room.lend())
        return frames, [its[:count] for its, count in zip(room, counts, strict=True)]

    def describe(self, picture: Any, frames: Any) -> Any:
        """A descriptor for each row of `frames`, which are laid out as `Features.frames` and used as they are."""
        with np.errstate(over="ignore"):
            frames = finite("frames", numeric("frames", frames, None, 6).astype(np.float32))
        found = self.device.module.describe_frames(
            _picture("picture", picture, self.device), frames, False, self._native
        )
        return library_of(picture).from_host(found[1])


def _picture(name: str, picture: Any, device: Device) -> Any:
    """`picture`, checked and in the form that the bindings take."""
    array = in_place(name, picture, device, *[None] * getattr(picture, "ndim", 2))
    if array.dtype != np.uint8 or len(array.shape) < 2 or array.shape[2:] not in ((), (3,)) or 0 in array.shape:
        raise InputError(
            f"{name} must be uint8 with shape (height, width) or (height, width, 3), not {array.dtype} {array.shape}"
        )
    height, width = array.shape[:2]
    if height * width > MAX_PIXELS or max(height, width) > MAX_SIDE:
        raise InputError(f"{name} is {width}x{height}; reduce it to {MAX_PIXELS:,} pixels and {MAX_SIDE:,} a side")
    return array.contiguous(np.uint8).lend() if isinstance(array, GpuArray) else array


def _stable_regions(picture: np.ndarray, options: FeatureOptions) -> np.ndarray:
    """Frames for OpenCV's MSERs, those with the most contrast to their surroundings first."""
    import cv2

    grey = picture if picture.ndim == 2 else cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    if min(grey.shape) < 3:
        return np.empty((0, 6), np.float32)
    mser = cv2.MSER.create(  # under its default diversity, OpenCV 5.0 drops most regions
        delta=3, min_area=24, max_area=max(grey.size // 20, 1000), max_variation=0.5, min_diversity=0
    )
    regions, boxes = mser.detectRegions(grey)
    if not regions:
        return np.empty((0, 6), np.float32)
    # Nested regions that hardly differ would be described many times over.
    corners, sizes = np.hsplit(np.asarray(boxes), 2)
    cells = np.column_stack([(corners + sizes / 2) / 3, 3 * np.log2(sizes.prod(1)) / 2]).round()
    distinct = np.unique(cells, axis=0, return_index=True)[1].tolist()
    counts = np.array([len(regions[i]) for i in distinct])
    x, y = np.concatenate([regions[i] for i in distinct]).T

    def means(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, counts.cumsum() - counts, dtype=float) / counts

    surroundings = [
        cv2.mean(grey[max(top - 2, 0) : top + height + 2, max(left - 2, 0) : left + width + 2])[0]
        for left, top, width, height in np.asarray(boxes)[distinct].tolist()
    ]
    contrasts = abs(means(grey[y, x]) - surroundings)
    kept = min(np.count_nonzero(contrasts >= options.threshold), options.count)
    frames = _ellipses(x.astype(float), y.astype(float), means, options.affine)
    return frames[np.argsort(-contrasts, stable=True)[:kept]]


def _ellipses(x: np.ndarray, y: np.ndarray, means: Callable[[np.ndarray], np.ndarray], affine: bool) -> np.ndarray:
    """Upright frames for sets of pixels. A disc gets the scale that the Hessian detector would give it."""
    centre_x, centre_y = means(x), means(y)
    xx = 2 * (means(x * x) - centre_x**2 + 1 / 12)  # a pixel has a width too
    yy = 2 * (means(y * y) - centre_y**2 + 1 / 12)
    xy = 2 * (means(x * y) - centre_x * centre_y)
    area = np.sqrt(xx * yy - xy * xy)
    width, zero = np.sqrt(xx if affine else area), np.zeros_like(area)
    frames = [centre_x, centre_y, width, zero, xy / width if affine else zero, area / width]
    return np.column_stack(frames).astype(np.float32)


def self_check(gpu: Device) -> None:
    """Raise `DeviceError` unless `gpu` finds the same features as the CPU in a small picture."""
    picture = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8).repeat(5, 0).repeat(5, 1)
    options = FeatureOptions(affine=True, count=40, enlarge_below=0)
    ours, theirs = (Extractor(options, device).extract([picture])[0] for device in (CPU, gpu))
    same_frame = np.abs(ours.frames[:, None] - theirs.frames).max(2) < 0.05
    same_descriptor = np.abs(ours.descriptors[:, None].astype(int) - theirs.descriptors).max(2) <= 4
    if (same_frame & same_descriptor).any(1).mean() < 0.9:
        raise DeviceError(f"{gpu.description} extracts other features than the CPU")
