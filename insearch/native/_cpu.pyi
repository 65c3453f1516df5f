# Written by .ci/stubs from the bindings.
# mypy: disable-error-code="overload-cannot-match"
from collections.abc import Sequence
from typing import Any, SupportsFloat, SupportsIndex, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

# ruff: noqa: F403, F405
from . import _frames
from ._shared import *

frames = _frames

class Transformer:
    def __init__(self, __0: Sequence[tuple[ArrayLike, ArrayLike]], __1: str) -> None: ...
    def encode(self, __0: ArrayLike, __1: ArrayLike, __2: bool) -> NDArray[np.float32]: ...

class Convolutions:
    def __init__(
        self,
        __0: Sequence[
            tuple[
                SupportsIndex,
                SupportsIndex,
                SupportsIndex,
                SupportsIndex,
                tuple[ArrayLike, ArrayLike] | None,
                ArrayLike | None,
            ]
        ],
        __1: SupportsFloat,
        __2: str,
    ) -> None: ...
    def run(self, __0: ArrayLike, __1: Sequence[SupportsIndex], __2: bool) -> list[NDArray[np.float32]]: ...

@overload
def best_rows(__0: ArrayLike, __1: ArrayLike, __2: ArrayLike) -> NDArray[np.int64]: ...
@overload
def best_rows(__0: ArrayLike, __1: ArrayLike, __2: ArrayLike) -> NDArray[np.int64]: ...
def copy_documents(__0: SignedSegment, __1: ArrayLike, __2: ArrayLike, __3: SupportsIndex, __4: ArrayLike) -> None: ...
def copy_signatures(__0: SignedSegment, __1: ArrayLike, __2: ArrayLike, __3: SupportsIndex, __4: ArrayLike) -> None: ...
def count_kept(__0: SignedSegment, __1: ArrayLike) -> tuple: ...
def find_extents(__0: ArrayLike, __1: ArrayLike, __2: ArrayLike, __3: ArrayLike) -> tuple: ...
def gather_descriptors(
    __0: np.ndarray, __1: np.ndarray, __2: ArrayLike, __3: ArrayLike, __4: ArrayLike, __5: ArrayLike, __6: ArrayLike
) -> int: ...
def grow_forest(
    __0: np.ndarray,
    __1: ArrayLike,
    __2: ArrayLike,
    __3: SupportsFloat,
    __4: Sequence[SupportsIndex],
    __5: SupportsIndex,
    __6: SupportsIndex,
    __7: ArrayLike,
    __8: ArrayLike,
    __9: ArrayLike,
) -> None: ...
def limit_arenas(__0: SupportsIndex) -> None: ...
def list_features(
    __0: SignedSegment, __1: ArrayLike, __2: ArrayLike, __3: SupportsIndex, __4: SupportsIndex
) -> NDArray[np.uint32]: ...
def map_file(__0: SupportsIndex, __1: SupportsIndex) -> NDArray[np.uint8]: ...
def match_tokens(
    __0: ArrayLike,
    __1: ArrayLike,
    __2: ArrayLike,
    __3: ArrayLike,
    __4: SupportsFloat,
    __5: ArrayLike,
    __6: ArrayLike,
    __7: ArrayLike,
) -> tuple: ...
def move_centroids(__0: np.ndarray, __1: ArrayLike, __2: ArrayLike, __3: np.ndarray) -> None: ...
def nearest_colours(__0: ArrayLike, __1: ArrayLike, __2: SupportsFloat) -> NDArray[np.float32]: ...
def network_instructions() -> list[str]: ...
def resize_picture(__0: ArrayLike, __1: SupportsIndex, __2: SupportsIndex, __3: SupportsIndex) -> NDArray[np.uint8]: ...
def return_free_memory() -> None: ...
def scan_runs(__0: DenseSegment, __1: ArrayLike, __2: ArrayLike, __3: ArrayLike) -> tuple: ...
def side_by_side(__0: list) -> list: ...
def verify(__0: ArrayLike, __1: ArrayLike, __2: ArrayLike, __3: ArrayLike, __4: SupportsFloat) -> NDArray[Any]: ...
def warp_outline(__0: ArrayLike, __1: ArrayLike, __2: SupportsIndex, __3: SupportsIndex) -> NDArray[np.uint8]: ...

verdict_dtype: np.dtypes.VoidDType
