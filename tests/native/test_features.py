import functools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import features_oracle as oracle
import numpy as np
import pytest

from insearch import DeviceError, InputError
from insearch.bench import extraction
from insearch.bench.extraction import WARPS, Warp, agreement
from insearch.bench.measure import Settings
from insearch.bench.pictures import drawn_picture
from insearch.native.device import CPU, Device
from insearch.native.features import Extractor, FeatureOptions, self_check

PLAIN = FeatureOptions(affine=False, upright=False, count=150, enlarge_below=0)
PICTURE = drawn_picture(0, (200, 150))
SCENE = drawn_picture(1, (320, 240))


def extract(picture, device=CPU, **options):
    return Extractor(replace(PLAIN, **options), device).extract([picture])[0]


def axes(features):
    return features.frames[:, 2:].reshape(-1, 2, 2)


def scales(features):
    return np.sqrt(np.linalg.det(axes(features)))


def blob(x, y, covariance, height=100, side=96):
    offsets = np.stack(np.meshgrid(np.arange(side) - x, np.arange(side) - y), -1)
    exponent = np.einsum("yxi,ij,yxj->yx", offsets, np.linalg.inv(covariance), offsets)
    return (128 + height * np.exp(-exponent / 2)).round().astype(np.uint8)


def same(a, b):
    return np.array_equal(a.frames, b.frames) and np.array_equal(a.descriptors, b.descriptors)


def test_features_keep_their_contract(device):
    features = extract(PICTURE, device, affine=True)
    assert (features.frames.shape, features.frames.dtype) == ((150, 6), np.float32)
    assert (features.descriptors.shape, features.descriptors.dtype) == ((150, 128), np.uint8)
    assert (np.linalg.det(axes(features)) > 0).all()
    assert (np.linalg.cond(axes(features)) <= 4.001).all()
    assert ((features.frames[:, :2] >= 0) & (features.frames[:, :2] <= [199, 149])).all()
    assert np.allclose(np.linalg.norm(features.descriptors, axis=1), 512, atol=3)
    assert np.array_equal(extract(PICTURE, device, affine=True, count=40).frames, features.frames[:40])
    assert np.array_equal(Extractor(PLAIN, device).describe(PICTURE, features.frames), features.descriptors)


@pytest.mark.parametrize("seed", range(6))
def test_a_blob_is_found_at_its_place_and_scale(device, seed):
    random = np.random.default_rng(seed)
    (x, y), sigma = random.uniform(40, 56, 2), 1.7 * 1.4**seed
    features = extract(blob(x, y, sigma**2 * np.eye(2), (-1) ** seed * 100), device, spread=0, count=1)
    assert np.hypot(*(features.frames[0, :2] - [x, y])) < 0.05 * sigma
    assert scales(features)[0] == pytest.approx(sigma, rel=0.07)


def test_enlarging_reaches_smaller_blobs(device):
    picture = blob(20.3, 19.6, 0.9 * np.eye(2), side=40)
    features = extract(picture, device, enlarge_below=picture.size + 1, count=1)
    assert np.allclose(features.frames[0, :2], [20.3, 19.6], atol=0.1)
    assert scales(features)[0] < 1.2
    assert (scales(extract(picture, device, enlarge_below=picture.size)) >= 1.2).all()


def test_the_threshold_is_a_contrast_in_grey_levels(device):
    picture = blob(48, 48, 16 * np.eye(2), height=20)
    assert len(extract(picture, device, threshold=18, upright=True)) == 1
    assert len(extract(picture, device, threshold=22, upright=True)) == 0


@pytest.mark.parametrize("detector", ["hessian", "mser"])
def test_the_affine_shape_follows_a_stretched_blob(device, detector):
    covariance = np.array([[30.0, 12], [12, 20]])
    picture = blob(48, 48, covariance) if detector == "hessian" else (blob(48, 48, covariance) > 165) * np.uint8(200)
    features = extract(picture, device, detector=detector, affine=True, upright=True, spread=0, count=1)
    (frame,) = axes(features)
    assert frame[0, 1] == 0
    # The Hessian's shape is measured after a round blur, which makes the blob rounder.
    seen = covariance + (0.8**2 * np.linalg.det(frame) if detector == "hessian" else 0) * np.eye(2)
    assert np.allclose(frame @ frame.T / np.linalg.det(frame), seen / np.sqrt(np.linalg.det(seen)), atol=0.06)
    assert np.linalg.det(frame) == pytest.approx(np.sqrt(np.linalg.det(covariance)), rel=0.1)


def test_harris_finds_the_corners_of_a_square(device):
    picture = np.zeros((80, 80), np.uint8)
    picture[20:60, 20:60] = 200
    picture[36:44, 36:44] = 0
    features = extract(picture, device, detector="harris", upright=True)
    assert len(features)
    # A straight edge has no corner, so every feature lies on a diagonal.
    assert np.allclose(*abs(features.frames[:, :2] - 39.5).T, atol=1)


@functools.cache
def textbook_peaks():
    return oracle.hessian_peaks(PICTURE, 1.2 * 2 ** (np.arange(11) / 3))


def test_the_detector_agrees_with_the_textbook(device):
    features = extract(PICTURE, device, upright=True, count=2000, threshold=20)
    ours, theirs = np.column_stack([features.frames[:, :2], scales(features)]), textbook_peaks()
    distance = np.linalg.norm(ours[:, None, :2] - theirs[:, :2], axis=2)
    alike = (distance < 0.5 + 0.4 * theirs[:, 2]) & (abs(np.log2(ours[:, 2:] / theirs[:, 2])) < 0.4)
    inside = ((theirs[:, :2] > 8) & (theirs[:, :2] < [191, 141])).all(1)
    assert alike[ours[:, 2] < 9].any(1).mean() > 0.8
    assert alike.any(0)[inside & (theirs[:, 3] > 30) & (theirs[:, 2] > 1.6)].mean() > 0.7


@functools.cache
def textbook_descriptors(descriptor, magnification):
    random = np.random.default_rng(1)
    shapes = [Warp(random.uniform(0, 360), random.uniform(1.5, 9), random.uniform(0.5, 1)) for _ in range(16)]
    frames = np.array([[*random.uniform(0, 150, 2), *shape.matrix(PICTURE)[:, :2].flat] for shape in shapes])
    return frames, np.array([oracle.root_sift(PICTURE, f, magnification, descriptor == "colour") for f in frames])


@pytest.mark.parametrize(("descriptor", "magnification"), [("sift", 3), ("sift", 1.5), ("colour", 3)])
def test_descriptors_of_any_ellipse_agree_with_the_textbook(device, descriptor, magnification):
    frames, expected = textbook_descriptors(descriptor, magnification)
    options = replace(PLAIN, descriptor=descriptor, magnification=magnification)
    cosines = (Extractor(options, device).describe(PICTURE, frames) / 512 * expected).sum(1)
    assert cosines.min() > 0.97
    assert cosines.mean() > 0.985


@pytest.mark.parametrize(("upright", "turn", "swap"), [(True, 1, 4), (False, -1, 120)])
def test_reversing_the_contrast_permutes_the_bins(device, upright, turn, swap):
    features, reversed_ = (extract(picture, device, upright=upright, count=30) for picture in (PICTURE, 255 - PICTURE))
    assert np.allclose(features.frames * [1, 1, turn, turn, turn, turn], reversed_.frames, atol=0.02)
    assert np.allclose(features.descriptors[:, np.arange(128) ^ swap].astype(int), reversed_.descriptors, atol=2)


def test_the_first_axis_points_up_the_gradient(device):
    y, x = np.mgrid[-48:48, -48:48]
    for angle in (0.3, 2.0, 4.4):
        slope = 6 * (x * np.cos(angle) + y * np.sin(angle))
        picture = (blob(48, 48, 4 * np.eye(2), 20) + slope).clip(0, 255).round().astype(np.uint8)
        features = extract(picture, device)
        frame = features.frames[np.hypot(*(features.frames[:, :2] - 48).T).argmin()]
        assert np.arctan2(frame[4], frame[2]) % (2 * np.pi) == pytest.approx(angle, abs=0.05)


def test_colour_tells_apart_what_grey_cannot(device):
    grey = PICTURE[..., 1]
    sift, colour = (extract(grey, device, descriptor=name, count=20) for name in ("sift", "colour"))
    assert np.array_equal(colour.descriptors, np.pad(sift.descriptors, [(0, 0), (0, 64)]))
    assert extract(PICTURE, device, descriptor="colour", count=20).descriptors[:, 128:].any(1).all()


@pytest.mark.parametrize(
    "options",
    [{}, {"affine": True, "descriptor": "colour"}, {"detector": "harris", "enlarge_below": 9999}, {"detector": "mser"}],
)
def test_every_device_gives_the_same_features(device, options):
    pictures = [PICTURE[:90, :131], PICTURE[40:, 100:, 0], PICTURE[:1, :1], PICTURE[::-1, :30]]
    options = replace(PLAIN, count=60, **options)
    found = Extractor(options, device).extract(pictures)
    CPU.module.set_simd(CPU.description)
    for picture, ours in zip(pictures, found, strict=True):
        (expected,) = Extractor(options, CPU).extract([picture])
        assert len(ours) == len(expected)
        alike = abs(ours.frames[:, None] - expected.frames).max(2, initial=0) < 0.02
        alike &= abs(ours.descriptors[:, None].astype(int) - expected.descriptors).max(2, initial=0) <= 3
        assert alike.any(1).sum() >= 0.96 * len(ours)


def test_threads_and_batches_change_nothing(device, use_threads):
    extractor = Extractor(replace(PLAIN, count=10, affine=True), device)
    pictures = [PICTURE[i : i + 30, i : i + 40] for i in range(70)] + [PICTURE]
    use_threads(1)
    expected = extractor.extract(pictures)
    use_threads(3)
    with ThreadPoolExecutor(3) as pool:
        together = pool.submit(extractor.extract, pictures[-4:])
        alone = [features for (features,) in pool.map(extractor.extract, [[picture] for picture in pictures[-4:]])]
    assert all(map(same, expected[-4:] * 3, [*alone, *together.result(), *extractor.extract(pictures)[-4:]]))


@pytest.mark.parametrize("warp", WARPS)
@pytest.mark.parametrize(
    ("options", "least"),
    [
        ({}, 0.35),
        ({"affine": True}, 0.35),
        ({"detector": "harris"}, 0.25),
        ({"detector": "mser", "affine": True}, 0.25),
    ],
)
def test_features_are_found_again_after_a_warp(warp, options, least):
    before, after = (extract(view, count=300, **options) for view in (SCENE, WARPS[warp].apply(SCENE)))
    repeatability, matching = agreement(before, after, WARPS[warp], SCENE)
    assert repeatability >= matching > least


def test_affine_shapes_survive_a_steeper_view():
    picture, warp = SCENE, Warp(squeeze=0.45)
    views = (picture, warp.apply(picture))
    circles, ellipses = (
        agreement(*(extract(view, count=300, affine=affine) for view in views), warp, picture)[1]
        for affine in (False, True)
    )
    assert ellipses > 1.3 * circles


def test_real_photos_match_at_least_as_well_as_with_opencv(shared_data):
    photos = extraction.frames_for(Settings(CPU, pictures=(shared_data / "oxford" / "media",)), len(WARPS))
    cases = list(zip(photos, WARPS.values(), strict=True))
    views = [warp.apply(photo) for photo, warp in cases]

    def score(method):
        return sum(agreement(method(p), method(v), warp, p)[1] for (p, warp), v in zip(cases, views, strict=True))

    assert score(functools.partial(extract, count=1500)) > score(extraction.opencv_sift)


def test_the_benchmark_puts_us_first_beside_each_peer(monkeypatch):
    monkeypatch.setattr(extraction, "frames_for", lambda settings, count: [PICTURE[:60, :80]] * count)
    rows = list(extraction.run(Settings(CPU, quick=True)))
    assert [row.method for row in rows] == ["insearch, cpu", "cv2.SIFT"] * 2 + ["insearch, cpu", "pyhesaff"]
    assert all(row.seconds or "isn't installed" in row.note for row in rows)


def test_spread_gives_a_dim_half_its_share():
    picture = PICTURE.copy()
    picture[:, 100:] //= 4
    bunched, spread = ((extract(picture, spread=power).frames[:, 0] > 105).mean() for power in (0, 1))
    assert bunched < 0.05
    assert spread > 0.25


def test_a_dim_picture_fills_its_count():
    assert len(extract(PICTURE // 8)) == PLAIN.count


@pytest.mark.parametrize("detector", ["hessian", "harris", "mser"])
def test_flat_tiny_and_narrow_pictures(device, detector):
    extractor = Extractor(FeatureOptions(detector, True, descriptor="colour", count=5), device)
    random = np.random.default_rng(0)
    shapes = [(1, 1), (1, 2, 3), (2, 1), (2, 2), (3, 3), (4, 7, 3), (5, 5), (1, 700), (400, 1, 3), (6, 500), (300, 5)]
    noisy = [random.integers(0, 256, shape, np.uint8) for shape in shapes]
    for picture, features in zip(noisy, extractor.extract(noisy), strict=True):
        assert np.isfinite(features.frames).all()
        assert (features.frames[:, :2] <= picture.shape[1::-1]).all()
    for features in extractor.extract([np.full((40, 50, 3), value, np.uint8) for value in (0, 77, 255)]):
        assert (features.frames.shape, features.descriptors.shape) == ((0, 6), (0, 192))
    assert extractor.extract([]) == []


def test_wild_frames_read_nothing_outside_the_picture(device):
    frames = [[-500, 9e8, 1, 0, 0, 1], [5, 5, 0, 0, 0, 0], [5, 5, 3e38, -3e38, 3e38, 3e38], [9, 9, 900, 0, 0, -900]]
    for picture in (PICTURE[:40, :40], PICTURE[:1, :1]):
        descriptors = Extractor(PLAIN, device).describe(picture, frames)
        assert descriptors.shape == (4, 128)
        assert not descriptors[:2].any()
    assert Extractor(PLAIN, device).describe(PICTURE[:9], np.empty((0, 6))).shape == (0, 128)


@pytest.mark.parametrize(
    ("picture", "message"),
    [
        (PICTURE.astype(float), "not float64"),
        (np.zeros((4, 4, 4), np.uint8), r"\(4, 4, 4\)"),
        (np.zeros((0, 4), np.uint8), r"\(0, 4\)"),
        (np.zeros(4, np.uint8), r"\(4,\)"),
        ([[1, 2], [3]], "array of numbers"),
        (np.broadcast_to(np.uint8(0), (20_000, 20_000)), "20000x20000; reduce"),
        (np.broadcast_to(np.uint8(0), (1, 2_000_000)), "2000000x1; reduce"),
    ],
)
def test_a_bad_picture_is_named(picture, message):
    with pytest.raises(InputError, match=rf"pictures\[1\].*{message}"):
        Extractor(device=CPU).extract([PICTURE, picture])


def test_a_picture_is_not_taken_for_a_list_of_its_rows():
    with pytest.raises(InputError, match=r"\[picture\]"):
        Extractor(device=CPU).extract(PICTURE)


@pytest.mark.parametrize("frames", [np.zeros((2, 5)), [[0, 0, np.nan, 0, 0, 1]], [[1e300] * 6], "frames"])
def test_bad_frames_are_refused(frames):
    with pytest.raises(InputError, match="frames"):
        Extractor(device=CPU).describe(PICTURE, frames)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("detector", "dog"),
        ("descriptor", "surf"),
        ("affine", "no"),
        ("count", 0),
        ("threshold", float("nan")),
        ("magnification", 0),
        ("spread", "1"),
        ("enlarge_below", -1),
    ],
)
def test_a_bad_option_is_named(name, value):
    with pytest.raises(InputError, match=f"{name} must.*{value}"):
        FeatureOptions(**{name: value})


def test_the_self_check_passes_a_sound_device_only(device):
    self_check(device)

    def spoiled(*arguments):
        return [(frames, descriptors[::-1]) for frames, descriptors in device.module.extract_features(*arguments)]

    module = SimpleNamespace(FeatureOptions=device.module.FeatureOptions, extract_features=spoiled)
    with pytest.raises(DeviceError, match="other features"):
        self_check(Device("cuda", "a faulty GPU", module))


def test_opencv_is_not_imported():
    code = "import sys, insearch.native.features as f; f.self_check(f.CPU); assert 'cv2' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
