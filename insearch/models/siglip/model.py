"""Vectors of pictures and of texts. Each tower is loaded when it is first used, so indexing never reads the text's."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from insearch.errors import ModelError
from insearch.models.files import digest, one_line
from insearch.models.runtime import Runtime
from insearch.models.siglip.checkpoint import Checkpoint
from insearch.models.siglip.towers import TextTower, VisionTower
from insearch.models.siglip.weights import opened


class Siglip:
    """`name` is a model on the hub or a folder. Any number of threads may call it. Vectors aren't of length 1."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        self._checkpoint, self._runtime = Checkpoint.named(name), runtime
        with opened(self._checkpoint.weights, "text") as weights:
            self.length = weights.shape("embeddings.position_embedding.weight")[0]
            """The number of tokens in every text, with its end mark and its padding."""
            self.scale, self.bias = float(np.exp(weights["logit_scale"].item())), weights["logit_bias"].item()
            """The model's own logit for a picture and a text is their cosine times `scale`, plus `bias`."""
        self.identity = f"siglip:{digest(self._checkpoint.weights)[:16]}"
        self._loading = threading.Lock()

    def embed_pictures(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        """A row for each uint8 RGB picture, of any size."""
        with self._loading:
            tower = self.vision
        return tower(pictures)

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        with self._loading:
            tower = self.text
        return tower(list(map(self.padded, texts)))

    def tokens(self, text: str) -> list[int]:
        """The ids of all of a text's pieces. The model was trained on lower case."""
        return self._tokenizer.encode(" ".join(text.lower().split()))

    def padded(self, text: str) -> list[int]:
        """What the text tower reads: as many of the `tokens` as fit, an end mark, and padding."""
        ids = [*self.tokens(text)[: self.length - 1], self._tokenizer.eos_id()]
        return ids + [self._tokenizer.pad_id()] * (self.length - len(ids))

    @functools.cached_property
    def vision(self) -> VisionTower:
        return VisionTower(self._checkpoint, self._runtime)

    @functools.cached_property
    def text(self) -> TextTower:
        return TextTower(self._checkpoint, self._runtime)

    @functools.cached_property
    def _tokenizer(self) -> Any:
        """The published tokenizer.json gives the same ids, but takes 25 times as long to load, and 400 MB."""
        from sentencepiece import SentencePieceProcessor

        try:
            return SentencePieceProcessor(model_proto=self._checkpoint.tokenizer.read_bytes())
        except (OSError, RuntimeError) as error:
            raise ModelError(f"{self._checkpoint.tokenizer} is damaged", advice=one_line(error)) from error
