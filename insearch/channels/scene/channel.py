"""The `scene` channel: a network's vector for the frame, and its patch tokens as signatures in an inverted index."""

import collections
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from insearch.channels.base import Channel, Clause, FrameBatch, Scope
from insearch.channels.evidence import Evidence, Pairs
from insearch.channels.scene.codebook import TokenCodebook, as_bytes
from insearch.channels.scene.regions import RegionOptions, search_regions, token_pairs
from insearch.channels.scene.stored import SceneStore, StoredScene
from insearch.channels.scene.texture import distinctness, turned_down
from insearch.channels.scene.views import View, following
from insearch.channels.target import Target
from insearch.errors import NoFeaturesError
from insearch.media.picture import Picture
from insearch.models.backbone import DEFAULT, Backbone, load_backbone
from insearch.models.backbones.dinov2 import Dinov2
from insearch.models.pictures import resized
from insearch.models.runtime import Runtime
from insearch.native.checks import whole_number
from insearch.native.device_array import DeviceArray
from insearch.native.tokens import centres, pack_grid
from insearch.retrieval.postings.raw import Sample
from insearch.retrieval.postings.store import PostingsStore, VocabularyOptions
from insearch.retrieval.vectors import VectorStore

CLOSE_UP = 0.23
DISTANT = 0.09
"""The sizes of two extra views of the target, as shares of a keyframe's tokens."""
MOST_ASPECT = 16


@dataclass(frozen=True)
class SceneOptions(RegionOptions):
    model: str = DEFAULT
    """The backbone: a DINOv2 on the hub, `timm/NAME`, or an ONNX file."""
    tokens: int = 350
    """About how many tokens a keyframe is cut into. More of them find smaller things, and cost 26 bytes each."""
    vocabulary: VocabularyOptions = field(default_factory=lambda: VocabularyOptions(freeze=1 << 23))

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("scene.tokens", self.tokens, 16, 4096)


class SceneChannel(Channel):
    Options = SceneOptions
    pinned = ("model", "tokens")
    kinds = ("object", "place")

    def __init__(self, options: SceneOptions, runtime: Runtime) -> None:
        self._options, self._runtime = options, runtime
        tokens = PostingsStore(runtime, TokenCodebook, options.vocabulary, options.tokens)
        self.store = SceneStore([tokens, VectorStore(runtime)])

    @cached_property
    def backbone(self) -> Backbone:
        return load_backbone(self._options.model, self._runtime)

    def load(self) -> dict[str, str]:
        return {"backbone": self.backbone.identity}

    def takes_uploaded(self) -> bool:
        return isinstance(self.backbone, Dinov2) and self.backbone.network.on_gpu

    def extract(self, frames: FrameBatch) -> list[tuple[Sample, np.ndarray]]:
        if frames.uploaded and isinstance(self.backbone, Dinov2):
            return self._extract_on_gpu(self.backbone, frames.pictures, frames.uploaded)
        embedded = self.backbone.embed([self._resized(pixels, 1) for pixels in frames.pixels])
        features = []
        for picture, (vector, grid) in zip(frames.pictures, embedded, strict=True):
            rows, columns, depth = grid.shape
            features.append((Sample(as_bytes(grid.reshape(-1, depth)), pack_grid(rows, columns, picture.size)), vector))
        return features

    def prepare(self, clause: Clause) -> list[View]:
        """A target is seen in its frame, whose other tokens say what it is, and on its own at a size of its own."""
        wanted = []
        for target in filter(Target.has_detail, clause.targets):
            whole = np.array([0, 0, *target.whole.size])
            wanted.append((target, self._resized(target.whole.pixels, 1), whole))
            if target.crop is not None and target.crop_box is not None:
                wanted.append((target, self._resized(target.crop.pixels, CLOSE_UP), np.array(target.crop_box)))
            elif clause.kind != "place":
                wanted += [(target, self._resized(target.whole.pixels, share), whole) for share in (CLOSE_UP, DISTANT)]
        grids = [grid for _, grid in self.backbone.embed([pixels for _, pixels, _ in wanted])] if wanted else []
        views = [_view(target, window, grid) for (target, _, window), grid in zip(wanted, grids, strict=True)]
        if not (views := [view for view in views if len(view.tokens)]):
            raise NoFeaturesError(clause.targets[0].plain())
        return views

    def search(self, stored: StoredScene, query: list[View], scope: Scope) -> Evidence:
        share = distinctness(query) if self._options.model == DEFAULT else 1
        return turned_down(search_regions(stored, self._options, query, scope), share, self._options.certainty)

    def compare(self, stored: StoredScene, query: list[View], kind: str, keyframes: np.ndarray) -> Pairs | None:
        return token_pairs(stored, self._options, query, Scope(kind), keyframes)

    def _extract_on_gpu(
        self, backbone: Dinov2, pictures: Sequence[Picture], uploaded: Sequence[DeviceArray]
    ) -> list[tuple[Sample, np.ndarray]]:
        """The pictures that have one grid go through each step together, and their tokens stay on the GPU."""
        by_size, features, positions = collections.defaultdict(list), {}, cache(pack_grid)
        for number, pixels in enumerate(uploaded):
            by_size[self._size(pixels.shape, 1)].append(number)
        for size, numbers in by_size.items():
            vectors, grids = backbone.embed_on_gpu(resized([uploaded[at] for at in numbers], size, "bicubic"))
            count, rows, columns, depth = grids.shape
            tokens = as_bytes(grids.reshape(-1, depth)).reshape(count, rows * columns, -1)
            for at, its, vector in zip(numbers, tokens, vectors, strict=True):
                features[at] = Sample(its, positions(rows, columns, pictures[at].size)), vector
        return [features[at] for at in range(len(uploaded))]

    def _resized(self, pixels: np.ndarray, share: float) -> np.ndarray:
        return resized([pixels], self._size(pixels.shape, share), "bicubic")[0]

    def _size(self, shape: Sequence[int], share: float) -> tuple[int, int]:
        """The size at which a picture gives this `share` of a keyframe's tokens, in about its own shape."""
        tokens = max(self._options.tokens * share, 4)
        aspect = min(max(shape[1] / shape[0], 1 / MOST_ASPECT), MOST_ASPECT)
        columns, rows = (max(round(math.sqrt(tokens * aspect**sign)), 1) for sign in (1, -1))
        return columns * self.backbone.stride, rows * self.backbone.stride


def _view(target: Target, window: np.ndarray, grid: np.ndarray) -> View:
    """The tokens on the target, of a `grid` that covers the box `window` of the displayed picture."""
    points, step = centres(*grid.shape[:2]), (window[2:] - window[:2]) / grid.shape[1::-1]
    samples = points[:, None] + np.array([[0, 0], [-1, -1], [-1, 1], [1, -1], [1, 1]]) / 4
    kept = target.contains(window[:2] + samples.reshape(-1, 2) * step).reshape(-1, 5).sum(axis=1) >= 2
    box = (np.array(target.box or window) - np.tile(window[:2], 2)) / np.tile(step, 2)
    return View(as_bytes(grid.reshape(-1, grid.shape[2])[kept]), points[kept], following(points[kept]), box)
