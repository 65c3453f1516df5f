import numpy as np
import pytest

from insearch.native.geometry import pack_positions, points_of, project, verify
from insearch.native.signed import Matches

CORNERS = np.array([[200.0, 200], [800, 200], [800, 800], [200, 800]])


def random_frames(random, count):
    scale, angle = random.uniform(3, 12, count), random.uniform(0, 2 * np.pi, count)
    cos, sin = scale * np.cos(angle), scale * np.sin(angle)
    return np.column_stack([random.uniform(200, 800, (count, 2)), cos, -sin, sin, cos])


def random_view(random):
    angle, scale = random.uniform(0, 2 * np.pi), random.uniform(0.3, 0.8)
    turn = scale * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    middle = np.eye(3)
    middle[:2, :2] = turn @ np.diag([1, random.uniform(0.7, 1)])
    middle[2, :2] = random.uniform(-3e-4, 3e-4, 2)
    shift = np.array([[1, 0, 500], [0, 1, 500], [0, 0, 1]])
    return shift @ middle @ np.linalg.inv(shift)


def apply(homography, points):
    mapped = np.column_stack([points, np.ones(len(points))]) @ homography.T
    return mapped[:, :2] / mapped[:, 2:]


def warped(homography, frames):
    centre = apply(homography, frames[:, :2])
    first, second = (apply(homography, frames[:, :2] + frames[:, axis]) - centre for axis in ([2, 4], [3, 5]))
    return np.column_stack([centre, first[:, 0], second[:, 0], first[:, 1], second[:, 1]])


def verdict(query, stored):
    count = len(query)
    matches = Matches(np.array([0, count]), np.arange(count), pack_positions(stored, 1024), np.ones(count, np.float32))
    return verify(pack_positions(query, 1024), matches, 15)[0]


@pytest.mark.parametrize("seed", range(12))
def test_a_planted_homography_is_found_among_outliers(seed):
    random = np.random.default_rng(seed)
    view, query = random_view(random), random_frames(random, 300)
    stored = np.where(random.permutation(300)[:, None] < 60, warped(view, query), random_frames(random, 300))
    found = verdict(query, stored)
    assert 45 <= found["inliers"] <= 63
    assert np.abs(project(found["homography"], CORNERS) - apply(view, CORNERS)).max() < 8


@pytest.mark.parametrize("seed", range(6))
def test_chance_pairs_and_mirror_images_have_few_inliers(seed):
    random = np.random.default_rng(seed)
    query = random_frames(random, 2000)
    assert verdict(query, random_frames(random, 2000))["inliers"] <= 7
    assert verdict(query[:100], query[:100] * [-1, 1, 1, 1, 1, 1] + [1000, 0, 0, 0, 0, 0])["inliers"] <= 12


@pytest.mark.parametrize("seed", range(4))
def test_strays_keep_the_scale_and_turn_of_the_map_but_not_its_places(seed):
    random = np.random.default_rng(seed)
    view, query = random_view(random), random_frames(random, 60)
    query[:, :2] = np.mgrid[250:750:50, 250:550:50].reshape(2, -1).T
    angles, moved = random.uniform(0, 2 * np.pi, 20), query.copy()
    moved[::3, :2] += 110 * np.column_stack([np.cos(angles), np.sin(angles)])
    turned = moved.copy()
    turned[::3, 2:] *= -1
    jumbled, hidden = (verdict(query, warped(view, frames)) for frames in (moved, turned))
    assert jumbled["patches"] == hidden["patches"] == 40
    assert 0.3 < jumbled["strays"] <= 0.5 and hidden["strays"] == 0  # some land on a spot that is taken


def test_inliers_within_the_tolerance_of_each_other_are_one_patch():
    frames = random_frames(np.random.default_rng(0), 12)
    corners = np.array([[0, 0], [9, 0], [0, 9], [9, 9]])
    frames[:, :2] = (CORNERS[:3, None] + corners).reshape(-1, 2)
    found = verdict(frames, frames)
    assert (found["inliers"], found["patches"]) == (12, 3)


def test_one_spot_counts_once_and_no_pairs_give_nothing():
    frames = np.repeat(random_frames(np.random.default_rng(0), 1), 50, axis=0)
    assert verdict(frames, frames)["inliers"] == 1
    assert verdict(frames[:0], frames[:0])["inliers"] == 0


def test_positions_keep_their_place_within_half_a_unit():
    frames = random_frames(np.random.default_rng(0), 100)
    assert np.abs(points_of(pack_positions(frames, 2048)) - (frames[:, :2] + 0.5) / 2).max() <= 0.5
