"""The second look's pixel loops, against SciPy and a linear solve."""

import numpy as np
import pytest
from scipy import ndimage

from insearch.native.warp import SAMPLES, nearest_colours, warp_outline

SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


@pytest.mark.parametrize("seed", range(8))
def test_a_warp_averages_the_samples_that_lie_in_the_picture(seed):
    random = np.random.default_rng(seed)
    picture, (width, height) = random.integers(256, size=(60, 80, 3), dtype=np.uint8), random.integers(20, 40, 2)
    corners = SQUARE * (80, 60) + random.uniform(-15, 15, (4, 2))
    equations = []
    for (x, y), (u, v) in zip(SQUARE, corners, strict=True):
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    homography = np.append(np.linalg.solve(equations, corners.ravel()), 1).reshape(3, 3)
    down, across = np.indices((2 * height, 2 * width)) + 0.5
    x, y, depth = np.tensordot(homography, [across / 2 / width, down / 2 / height, np.ones_like(down)], 1)
    planes = [*picture.transpose(2, 0, 1).astype(int), np.ones((60, 80), int)]
    samples = np.array([ndimage.map_coordinates(one, np.floor([y, x] / depth), order=0) for one in planes])
    sums = samples.reshape(4, height, 2, width, 2).sum(axis=(2, 4))
    warped = warp_outline(picture, corners, width, height)
    assert warped[3].max() == SAMPLES and np.mean(warped[3] == sums[3]) > 0.995  # a sample may lie on a border
    assert np.mean(np.abs(warped[:3] - sums[:3] / sums[3].clip(1)) <= 0.5) > 0.995


@pytest.mark.parametrize("corner", [0, np.nan, np.inf, 1e300])
def test_an_outline_without_an_area_shows_nothing(corner):
    assert not warp_outline(np.full((9, 9, 3), 255, np.uint8), np.full((4, 2), corner), 5, 5).any()


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (6, 1), (13, 21)])
def test_a_colour_is_sought_within_one_pixel(shape):
    example, *others = np.random.default_rng(0).random((4, 3, *shape), np.float32)
    padded = np.pad(others, ((0, 0), (0, 0), (1, 1), (1, 1)), "edge")
    around = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    expected = np.linalg.norm(around - example[..., None, None], axis=1).min(axis=(3, 4)).clip(max=0.5)
    np.testing.assert_allclose(nearest_colours(example, np.array(others), 0.5), expected, atol=1e-6)
