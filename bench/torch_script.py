"""The peer of bench/gpu_frames.py: the default channels' models as a batched torch script, in fp16 on a GPU.

A batch goes up from pinned memory and is resized there. DINOv2 is that of `transformers`, with fused attention, and the
face models run node by node, as torch modules would. The script does less than insearch: it takes the best face of each
frame at one look, has no local features unless `sift` is set, makes no thumbnails, and neither codes nor stores.
"""

import math
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import torch
import transformers
from torch.nn import functional as F

from insearch.models import graphs
from insearch.models.backends.base import Recipe
from insearch.models.backends.torch_operators import OPERATORS, TAKE_SETTINGS, as_tensor
from insearch.native.device import threads
from insearch.native.features import FeatureOptions

BATCH, PATCH, FACE = 64, 14, 112


def as_function(path, free_axes, place):
    """An ONNX file as a function of one tensor. `place` moves a weight to the device."""
    model = graphs.folded(Recipe(path, None, None, free_axes))
    graph, opset = model.graph, {"opset": model.opset_import[0].version}
    settings = {name for node in graph.node if node.op_type in TAKE_SETTINGS for name in node.input[1:]}
    weights = {one.name: as_tensor(one) if one.name in settings else place(as_tensor(one)) for one in graph.initializer}
    steps = [(OPERATORS[n.op_type], graphs.attributes(n) | opset, list(n.input), n.output[0]) for n in graph.node]

    def run(x):
        values = weights | {graph.input[0].name: x, "": None}
        for operator, attributes, inputs, output in steps:
            values[output] = operator(attributes, *map(values.get, inputs))
        return [values[one.name] for one in graph.output]

    return run


class TorchScript:
    def __init__(self, detector, embedder, tokens, device):
        self._tokens, self._device = tokens, device
        self._dtype = torch.float16 if device == "cuda" else torch.float32
        config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
        self._dinov2 = self._place(transformers.Dinov2Model(config).eval())  # its weights don't change its speed
        self._detector, self._embedder = (
            as_function(detector, (0, 2, 3), self._place),
            as_function(embedder, (0,), self._place),
        )

    def run(self, frames, sift):
        """Frames of one size, whose sides are multiples of 32."""
        pinned = torch.empty((BATCH, *frames[0].shape), dtype=torch.uint8, pin_memory=self._device == "cuda")
        with ThreadPoolExecutor(threads()) as pool, torch.inference_mode():
            described = pool.map(_count_sift, frames if sift else [])
            for start in range(0, len(frames), BATCH):
                batch = pinned[: len(some := frames[start : start + BATCH])]
                np.stack(some, out=batch.numpy())
                pixels = batch.to(self._device, non_blocking=True).permute(0, 3, 1, 2).to(self._dtype)
                for result in (self._scene(pixels), self._faces(pixels)):
                    result.cpu()
            sum(described)

    def _place(self, value):
        return value.to(self._device, self._dtype)

    def _scene(self, pixels):
        aspect = pixels.shape[2] / pixels.shape[3]
        size = [PATCH * round(math.sqrt(self._tokens * aspect**sign)) for sign in (1, -1)]
        small = F.interpolate(pixels.float(), size, mode="bicubic", antialias=True)
        return self._dinov2(self._place((small - 115) / 58)).last_hidden_state

    def _faces(self, pixels):
        count, _, height, width = pixels.shape
        classes, objects, boxes, _ = (
            one.reshape(count, -1, one.shape[-1]) for one in self._detector(pixels.flip(1))[::3]
        )
        scores, best = (classes * objects)[..., 0].max(1)
        if not len(rows := torch.nonzero(scores > 0.5)[:, 0]):
            return scores
        best, columns = best[rows], width // 8
        box = boxes[rows, best].float()
        x, y, side = 8 * (best % columns + box[:, 0]), 8 * (best // columns + box[:, 1]), 8 * box[:, 3].exp()
        warps = torch.stack([side / width, 0 * x, 2 * x / width - 1, 0 * x, side / height, 2 * y / height - 1], 1)
        grid = F.affine_grid(warps.reshape(-1, 2, 3), (len(rows), 3, FACE, FACE), align_corners=False)
        return self._embedder(F.grid_sample(pixels[rows], self._place(grid), align_corners=False))[0]


def _count_sift(frame):
    return len(cv2.SIFT.create(FeatureOptions.count).detectAndCompute(frame, None)[0])
