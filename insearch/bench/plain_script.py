"""Indexing a video as one would without insearch: PySceneDetect, cv2.SIFT, faiss, transformers and OpenCV's faces.

It has the same threads, a keyframe to each, and starts on them while it still reads. It takes one keyframe a shot,
looks for faces once, makes no thumbnails, trains no vocabulary of tokens, and has its models before it is timed.
"""

import math
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from insearch.bench.inference import transformer
from insearch.channels.scene.channel import SceneOptions
from insearch.channels.words.codebook import Codebook
from insearch.common.shared_setting import single_threaded
from insearch.media.options import MediaOptions
from insearch.media.picture import fit
from insearch.models import graphs
from insearch.models.faces.loading import SFACE, YUNET
from insearch.models.files import fetch
from insearch.native.device import threads
from insearch.native.features import FeatureOptions
from insearch.retrieval.postings.store import SAMPLE_PER_WORD, VocabularyOptions

NEEDS = ("scenedetect", "faiss", "torch", "transformers")
PATCH = 14


def _sift(picture: Any) -> np.ndarray:
    found = None if picture is None else cv2.SIFT.create(FeatureOptions.count).detectAndCompute(picture, None)[1]
    return np.empty((0, 128), np.float32) if found is None else found


def _describe_photo(path: Path) -> int:
    return len(_sift(cv2.imread(path, cv2.IMREAD_GRAYSCALE)))


def describe_photos(paths: Sequence[Path]) -> int:
    """The number of photos that cv2.SIFT has read and described."""
    with single_threaded(), ThreadPoolExecutor(threads()) as pool:
        return len(list(pool.map(_describe_photo, paths)))


class PlainScript:
    def __init__(self, weights: Path, faces: bool, device: str, folder: Path) -> None:
        self._folder, self._transformer = folder, transformer(weights, device, folder)
        self._pool, self._own = ThreadPoolExecutor(threads()), threading.local()
        self._face_files = (fetch(YUNET), _readable_sface(folder)) if faces else None
        list(self._pool.map(self._load, [threading.Barrier(threads())] * threads()))

    def close(self) -> None:
        self._pool.shutdown()

    def index(self, video: Path) -> int:
        """Returns the number of keyframes."""
        import scenedetect

        shots = scenedetect.detect(str(video), scenedetect.AdaptiveDetector(), start_in_scene=True)
        middles = {(start.frame_num + end.frame_num) // 2 for start, end in shots}
        with single_threaded():
            descriptors, tokens, faces = zip(*self._pool.map(self._extract, _frames(video, middles)), strict=True)
        words = _words(np.concatenate(descriptors))
        np.savez(self._folder / "plain", words, np.stack(tokens), np.concatenate(faces))
        return len(tokens)

    def _load(self, together: threading.Barrier) -> None:
        """On each thread, since OpenCV's networks belong to one."""
        together.wait()
        if self._face_files:
            self._own.detector = cv2.FaceDetectorYN.create(self._face_files[0], "", (320, 320), 0.75)
            self._own.embedder = cv2.FaceRecognizerSF.create(self._face_files[1], "")
        self._extract(np.zeros((240, 320, 3), np.uint8))

    def _extract(self, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        size = fit((frame.shape[1], frame.shape[0]), MediaOptions.max_side)
        frame = cv2.resize(frame, size, interpolation=cv2.INTER_AREA)
        sift = _sift(frame)
        sift = np.sqrt(sift / sift.sum(1, keepdims=True))
        grid = [PATCH * round(math.sqrt(SceneOptions.tokens * (size[0] / size[1]) ** sign)) for sign in (1, -1)]
        tokens = self._transformer(1, [cv2.resize(frame, grid, interpolation=cv2.INTER_AREA)[..., ::-1]])[0]
        vectors = []
        if self._face_files:
            self._own.detector.setInputSize(size)
            faces, embedder = self._own.detector.detect(frame)[1], self._own.embedder
            vectors = [embedder.feature(embedder.alignCrop(frame, face)) for face in (() if faces is None else faces)]
        return sift, tokens.astype(np.float16), np.reshape(vectors, (-1, 128))


def _frames(video: Path, numbers: set[int]) -> Iterator[np.ndarray]:
    """In one pass, which between shots of a few seconds is quicker than seeking."""
    capture = cv2.VideoCapture(str(video))
    for number in range(max(numbers) + 1):
        if capture.grab() and number in numbers:
            yield capture.retrieve()[1]
    capture.release()


def _words(descriptors: np.ndarray) -> np.ndarray:
    """With as many words, samples and iterations as ours, and an approximate search."""
    import faiss

    faiss.omp_set_num_threads(threads())
    words = max(len(descriptors) // Codebook.sizing.young, 1)
    limits = {"min_points_per_centroid": 1, "max_points_per_centroid": SAMPLE_PER_WORD}
    kmeans = faiss.Kmeans(128, words, niter=VocabularyOptions.iterations, **limits)
    kmeans.train(descriptors)
    index = faiss.IndexHNSWFlat(128, 16)
    index.add(kmeans.centroids)
    return index.search(descriptors, 1)[1]


def _readable_sface(folder: Path) -> Path:
    """OpenCV 5 refuses the leftover inputs of the published file."""
    (path := folder / SFACE.name).write_bytes(graphs.clean(graphs.read(fetch(SFACE)), ()).SerializeToString())
    return path
