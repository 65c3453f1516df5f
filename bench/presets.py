"""The papers' bags of words beside a script of OpenCV, pyhesaff and FLANN: python bench/presets.py PHOTOS

Both read the same photos at the same size, keep as many features, train as many words in as many iterations, and write
postings. The script uses the 2013 paper's 4 trees and 128 checks, and makes no thumbnails. Times are CPU seconds on one
thread. It needs `pip install --no-deps pyhesaff ubelt`.
"""

import argparse
import collections
import math
import shutil
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import pyhesaff
import scipy.sparse

from insearch import Index
from insearch.cli.console import show_table
from insearch.config import Configuration
from insearch.media.picture import fit
from insearch.native.device import set_threads
from insearch.papers.bag_store import Quantiser
from insearch.papers.local import LocalOptions
from insearch.retrieval.postings.store import VocabularyOptions

OPPONENTS = np.array([[0, -1 / 2, 1 / 2, 128], [-1 / 2, 1 / 4, 1 / 4, 128]])
"""From blue, green and red."""
KD_TREES = {"algorithm": 1, "trees": 4}
CHECKS = {"checks": 128}


class Script:
    def __init__(self, options: LocalOptions, photos: list[Path]) -> None:
        """pyhesaff has a threshold and no count, so each photo's is found here, before the timing."""
        self._options, self._thresholds = options, dict.fromkeys(photos, 16 / 3)
        for photo in photos:
            grey = cv2.cvtColor(self._read(photo), cv2.COLOR_BGR2GRAY)
            for _ in range(2):
                found = pyhesaff.detect_num_feats_in_image(grey, threshold=self._thresholds[photo])
                self._thresholds[photo] *= (max(found, options.count / 4) / options.count) ** 0.7

    def index(self, folder: Path) -> tuple[int, float]:
        """Returns the number of features, and the seconds that reading and extraction took."""
        began, described = time.process_time(), collections.defaultdict(list)
        for photo in self._thresholds:
            for pair, descriptors in self._extract(photo).items():
                described[pair].append(descriptors)
        extraction = time.process_time() - began
        for pair, parts in described.items():
            words = _words(np.concatenate(parts))
            documents = np.arange(len(parts)).repeat(list(map(len, parts)))
            postings = scipy.sparse.csc_array((np.ones(len(words), np.float32), (documents, words)))
            scipy.sparse.save_npz(folder / pair, postings, compressed=False)
        return sum(len(one) for parts in described.values() for one in parts), extraction

    def _read(self, photo: Path) -> np.ndarray:
        picture = cv2.imread(photo)
        return cv2.resize(picture, fit(picture.shape[1::-1], self._options.max_side), interpolation=cv2.INTER_AREA)

    def _extract(self, photo: Path) -> dict[str, np.ndarray]:
        """SIFT's pyramid of each channel is built once for all detectors."""
        picture = self._read(photo)
        grey, points, luma = cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY), {}, {}
        for detector in dict.fromkeys(name.partition("-")[0] for name in self._options.names):
            if detector == "hessian":
                frames, luma[detector] = pyhesaff.detect_feats_in_image(grey, threshold=self._thresholds[photo])
                found = [(x, y, 2 * math.sqrt(a * d) / 27**0.5) for x, y, a, _, d, _ in frames.tolist()]
            else:
                found = _detect(detector, grey, self._options.count)
            points[detector] = [_keypoint(*one) for one in found]
        luma |= _sift(grey, {detector: its for detector, its in points.items() if detector not in luma})
        opponents = [_sift(plane, points) for plane in cv2.split(cv2.transform(picture, OPPONENTS))]
        described = {}
        for name in self._options.names:
            detector, descriptor = name.split("-")
            pooled = [one[detector].reshape(-1, 2, 2, 2, 2, 8).mean((2, 4)).reshape(-1, 32) for one in opponents]
            bins = np.hstack([luma[detector], *(pooled if descriptor == "colour" else [])], dtype=np.float32)
            described[name] = np.sqrt(bins / bins.sum(1, keepdims=True).clip(1))
        return described


def _detect(detector: str, grey: np.ndarray, count: int) -> list[tuple[float, float, float]]:
    if detector == "harris":
        found = cv2.xfeatures2d.HarrisLaplaceFeatureDetector.create(maxCorners=count).detect(grey)
    else:
        found = cv2.MSER.create(3, 24, grey.size // 20, 0.5, 0).detect(grey)
    return [(*one.pt, one.size / 3) for one in found[:: max(len(found) // count, 1)][:count]]


def _keypoint(x: float, y: float, size: float) -> cv2.KeyPoint:
    """Upright, in the octave and layer that suit its size. OpenCV would otherwise describe it at full resolution."""
    octave, layer = divmod(min(max(round(3 * math.log2(max(size, 1) / 3.2)), 0), 14), 3)
    return cv2.KeyPoint(x, y, size, 0, 0, octave | layer << 8)


def _sift(plane: np.ndarray, points: dict[str, list[cv2.KeyPoint]]) -> dict[str, np.ndarray]:
    together = [one for its in points.values() for one in its]
    descriptors = cv2.SIFT.create().compute(plane, together)[1] if together else np.empty((0, 128), np.float32)
    return dict(
        zip(points, np.split(descriptors, np.cumsum([len(its) for its in points.values()], dtype=int)), strict=False)
    )


def _words(descriptors: np.ndarray) -> np.ndarray:
    """Approximate k-means, and each descriptor's word."""

    def assign() -> np.ndarray:
        return cv2.flann.Index(centroids, KD_TREES).knnSearch(descriptors, 1, params=CHECKS)[0][:, 0]

    count = len(descriptors)
    centroids = descriptors[np.random.default_rng(0).choice(count, count // Quantiser.sizing.young, replace=False)]
    for _ in range(VocabularyOptions.iterations):
        members = scipy.sparse.csr_array(
            (np.ones(count, np.float32), (assign(), range(count))), (len(centroids), count)
        )
        sizes = members.sum(axis=1)[:, None]
        centroids = np.where(sizes > 0, members @ descriptors / sizes.clip(1), centroids)
    return assign()


def compare(preset: str, media: Path, folder: Path) -> list[object]:
    photos = sorted(media.iterdir())
    script = Script(Configuration.new(preset, ["words"], {}).sections()["words"].features, photos)
    began = time.process_time()
    index = Index.open(folder / preset, create=True, device="cpu", preset=preset, channels=["words"])
    index.add(media)
    between = time.process_time()
    features, extraction = script.index(folder)
    ours, theirs = between - began, time.process_time() - between
    counts = index.info()["channels"]["words"]["features"] // len(photos), features // len(photos)
    return [
        preset,
        f"{ours:.1f} s",
        counts[0],
        f"{theirs:.1f} s",
        counts[1],
        f"{extraction:.1f} s",
        f"{theirs / ours:.1f}x",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEG files")
    parser.add_argument("--count", type=int, default=100, help="the photos to take, evenly spaced")
    parser.add_argument("--presets", nargs="+", default=["orange2013", "pku2018"])
    arguments = parser.parse_args()
    if len(photos := sorted(arguments.photos.rglob("*.jpg"))) < arguments.count:
        parser.error(f"{arguments.photos} has {len(photos)} JPEG files, which is fewer than --count {arguments.count}")
    set_threads(1)
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as scratch:
        (media := Path(scratch, "media")).mkdir()
        for at in range(arguments.count):
            shutil.copy(photos[at * len(photos) // arguments.count], media / f"{at}.jpg")
        rows = [compare(preset, media, Path(scratch)) for preset in arguments.presets]
    header = ["preset", "insearch", "features a photo", "script", "features a photo", "its extraction", "speed-up"]
    show_table(header, rows)


if __name__ == "__main__":
    main()
