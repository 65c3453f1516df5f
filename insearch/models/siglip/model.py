"""Vectors of pictures and of texts. Each tower is loaded when it is first used, so indexing never reads the text's."""

import functools
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from insearch.errors import ModelError
from insearch.models.backbones.base import squeezed
from insearch.models.files import digest, one_line
from insearch.models.runner import Network
from insearch.models.runtime import Runtime
from insearch.models.siglip.checkpoint import Checkpoint, opened

if TYPE_CHECKING:
    import onnx

TOKEN_TABLE = "text_model.embeddings.token_embedding.weight"


class Siglip:
    """`name` is a model on the hub or a folder. Any number of threads may call it. Vectors aren't of length 1."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        self._checkpoint, self._runtime = Checkpoint.named(name), runtime
        with opened(self._checkpoint.weights) as weights:
            self._length = weights.get_slice("text_model.embeddings.position_embedding.weight").get_shape()[0]
        self.identity = f"siglip:{digest(self._checkpoint.weights)[:16]}"
        self._towers: dict[str, Network] = {}
        self._lock = threading.Lock()

    def embed_pictures(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        """A row for each uint8 RGB picture, of any size."""
        side, patch = self._checkpoint.side, self._checkpoint.patch
        count = side // patch  # the largest model leaves out the last six rows and columns of pixels
        grids = (
            one[: count * patch, : count * patch].reshape(count, patch, count, -1)
            for one in squeezed(pictures, side, side)
        )
        return self._run("vision", [grid.swapaxes(1, 2).reshape(count * count, -1) for grid in grids])

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """A row for each text. The table of tokens is half of the file, and only the texts' own rows are read."""
        with opened(self._checkpoint.weights) as weights:
            table, tokens = weights.get_slice(TOKEN_TABLE), list(map(self.tokens, texts))
            rows = {token: table[token : token + 1] for token in set().union(*tokens)}
        return self._run("text", [np.concatenate([rows[token] for token in one], dtype=np.float32) for one in tokens])

    def tokens(self, text: str) -> list[int]:
        """As the model was trained: in lower case, with an end mark, and padded or cut to one length."""
        ids = [*self._pieces(text)[: self._length - 1], self._tokenizer.eos_id()]
        return ids + [self._tokenizer.pad_id()] * (self._length - len(ids))

    def fits(self, text: str) -> bool:
        """Whether the model reads the text to its end."""
        return len(self._pieces(text)) < self._length

    def tower(self, name: str) -> Network:
        """`vision` or `text`. A text is so little work that the CPU is done before a GPU has started."""
        checkpoint = self._checkpoint
        heads = checkpoint.vision_heads if name == "vision" else checkpoint.text_heads
        runtime = self._runtime if name == "vision" else Runtime("cpu", self._runtime.options)
        with self._lock:
            if name not in self._towers:
                read, read_int8 = (functools.partial(_graph, name, heads, int8) for int8 in (False, True))
                self._towers[name] = Network(checkpoint.weights, runtime, read=read, read_int8=read_int8)
            return self._towers[name]

    def _run(self, tower: str, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate([outputs[0] for outputs in self.tower(tower).each([[one[None]] for one in inputs])])

    def _pieces(self, text: str) -> list[int]:
        return self._tokenizer.encode(" ".join(text.lower().split()))

    @functools.cached_property
    def _tokenizer(self) -> Any:
        """The published tokenizer.json gives the same ids, but takes 25 times as long to load, and 400 MB."""
        from sentencepiece import SentencePieceProcessor

        try:
            return SentencePieceProcessor(model_proto=self._checkpoint.tokenizer.read_bytes())
        except (OSError, RuntimeError) as error:
            raise ModelError(f"{self._checkpoint.tokenizer} is damaged", advice=one_line(error)) from error


def _graph(tower: str, heads: int, int8: bool, path: Path) -> "onnx.ModelProto":
    from insearch.models.siglip.graph import Int8Tower, Tower, TowerWeights

    with opened(path) as file:
        builder = (Int8Tower if int8 else Tower)(TowerWeights(file, tower), heads)
        return builder.vision() if tower == "vision" else builder.text()
