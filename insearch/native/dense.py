"""Dot products of a few queries with every row of some int8 matrices. csrc/dense/scan.h has the method."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from insearch.native.device import Device, check_agreement


def quantised(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """int8 codes and float scales whose products are the vectors at unit length."""
    vectors = np.asarray(vectors, np.float32)
    codes = (127 * vectors / np.abs(vectors).max(axis=1, keepdims=True).clip(1e-12)).round()
    return codes.astype(np.int8), 1 / np.linalg.norm(codes, axis=1).clip(1)


class DenseSegment:
    """Rows of `codes`, each times its entry of `scales`. A GPU keeps its copy of them for as long as this lives."""

    def __init__(self, codes: np.ndarray, scales: np.ndarray, device: Device) -> None:
        self.native = device.module.DenseSegment(codes, scales)


class DenseTable:
    """The rows of `segments`, one below the other. They go to the GPU at the first scan, as far as they fit."""

    def __init__(self, segments: Sequence[DenseSegment], device: Device) -> None:
        self._segments, self._device = segments, device

    def products(self, queries: np.ndarray) -> np.ndarray:
        """float32 (rows, m) for `queries` (m, d), with the same bits on every device."""
        return self._native.scan(np.ascontiguousarray(queries, np.float32))

    @property
    def resident(self) -> int:
        """The number of segments that are on the GPU."""
        return int(self._native.resident)

    @functools.cached_property
    def _native(self) -> Any:
        return self._device.module.DenseTable([segment.native for segment in self._segments])


def self_check(gpu: Device) -> None:
    """Raise `DeviceError` unless `gpu` scans a few rows as the CPU does."""
    random = np.random.default_rng(0)
    codes, scales = random.integers(-127, 128, (50, 72), np.int8), random.random(50, np.float32)
    queries = random.standard_normal((2, 72))
    check_agreement(
        "products of vectors", gpu, lambda on: DenseTable([DenseSegment(codes, scales, on)], on).products(queries), 1e-5
    )
