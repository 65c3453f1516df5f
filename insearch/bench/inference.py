"""DINOv2-S on frames and on one query's example, beside `transformers` in fp32."""

import functools
import importlib.util
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from insearch.bench.measure import Row, Settings, timed
from insearch.bench.pictures import frames_for
from insearch.bench.weights import dinov2_weights
from insearch.common.shared_setting import one_network_thread
from insearch.models.backbones.dinov2 import SMALL, Dinov2
from insearch.models.backbones.pixels import IMAGENET
from insearch.models.backends.gpu import BATCHES
from insearch.models.runtime import InferenceOptions, Runtime
from insearch.native.device import CPU, threads

SIZE = (322, 238)
PEER = "transformers, fp32"

Method = Callable[[Sequence[np.ndarray]], list[np.ndarray]]
"""A function from pictures to their patch tokens."""


def ours(backbone: Dinov2, pictures: Sequence[np.ndarray]) -> list[np.ndarray]:
    """One picture as a query embeds it, and several as indexing does: one at a time on each core."""
    if len(pictures) == 1:
        return [backbone.embed(pictures)[0][1]]
    with one_network_thread.held(), ThreadPoolExecutor(threads()) as pool:
        return list(pool.map(lambda picture: backbone.embed([picture])[0][1], pictures))


def transformer(weights: Path, device: str, folder: Path) -> Callable[[int, Sequence[np.ndarray]], list[np.ndarray]]:
    """The peer, as a function of its number of threads and a batch."""
    import torch
    import transformers

    transformers.utils.logging.disable_progress_bar()
    (folder / SMALL.name).symlink_to(weights.resolve())
    transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518).save_pretrained(folder)
    model: Any = transformers.Dinov2Model.from_pretrained(folder)
    model.to(device).eval()

    def run(width: int, pictures: Sequence[np.ndarray]) -> list[np.ndarray]:
        torch.set_num_threads(width)
        with torch.inference_mode():
            pixels = torch.from_numpy(IMAGENET.planes(np.stack(pictures))).to(device)
            return list(model(pixels).last_hidden_state[:, 1:].cpu().numpy())

    return run


def peer(weights: Path, device: str, folder: Path) -> dict[str, Method]:
    """The peer under each way of dividing the same threads among the pictures."""
    run = transformer(weights, device, folder)

    def batched(size: int, workers: int, pictures: Sequence[np.ndarray]) -> list[np.ndarray]:
        batches = [pictures[start : start + size] for start in range(0, len(pictures), size)]
        workers = min(workers, len(batches))
        work = functools.partial(run, threads() // workers)
        with ThreadPoolExecutor(workers) as pool:
            return list(itertools.chain(*(pool.map if workers > 1 else map)(work, batches)))

    return {
        "a picture on each thread": functools.partial(batched, 1, threads()),
        f"batches of up to {BATCHES[-1]}": functools.partial(batched, BATCHES[-1], 1),
        "a picture on all threads": functools.partial(batched, 1, 1),
    }


def fidelity(tokens: Sequence[np.ndarray], truth: Sequence[np.ndarray]) -> str:
    got, wanted = (np.reshape(one, (-1, truth[0].shape[-1])) for one in (tokens, truth))
    cosines = (got * wanted).sum(1) / np.linalg.norm(got, axis=1) / np.linalg.norm(wanted, axis=1)
    return f"mean token cosine {cosines.mean():.4f}"


def compare(weights: Path, settings: Settings, folder: Path, note: str) -> Iterator[Row]:
    device, repeats = settings.device.name, 2 if settings.quick else 5
    fast, exact = (Dinov2(weights, Runtime(device, InferenceOptions(precision=name))) for name in ("auto", "fp32"))
    installed = all(importlib.util.find_spec(name) for name in ("torch", "transformers"))
    peers = peer(weights, device, folder) if installed else {}
    count = (threads() if settings.device is CPU else 32) * (2 if settings.quick else 6)
    everything = frames_for(settings, count, SIZE)
    for what, pictures in (("frames", everything), ("one example", everything[:1])):
        work = f"DINOv2-S on {what} of {SIZE[0]}x{SIZE[1]}{note}"
        truth = ours(exact, pictures)
        for backbone in (fast, exact):
            method = functools.partial(ours, backbone, pictures)
            name = f"insearch, {backbone.network.precision}"
            quality = fidelity(method(), truth)
            yield Row(work, name, timed(method, repeats), len(pictures), quality, note=backbone.network.description)
        if not peers:
            yield Row(work, PEER, note="needs torch and transformers")
            continue
        seconds = {way: timed(functools.partial(peers[way], pictures), repeats) for way in peers}
        best = min(seconds, key=seconds.__getitem__)
        yield Row(work, PEER, seconds[best], len(pictures), fidelity(peers[best](pictures), truth), note=best)


def run(settings: Settings) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        weights, note = dinov2_weights(Path(folder))
        yield from compare(weights, settings, Path(folder), note)
