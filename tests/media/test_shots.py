import itertools

import cv2
import numpy as np
import pytest
from footage import HEIGHT, WIDTH, Reading, error, scene, stills, write

from insearch.bench.measure import Settings
from insearch.bench.shots import f1, run
from insearch.errors import InputError
from insearch.media.options import MediaOptions
from insearch.media.shots.frame import kernels
from insearch.media.stream import detect_shots
from insearch.native.device import CPU

BLACK = np.zeros((HEIGHT, WIDTH, 3), np.uint8)


def pan(seed, length, speed):
    wide = scene(seed, WIDTH + int(length * speed) + 1)
    return [wide[:, int(k * speed) :][:, :WIDTH] for k in range(length)]


def dissolve(old, new, length):
    shares = np.linspace(0, 1, length + 2)[1:-1]
    mixed = [cv2.addWeighted(a, 1 - w, b, w, 0) for a, b, w in zip(old[-length:], new, shares, strict=False)]
    return old[:-length] + mixed + new[length:]


def warped(seed, moves):
    """A view of a scene for each (x, y, degrees, scale)."""
    large, frames = scene(seed, 2 * WIDTH, 2 * HEIGHT), []
    for x, y, degrees, scale in moves:
        matrix = cv2.getRotationMatrix2D((WIDTH, HEIGHT), degrees, scale)
        matrix[:, 2] += x - WIDTH / 2, y - HEIGHT / 2
        frames.append(cv2.warpAffine(large, matrix, (WIDTH, HEIGHT)))
    return frames


@pytest.mark.parametrize("seed", range(4))
def test_cuts_between_shots_of_any_length_and_motion(seed):
    random = np.random.default_rng(seed)
    lengths = random.integers(3, 40, 8).tolist()
    reading = Reading([f for k, n in enumerate(lengths) for f in pan(10 * seed + k, n, random.choice([0, 1, 5]))])
    edges = [0, *itertools.accumulate(lengths)]
    assert reading.ranges == [(a, b - 1) for a, b in itertools.pairwise(edges)]
    assert {key.shot for key in reading.keyframes} == set(range(8))


@pytest.mark.parametrize("speed", [0, 0.5])
@pytest.mark.parametrize("length", [4, 12, 30, 60])
def test_a_dissolve_lies_between_its_shots(length, speed):
    frames = dissolve(pan(0, 40 + length, speed), pan(1, 40 + length, speed), length)
    reading = Reading(frames)
    faint = 2 + length / 6  # frames at either end that may go to the shots
    assert np.abs(np.subtract(reading.ranges, [(0, 39), (40 + length, 79 + length)])).max() <= faint


@pytest.mark.parametrize(("level", "pause"), [(0, 0), (0, 30), (255, 3)])
def test_a_fade_through_a_blank_is_one_boundary(level, pause):
    frames = dissolve(dissolve(stills(50), [BLACK + level] * (24 + pause), 12), stills(50, seed=1), 12)
    reading = Reading(frames)
    assert np.abs(np.subtract(reading.ranges, [(0, 37), (62 + pause, 99 + pause)])).max() <= 2


def morph(length):
    """One picture that turns into another from the first frame to the last."""
    return dissolve(stills(length, seed=5), stills(length, seed=6), length)


@pytest.mark.parametrize(("before", "length", "after"), [(0, 75, 30), (30, 75, 0), (30, 75, 30), (0, 75, 0)])
def test_a_change_that_joins_no_two_shots_is_a_shot(tmp_path, before, length, after):
    frames = stills(before) + morph(length) + stills(after, seed=1)
    reading = Reading(path := write(tmp_path / "a.mp4", frames))
    assert [number for first, last in reading.ranges for number in range(first, last + 1)] == list(range(len(frames)))
    assert any(before <= key.frame < before + length / 2 for key in reading.keyframes)
    assert detect_shots(path, MediaOptions()) == reading.shots


def test_a_video_that_is_one_brief_fade_has_a_keyframe():
    assert Reading(dissolve(stills(15), [BLACK] * 20, 15)).keyframes


def test_slides_that_dissolve_without_a_pause_get_keyframes():
    frames = stills(70)
    for seed, length in ((1, 80), (2, 80), (3, 70)):
        frames = dissolve(frames, stills(length, seed=seed), 40)
    pictures = [key.picture.pixels for key in Reading(frames).keyframes]
    for seed in range(4):
        assert min(error(picture, scene(seed)) for picture in pictures) < error(scene(0), scene(1)) / 3


@pytest.mark.parametrize("way", [1, -1])
def test_a_fade_at_an_end_of_the_video_is_no_shot(way):
    assert len(Reading(dissolve([BLACK] * 40, stills(90), 40)[::way]).shots) == 1


def test_gradual_transitions_can_be_ignored():
    assert len(Reading(dissolve(stills(50), stills(50, seed=1), 20), gradual=False).shots) == 1


def test_a_wipe():
    old, new = scene(0), scene(1)
    frames = [np.hstack([new[:, :x], old[:, x:]]) for x in np.clip(np.arange(-30, 50) * 8, 0, WIDTH)]
    assert np.abs(np.subtract(Reading(frames).ranges, [(0, 30), (50, 79)])).max() <= 2


def flashes():
    return [cv2.add(f, (200,) * 3) if k in (10, 25, 26, 27, 40, 42) else f for k, f in enumerate(pan(0, 60, 1))]


def passer_by():
    frames, person = [], scene(1, 70) // 2
    for x in range(-150, 300, 9):
        frames.append(scene(0))
        frames[-1][:, max(x, 0) : max(x + 70, 0)] = person[:, max(-x, 0) : max(WIDTH - x, 0)]
    return frames


def caption():
    frames = [frame.copy() for frame in stills(60)]
    for frame in frames[30:]:
        frame[-14:] = 255
    return frames


ONE_SHOT = {
    "flashes": flashes,
    "passer-by": passer_by,
    "caption": caption,
    "slow pan": lambda: pan(0, 200, 0.7),
    "whip pan": lambda: pan(0, 40, 30),
    "repeated frames": lambda: [frame for frame in pan(0, 25, 12) for _ in range(3)],
    "zoom": lambda: warped(0, [(0, 0, 0, 0.6 * 1.015**k) for k in range(100)]),
    "shake": lambda: warped(0, np.random.default_rng(0).normal((0, 0, 0, 1), (6, 6, 1.5, 0.01), (80, 4))),
    "lights": lambda: stills(30) + [(frame * 0.6).astype(np.uint8) for frame in stills(30)],
    "dropout": lambda: [*stills(30), BLACK, BLACK, *stills(30)],
    "one frame": lambda: stills(1),
}


@pytest.mark.parametrize("name", ONE_SHOT)
def test_what_is_no_boundary(name):
    frames = ONE_SHOT[name]()
    assert Reading(frames).ranges == [(0, len(frames) - 1)]


def test_a_cut_between_black_bars():
    frames = [np.pad(frame[:, 55:105], ((0, 0), (55, 55), (0, 0))) for frame in stills(20, 20)]
    assert Reading(frames).ranges == [(0, 19), (20, 39)]


def test_a_long_take_is_one_shot_to_detect_shots(tmp_path):
    path, options = write(tmp_path / "a.mp4", pan(0, 100, 4)), {"long_take": 2}
    assert len(detect_shots(path, MediaOptions(**options))) == 1 < len(Reading(path, **options).shots)


def test_f1():
    assert f1([(8, 8), (25, 25), (28, 28), (53, 53)], [(10, 10), (20, 30), (50, 50)]) == 4 / 7


def test_the_benchmark_finds_the_boundaries_that_it_drew():
    assert next(run(Settings(CPU, quick=True))).quality == "F1 1.000"


def test_labelled_clip(shared_data):
    truth = np.loadtxt(shared_data / "cuts/news.txt", int).tolist()
    shots = detect_shots(shared_data / "cuts/news.mp4", MediaOptions())
    assert f1([(a.last_frame + 1, b.first_frame) for a, b in itertools.pairwise(shots)], truth) >= 0.9


@pytest.fixture(params=CPU.module.simd_levels())
def simd(request):
    CPU.module.set_simd(request.param)
    yield
    CPU.module.set_simd(CPU.description)


@pytest.mark.parametrize("bits", [8, 10, 12])
@pytest.mark.parametrize("shape", [(1, 1), (30, 50), (144, 191), (192, 1024), (96, 2500)])
def test_shrink_takes_the_mean_of_each_cell(simd, shape, bits):
    plane = np.random.default_rng(0).integers(0, 2**bits, shape, np.uint8 if bits == 8 else np.uint16)[::-1]
    rows, columns = (np.arange(cells + 1) * length // cells for cells, length in zip((48, 64), shape, strict=True))
    means = [
        [plane[top : max(bottom, top + 1), a : max(b, a + 1)].mean() for a, b in itertools.pairwise(columns)]
        for top, bottom in itertools.pairwise(rows)
    ]
    assert np.abs(kernels.shrink([plane], bits, 64, 48)[0] - np.divide(means, 2 ** (bits - 8))).max() <= 0.76


def test_change_and_misfit(simd):
    a, b = (scene(seed, 64, 48).transpose(2, 0, 1).copy() for seed in (0, 1))
    mixed = a // 2 + b // 2
    assert kernels.change(a, a, 3, 0) == 0 and kernels.change(a, b, 3, 0) > 0.8
    assert kernels.change(a, np.roll(a, 2, axis=2), 3, 0) < 0.15
    assert kernels.misfit(a, mixed, b, 3) < 0.05 and kernels.misfit(a, mixed[:, ::-1], b, 3) > 0.7
    assert kernels.difference(a, b) == pytest.approx(np.abs(a[0].astype(int) - b[0]).mean())
    with pytest.raises(InputError):
        kernels.change(a, b[:2], 3, 0)
