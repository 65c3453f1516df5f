"""The region matching kernel against NumPy."""

import numpy as np
import pytest

from insearch.channels.scene.views import View, following, locate
from insearch.native.device import CPU
from insearch.native.geometry import points_of
from insearch.native.tokens import QueryTokens, centres, match_tokens, pack_grid


@pytest.fixture(params=CPU.module.simd_levels())
def simd(request):
    CPU.module.set_simd(request.param)
    yield
    CPU.module.set_simd(CPU.description)


def case(seed, grids, crowding):
    """Two views, whose tokens are noisy copies of some in the first picture."""
    random = np.random.default_rng(seed)
    signs = [random.choice([-1.0, 1.0], (rows * columns, 128)) for rows, columns in grids]
    points = np.concatenate([centres(3, 5), centres(2, 1)])
    vectors = signs[0][random.integers(min(len(signs[0]), 9), size=17)] + random.normal(0, 0.7, (17, 128))
    steps = np.concatenate([following(points[:15]), [[-1, 16], [-1, -1]]]).astype(np.int32)
    query = QueryTokens(vectors.astype(np.float32), points, steps, np.array([0, 15, 17]), crowding)
    positions = [pack_grid(rows, columns, (columns, rows)) for rows, columns in grids]
    signatures = np.packbits(np.concatenate(signs) > 0, axis=1, bitorder="little").view(np.uint64)
    return query, signs, positions, (np.cumsum([0, *map(len, signs)]), signatures, np.concatenate(positions))


@pytest.mark.parametrize("crowding", [0, 0.5])
@pytest.mark.parametrize("grids", [[(1, 1)], [(7, 9), (8, 8), (5, 13), (1, 2)], [(16, 22)] * 9])
def test_matches_are_the_nearest_tokens(simd, grids, crowding):
    query, signs, positions, stored = case(len(grids), grids, crowding)
    found = match_tokens(query, *stored)
    for picture, (rows, columns) in enumerate(grids):
        cosines = query.vectors @ signs[picture].T / np.abs(query.vectors).sum(axis=1, keepdims=True)
        nearest = np.array([positions[picture].tolist().index(one) for one in found.nearest[picture]])
        taken = cosines[np.arange(17), nearest]
        assert (taken > cosines.max(axis=1) - 0.08).all()
        crowds = np.concatenate([(some[:, None] == some).sum(axis=1) for some in (nearest[:15], nearest[15:])])
        weights = found.weights[picture]
        np.testing.assert_allclose(np.cbrt(weights * crowds**crowding), taken.clip(0), atol=0.06)
        shares = np.repeat([1 / 15, 1 / 2], [15, 2])
        np.testing.assert_allclose(found.regions[picture], (weights * shares) @ signs[picture][nearest], atol=1e-5)
        there, support = centres(rows, columns)[nearest], np.zeros(17)
        for token, other in zip(*np.nonzero(query.next >= 0), strict=True):
            after = query.next[token, other]
            error = there[after] - there[token] - query.points[after] + query.points[token]
            support[token] += np.sqrt(weights[token] * weights[after]) * np.exp(-(error @ error) / 2)
        np.testing.assert_allclose(found.support[picture], support, atol=0.08 * weights.max())


@pytest.mark.parametrize("starts", [[0, 0, 4], [0, 3], [1, 4], [0, 9, 4], []])
def test_stored_tokens_that_dont_fit_are_refused(starts):
    query, _, _, (_, signatures, positions) = case(0, [(2, 2)], 0)
    with pytest.raises(ValueError, match="don't fit"):
        match_tokens(query, np.array(starts, np.int64), signatures, positions)


@pytest.mark.parametrize("size", [(768, 576), (300, 1200)])
def test_a_grid_covers_its_picture(size):
    wanted = centres(6, 8) * np.divide(size, (8, 6)) * 1024 / max(size)
    np.testing.assert_allclose(points_of(pack_grid(6, 8, size)), wanted, atol=0.51)


@pytest.mark.parametrize("zoom", [0.6, 1, 2])
def test_the_box_follows_the_matches_that_agree(zoom):
    random, points = np.random.default_rng(0), centres(6, 8)
    there = (points * zoom + (10, 5)).astype(int)
    strays = random.random(48) < 0.3
    there[strays] = random.integers(32, size=(strays.sum(), 2))
    nearest = pack_grid(32, 32, (1, 1))[there[:, 1] * 32 + there[:, 0]]
    view = View(points, points, following(points), np.array([0, 0, 8, 6]), False)
    (box,), _ = locate(view, nearest[None], np.where(strays, 0.3, 1)[None])
    np.testing.assert_allclose(box * 32, [10, 5, 10 + 8 * zoom, 5 + 6 * zoom], atol=1)


@pytest.mark.parametrize(("rows", "columns", "wanted"), [(16, 24, 0.1), (4, 8, 0.1 * 32 / 300)])
def test_matches_are_aligned_where_they_keep_their_layout_and_a_small_view_counts_for_less(rows, columns, wanted):
    points = centres(rows, columns)
    x, y = (points + np.array([3, 2])).astype(int).T
    moved = pack_grid(32, 32, (1, 1))[y * 32 + x]
    view = View(points, points, following(points), np.array([0, 0, columns, rows]), True)
    nearest = np.stack([moved, np.random.default_rng(0).permutation(moved)])
    _, (kept, shuffled) = locate(view, nearest, np.full(nearest.shape, 0.1))
    assert kept == pytest.approx(wanted) and shuffled < wanted / 10


@pytest.mark.parametrize("overlay", [np.s_[:4, :6], np.s_[13:, :], np.s_[:, 20:], np.s_[6:10, 3:21]])
def test_matches_within_one_band_are_not_aligned(overlay):
    points, weights = centres(16, 24), np.full((16, 24), 1e-6)
    weights[overlay] = 1
    view = View(points, points, following(points), np.array([0, 0, 24, 16]), True)
    _, (aligned,) = locate(view, pack_grid(16, 24, (3, 2))[None], weights.reshape(1, -1))
    assert aligned < 1e-5
