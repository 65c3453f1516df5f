"""An object's box, from a keyframe's tokens and from a homography's outline."""

from itertools import combinations, product

import numpy as np
import pytest

from insearch.channels.scene.extent import best_rectangle, extent_of
from insearch.native.geometry import box_of_object, outline_of, within_outline
from insearch.native.tokens import pack_grid


@pytest.mark.parametrize("seed", range(12))
def test_the_best_rectangle_is_that_of_an_exhaustive_search(seed):
    random = np.random.default_rng(seed)
    values = random.normal(-seed / 4, 1, random.integers(1, 7, 2))
    spans = [combinations(range(side + 1), 2) for side in values.shape]
    best = max(values[top:bottom, left:right].sum() for (top, bottom), (left, right) in product(*spans))
    left, top, right, bottom = best_rectangle(values)
    assert values[top:bottom, left:right].sum() == pytest.approx(best)


def test_a_box_grows_from_the_token_that_matched_to_the_whole_object():
    random = np.random.default_rng(0)
    tokens = random.normal(size=(15, 20, 128))
    tokens[3:9, 11:19] += 1.5 * random.normal(size=128)
    order = random.permutation(300)  # tokens are stored in the order of their words
    signatures = np.packbits(tokens.reshape(-1, 128) > 0, axis=1, bitorder="little").view(np.uint64)
    extent = extent_of(signatures[order], pack_grid(15, 20, (400, 300))[order], np.sign(tokens[4, 12]) / 128**0.5)
    np.testing.assert_allclose(extent.box, np.array([11, 3, 19, 9]) / 20, atol=0.002)
    np.testing.assert_allclose(extent.vector, np.sign(tokens[3:9, 11:19]).mean(axis=(0, 1)), atol=1e-5)


def test_a_turned_outline_is_boxed_between_its_ellipse_and_its_corners():
    box = np.array([-2.0, -1, 2, 1])
    np.testing.assert_allclose(box_of_object(outline_of(box)), box)
    turned = outline_of(box) @ np.array([[1, 1], [-1, 1]]) / 2**0.5
    assert (np.abs(box_of_object(turned)) > 2.5**0.5).all() and (np.abs(box_of_object(turned)) < turned.max()).all()


def test_a_mirrored_outline_holds_the_same_points():
    outline, points = outline_of(np.array([0, 0, 4, 2])), np.array([[1, 1], [5, 1], [1, -1], [3.9, 1.9]])
    for corners in (outline, outline[[1, 0, 3, 2]]):
        assert within_outline(corners, points).tolist() == [True, False, False, True]
