"""SRCNN (Dong et al., 2016): three convolutions of 9x9, 1x1 and 5x5 that sharpen the luma of a bicubic enlargement.

The last one gives a correction to its input and not the picture itself, so training starts from bicubic's quality.
Training needs torch, and running doesn't.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from insearch.common.progress import Progress, silent
from insearch.papers import needed

FACTOR = 2
LAYERS = ((64, 1, 9), (32, 64, 1), (1, 32, 5))
"""Each convolution's output channels, input channels and kernel side, as in the paper."""
BORDER = sum(side // 2 for *_, side in LAYERS)
PATCH, BATCH = 33, 16
"""The side of a training patch in pixels, as in the paper, and the patches in one step."""
RATE = 2e-3
"""The peak of the learning rate."""
LUMA = np.array([0.299, 0.587, 0.114], np.float32)

Weights = Mapping[str, Any]


def enlarged(pixels: np.ndarray, weights: Weights | None) -> np.ndarray:
    """A uint8 RGB picture at twice the size. Without `weights`, it is bicubic."""
    large = _resized(pixels, pixels.shape[1] * FACTOR, pixels.shape[0] * FACTOR)
    if weights is None:
        return large
    correction = _correction(np.pad(_luma(large), BORDER, "reflect")[None, None], weights, _convolve)[0, 0]
    return (large + 255 * correction[..., None]).round().clip(0, 255).astype(np.uint8)


def train(pictures: Sequence[np.ndarray], steps: int, progress: Progress = silent) -> dict[str, np.ndarray]:
    """Train the network to restore uint8 RGB pictures, of over PATCH pixels each way, from copies of half the size."""
    torch, random = needed("torch", "training SRCNN"), np.random.default_rng(0)
    pairs = [np.stack([_luma(enlarged(small, None)), _luma(whole)]) for small, whole in map(_halved, pictures)]
    weights = {name: torch.tensor(array, requires_grad=True) for name, array in _initial(random).items()}
    optimiser = torch.optim.Adam(weights.values())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, total_steps=max(steps, 10))
    for step in range(steps):
        progress("training SRCNN", step / steps)
        patches = torch.from_numpy(np.array([_patch(pairs[at], random) for at in random.choice(len(pairs), BATCH)]))
        wanted = (patches[:, 1:] - patches[:, :1])[..., BORDER:-BORDER, BORDER:-BORDER]
        optimiser.zero_grad()
        got = _correction(patches[:, :1], weights, torch.nn.functional.conv2d)
        (255 * (got - wanted)).square().mean().backward()
        optimiser.step()
        schedule.step()
    return {name: tensor.detach().numpy() for name, tensor in weights.items()}


def psnr(pictures: Sequence[np.ndarray], weights: Weights | None) -> float:
    """The PSNR in decibels of the luma of `pictures`, as restored from copies of half the size."""
    errors = [np.mean((_luma(enlarged(small, weights)) - _luma(whole)) ** 2) for small, whole in map(_halved, pictures)]
    return float(-10 * np.log10(max(np.mean(errors), 1e-10)))


def _correction(x: Any, weights: Weights, convolve: Callable[..., Any]) -> Any:
    """The network's output for luma (n, 1, h, w), which is BORDER smaller on each side. It takes tensors too."""
    for layer in range(len(LAYERS)):
        x = convolve(x.clip(min=0) if layer else x, weights[f"kernel{layer}"], weights[f"bias{layer}"])
    return x


def _convolve(x: np.ndarray, kernel: np.ndarray, bias: np.ndarray) -> np.ndarray:
    windows = np.lib.stride_tricks.sliding_window_view(x, kernel.shape[2:], (2, 3))
    return np.moveaxis(np.tensordot(windows, kernel, ([1, 4, 5], [1, 2, 3])) + bias, 3, 1)


def _initial(random: np.random.Generator) -> dict[str, np.ndarray]:
    """He's initialisation, except that the first layer is blind to brightness and the last starts at zero."""
    weights: dict[str, np.ndarray] = {}
    for layer, (outputs, inputs, side) in enumerate(LAYERS):
        kernel = random.normal(0, (2 / inputs) ** 0.5 / side, (outputs, inputs, side, side))
        kernel = (kernel - (layer == 0) * kernel.mean((2, 3), keepdims=True)) * (outputs > 1)
        weights |= {f"kernel{layer}": kernel.astype(np.float32), f"bias{layer}": np.zeros(outputs, np.float32)}
    return weights


def _patch(pair: np.ndarray, random: np.random.Generator) -> np.ndarray:
    top, left = random.integers(np.array(pair.shape[1:]) - PATCH + 1)
    return pair[:, top : top + PATCH, left : left + PATCH]


def _halved(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The small copy, and the part of the picture that it shows."""
    height, width = (side // FACTOR for side in pixels.shape[:2])
    whole = pixels[: height * FACTOR, : width * FACTOR]
    return _resized(whole, width, height), whole


def _resized(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC))


def _luma(pixels: np.ndarray) -> np.ndarray:
    return pixels @ LUMA / 255 - 0.5
