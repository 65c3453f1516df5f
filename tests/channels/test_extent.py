"""An object's box, from a keyframe's tokens and from a homography's outline."""

from itertools import combinations, product

import numpy as np
import pytest

from insearch.native.geometry import box_of_object, outline_of, within_outline
from insearch.native.tokens import find_extents, pack_grid


def extent_of(tokens, matched, random):
    """The box, in cells, and the contents that `find_extents` gives for a grid of tokens."""
    rows, columns, _ = tokens.shape
    order = random.permutation(rows * columns)  # tokens are stored in the order of their words
    signatures = np.packbits(tokens.reshape(-1, 128) > 0, axis=1, bitorder="little").view(np.uint64)
    positions = pack_grid(rows, columns, (20 * columns, 20 * rows))
    found = find_extents(np.float32([matched]), np.array([0, len(order)]), signatures[order], positions[order])
    return found.boxes[0] * max(rows, columns), found.contents[0]


@pytest.mark.parametrize("seed", range(12))
def test_the_box_is_that_of_an_exhaustive_search(seed):
    random = np.random.default_rng(seed)
    signs = np.sign(random.normal(size=(*random.integers(2, 8, 2), 128)))
    matched = random.normal(size=128) / 128**0.5
    likeness = signs @ (matched - 0.7 * signs.mean(axis=(0, 1)) / 128**0.5)
    likeness -= 0.35 * np.sort(likeness, axis=None)[-3:].mean()
    spans = product(*(combinations(range(side + 1), 2) for side in likeness.shape))
    (top, bottom), (left, right) = max(spans, key=lambda span: likeness[slice(*span[0]), slice(*span[1])].sum())
    np.testing.assert_allclose(extent_of(signs, matched, random)[0], [left, top, right, bottom], atol=0.04)


def test_a_box_grows_from_the_token_that_matched_to_the_whole_object():
    random = np.random.default_rng(0)
    tokens = random.normal(size=(15, 20, 128))
    tokens[3:9, 11:19] += 1.5 * random.normal(size=128)
    box, contents = extent_of(tokens, np.sign(tokens[4, 12]) / 128**0.5, random)
    np.testing.assert_allclose(box, [11, 3, 19, 9], atol=0.04)
    np.testing.assert_allclose(contents, np.sign(tokens[3:9, 11:19]).mean(axis=(0, 1)), atol=1e-5)


def test_a_turned_outline_is_boxed_between_its_ellipse_and_its_corners():
    box = np.array([-2.0, -1, 2, 1])
    np.testing.assert_allclose(box_of_object(outline_of(box)), box)
    turned = outline_of(box) @ np.array([[1, 1], [-1, 1]]) / 2**0.5
    assert (np.abs(box_of_object(turned)) > 2.5**0.5).all() and (np.abs(box_of_object(turned)) < turned.max()).all()


def test_a_mirrored_outline_holds_the_same_points():
    outline, points = outline_of(np.array([0, 0, 4, 2])), np.array([[1, 1], [5, 1], [1, -1], [3.9, 1.9]])
    for corners in (outline, outline[[1, 0, 3, 2]]):
        assert within_outline(corners, points).tolist() == [True, False, False, True]
