import gc

import cv2
import numpy as np
import pytest
from footage import HEIGHT, WIDTH, Reading, scene, stills, write
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist, squareform

from insearch.media.options import MediaOptions
from insearch.media.picture import as_picture
from insearch.media.shots.boundaries import keep_long_effects, takes
from insearch.media.shots.frame import Frame, PicturePixels, thumbnail
from insearch.media.shots.keyframes import single_link
from insearch.media.stream import read_frames

RATE = 10
SIDE = 20  # a fiftieth of the frame


def fixed_camera(seconds, visits=(), speed=0, shake=0):
    """Noise, flicker and drifting light, and for one second from each of `visits`, a small thing."""
    random = np.random.default_rng(0)
    room, thing = scene(0, WIDTH + 8, HEIGHT + 8), scene(1, SIDE, SIDE)
    noise = random.normal(0, 4, (7, HEIGHT, WIDTH, 3)).astype(np.int16)
    for number in range(seconds * RATE):
        time, frame = number / RATE, room.copy()
        for start in visits:
            if start <= time < start + 1:
                left = 10 + int(speed * (time - start))
                frame[50 : 50 + SIDE, left : left + SIDE] = thing
        x, y = 4 + random.integers(-shake, shake + 1, 2)
        light = 1 + 0.2 * np.sin(time / 5) + random.normal(0, 0.01)
        lit = cv2.convertScaleAbs(frame[y : y + HEIGHT, x : x + WIDTH], alpha=light)
        yield cv2.add(lit, noise[random.integers(7)], dtype=cv2.CV_8U)


def test_nothing_happening_is_one_keyframe():
    reading = Reading(fixed_camera(60), rate=RATE)
    assert len(reading.shots) == len(reading.keyframes) == 1


@pytest.mark.parametrize("motion", [{}, {"speed": 120}, {"shake": 2}])
def test_each_visit_to_a_long_take_is_a_shot(motion):
    visits = [0.0, 4.3, 19.6, 33.1, 39.0]
    reading = Reading(fixed_camera(40, visits, **motion), rate=RATE)
    for start in visits:
        key = next(key for key in reading.keyframes if start <= key.time < start + 1)
        assert reading.shots[key.shot].start > start - 0.5 and reading.shots[key.shot].end < start + 1.5
    assert len(reading.keyframes) <= 3 * len(visits)
    assert [last + 1 for _, last in reading.ranges] == [first for first, _ in reading.ranges[1:]] + [400]


def test_a_short_take_stays_whole_and_shows_each_thing_once():
    reading = Reading(fixed_camera(12, [3, 8]), rate=RATE)
    assert len(reading.shots) == 1
    assert sorted(int(key.time) in (3, 8) for key in reading.keyframes) == [False, True]


@pytest.mark.parametrize("speed", [1, 4, 10])
def test_a_moving_camera_misses_nothing_that_stays_a_second(speed):
    wall = scene(0, 2000)
    lefts = np.cumsum(speed * (0.5 + np.sin(np.arange(200) / 12))).astype(int)
    keys = [key.frame for key in Reading([wall[:, x : x + WIDTH] for x in lefts], rate=RATE).keyframes]
    things = np.arange(0, 2000, 5)
    shown = np.minimum(things + 40 - lefts[:, None], lefts[:, None] + WIDTH - things).clip(0, 40) / 40
    stays = np.lib.stride_tricks.sliding_window_view(shown == 1, RATE, 0).all(2).any(0)
    assert shown[keys].max(0)[stays].min() >= 0.6
    assert len(keys) <= 3 + np.abs(np.diff(lefts)).sum() / (0.1 * WIDTH)


def test_an_edited_shot_with_changing_captions_has_at_most_three():
    talk = [frame.copy() for frame in stills(150)]
    for number, frame in enumerate(talk):
        frame[-12:, 20:-20] = scene(10 + number // 15, WIDTH - 40, 12)
    shots = [key.shot for key in Reading(talk + stills(20, seed=1), rate=RATE).keyframes]
    assert 1 <= shots.count(0) <= 3 and shots.count(1) == 1


def test_a_codecs_noise_is_no_news(tmp_path):
    path = write(tmp_path / "a.mp4", fixed_camera(20), rate=RATE, crf="30", g="30")
    assert len(Reading(path, long_take=1).keyframes) <= 2


def noisy_camera(random, rate, sigma, walks):
    """8 s of a room, dim or not, with fine or coarse noise in grey or colour. Someone `walks` by from 4 s to 6 s."""
    room, walker = scene(random.integers(100), 320, 240), scene(100, 40, 100) // 3
    light, grain, colours = random.choice([0.5, 1]), random.choice([1, 2]), random.choice([1, 3])
    noise = random.normal(0, sigma / grain, (720 // grain, 960 // grain, colours)).astype(np.float32)
    noise = cv2.resize(noise, (960, 720), interpolation=cv2.INTER_CUBIC).reshape(720, 960, colours)
    for number in range(8 * rate):
        frame, (y, x) = room.copy(), random.integers(480, size=2)
        if walks and 4 <= number / rate < 6:
            left = int(140 * (number / rate - 4))
            frame[120:220, left : left + 40] = walker
        yield (frame * np.float32(light) + noise[y : y + 240, x : x + 320]).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("seed", range(12))
def test_sensor_noise_is_one_shot_and_someone_who_walks_by_is_another(tmp_path, seed):
    random = np.random.default_rng(seed)
    rate, sigma, walks = (1, 2, 5, 12)[seed % 4], (12, 25, 50)[seed % 3], seed % 5 < 2
    coding = {"crf": str(random.integers(20, 36)), "g": str(2 * rate), "preset": "superfast", "threads": "1"}
    path = write(tmp_path / "a.mp4", noisy_camera(random, rate, sigma, walks), rate=rate, **coding)
    reading = Reading(path, long_take=1)
    passing = [key for key in reading.keyframes if walks and 4 <= key.time < 6]
    assert len(reading.keyframes) - len(passing) == 1 + walks and bool(passing) == walks
    assert len(reading.shots) == len(reading.keyframes)
    assert all(reading.shots[key.shot].start > 3.5 and reading.shots[key.shot].end < 6.5 for key in passing)


def test_a_cut_between_two_noisy_cameras_is_found():
    frames = [frame for seed in (0, 1) for frame in noisy_camera(np.random.default_rng(seed), 2, 40, walks=False)]
    assert Reading(frames, rate=2).ranges == [(0, 15), (16, 31)]


def test_noise_that_is_held_over_repeated_frames_is_one_shot():
    frames = noisy_camera(np.random.default_rng(0), 1, 40, walks=False)
    reading = Reading([frame for frame in frames for _ in range(10)], rate=10, long_take=1)
    assert len(reading.shots) == len(reading.keyframes) == 1


@pytest.mark.parametrize(("height", "width", "size", "shots"), [(480, 640, 0.35, 1), (720, 1280, 0.45, 3)])
def test_each_page_of_small_print_on_a_screen_is_a_keyframe(height, width, size, shots):
    random = np.random.default_rng(0)
    pages = np.full((3, height, width, 3), 255, np.uint8)
    for page in pages:
        for y in range(20, height, 16):
            cv2.putText(page, "".join(random.choice(list("abcdefghijklmnop   "), 210)), (10, y), 0, size, (0, 0, 0))
    reading = Reading([page for page in pages for _ in range(10)], rate=5)
    assert [key.frame // 10 for key in reading.keyframes] == [0, 1, 2] and len(reading.shots) >= shots


def test_the_sharp_frames_are_preferred():
    blurred = cv2.GaussianBlur(scene(0), (0, 0), 0.8)
    for sharp in ([8], range(40, 60)):
        [key] = Reading([scene(0) if number in sharp else blurred for number in range(80)]).keyframes
        assert key.frame in sharp


def test_blank_frames_are_never_keyframes():
    dark = np.random.default_rng(0).integers(0, 5, (HEIGHT, WIDTH, 3), np.uint8)
    title = cv2.putText(dark.copy(), "end", (70, 60), 0, 0.3, (255, 255, 255))
    assert not Reading([dark] * 30).keyframes and not Reading([dark + 250] * 30).keyframes
    assert [key.shot for key in Reading(stills(30) + [dark] * 30 + stills(30, seed=1)).keyframes] == [0, 2]
    assert len(Reading([title] * 30).keyframes) == 1


@pytest.mark.parametrize(
    ("length", "mixed", "shots"),
    [(30, False, [10, 30, 10]), (9, False, [10, 10]), (30, True, [10, 10]), (80, True, [10, 80, 10])],
)
def test_a_long_pan_taken_for_a_transition_is_kept_as_a_shot(length, mixed, shots):
    wall, frames = scene(0, 2 * WIDTH), []
    for number in range(20 + length):
        share = np.clip((number - 10) / length, 0, 1)
        pixels = wall[:, int(share * WIDTH) :][:, :WIDTH]
        if mixed:
            pixels = cv2.addWeighted(wall[:, :WIDTH], 1 - share, wall[:, WIDTH:], share, 0)
        small = thumbnail(PicturePixels(as_picture(pixels)))
        frames.append(
            Frame(number, number / RATE, (number + 1) / RATE, small, None, gradual=10 <= number < 10 + length)
        )
    assert [len(list(take)) for take in takes(keep_long_effects(frames, 1.0))] == shots


def test_memory_doesnt_grow_with_length():
    alive = []

    def frames():
        for number, frame in enumerate(fixed_camera(80, range(2, 80, 3))):
            if number in (400, 790):
                kinds = [type(thing) for thing in gc.get_objects()]
                alive.append((kinds.count(Frame), kinds.count(PicturePixels)))
            yield number / RATE, frame

    gc.collect()
    for _ in read_frames(frames(), MediaOptions()):
        pass
    assert (np.array(alive) < (90, 40)).all()


@pytest.mark.parametrize("seed", range(10))
def test_single_link_agrees_with_scipy(seed):
    distances = pdist(np.random.default_rng(seed).random((12, 2)))
    tree = linkage(distances, "single")
    wanted = min(fcluster(tree, 0.35, "distance"), fcluster(tree, 3, "maxclust"), key=max)
    found = single_link(squareform(distances), 0.35, 3)
    assert np.array_equal(found[:, None] == found, wanted[:, None] == wanted)
