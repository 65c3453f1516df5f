"""The default channels on a GPU: hits beside the CPU's, keyframes a second from decoded frames, and a large query.

Models that can't be had are replaced by random ones of the same size, and the first line says which. `--rehearse` needs
no GPU: it runs a few tiny frames under the shim, so its times mean nothing. It fails if the hits differ.
"""

import argparse
import contextlib
import functools
import importlib.util
import logging
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import stand_in_faces

from insearch import Decoded, Index, ModelError
from insearch.bench import query as large_query
from insearch.bench.measure import Settings, time_of
from insearch.bench.pictures import SIZE, frames_for
from insearch.bench.weights import dinov2_weights
from insearch.channels.scene.channel import SceneOptions
from insearch.common.shared_setting import single_threaded
from insearch.models.faces import loading
from insearch.models.files import fetch
from insearch.native.device import CPU, choose, gpu

CHANNELS = ["words", "scene", "faces"]
LEAST_RATE, LEAST_LEAD, MOST_QUERY_MS = 1000, 3, 20
"""The targets on an H100: keyframes a second, their multiple of the torch script's, and a query's milliseconds."""
VIEWS = 4
"""How many frames show each scene, among those whose hits are compared."""
TINY = {"words.features.count": 40, "words.features.enlarge_below": 0, "scene.tokens": 16}


class Trial(NamedTuple):
    folder: Path
    scenes: list[np.ndarray]
    size: tuple[int, int]
    face_files: tuple[Path, Path]
    options: dict

    def frames(self, count):
        """Frame k is a window on scene k, counting round and round. Two in three scenes have a face."""
        (width, height), random = self.size, np.random.default_rng(0)
        for number in range(count):
            scene = self.scenes[number % len(self.scenes)]
            x, y = random.integers(0, (scene.shape[1] - width, scene.shape[0] - height))
            yield scene[y : y + height, x : x + width]

    def index(self, name, device, **options):
        options |= self.options
        return Index.open(self.folder / name, create=True, device=device, channels=CHANNELS, options=options)


def add(index, frames, rows):
    report = index.add([Decoded(str(row), frames[row]) for row in rows])
    if report.missing or report.keyframes != len(rows):
        sys.exit(f"{report.keyframes} of {len(rows)} frames were indexed: {report.missing or report.skipped}")
    return report


def face_models(folder, stack):
    """The detector's and the embedder's files, a picture of what they take for a face, and a note."""
    with contextlib.suppress(ModelError, ImportError):
        files = fetch(loading.YUNET), fetch(loading.SFACE)
        return files, importlib.import_module("skimage.data").astronaut()[40:200:2, 145:305:2], "YuNet and SFace"
    files = stand_in_faces.write_detector(folder / "yunet.onnx"), stand_in_faces.write_embedder(folder / "sface.onnx")
    stack.enter_context(mock.patch.object(loading, "fetch", {loading.YUNET: files[0], loading.SFACE: files[1]}.get))
    return files, stand_in_faces.FACE, "stand-ins for YuNet and SFace"


def scenes_with(face, pictures, count, size):
    """Pictures that are a quarter larger than a frame, with the face where every frame shows it."""
    width, height = (side * 5 // 4 for side in size)
    scenes = [scene.copy() for scene in frames_for(Settings(CPU, pictures=tuple(pictures)), count, (width, height))]
    for scene in (scene for number, scene in enumerate(scenes) if number % 3):
        scene[height // 5 :, width // 5 :][: len(face), : len(face)] = face
    return scenes


def trial_of(arguments, stack):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    weights, note = (arguments.dinov2, f" from {arguments.dinov2}") if arguments.dinov2 else dinov2_weights(folder)
    files, face, faces = face_models(folder, stack)
    print(f"DINOv2{note}, and {faces}")
    options, size, count = {"scene.model": weights} if note else {}, SIZE, 16
    if arguments.rehearse:
        sys.path.append(str(Path(__file__).parents[1] / "tests"))
        stack.enter_context(importlib.import_module("gpus").standing_in(gpu("_shim")))
        options, size, count = options | TINY | {"inference.precision": "fp32"}, (128, 128), 2
    return Trial(folder, scenes_with(face, arguments.pictures, count, size), size, files, options)


def hits(arguments, stack):
    """An index that the GPU makes and searches must give the same best shots as one of the CPU's."""
    trial = trial_of(arguments, stack)
    (width, height), scenes = trial.size, len(trial.scenes)
    frames, found = list(trial.frames(VIEWS * scenes)), []
    middles = [frame[height // 4 : -height // 4, width // 4 : -width // 4] for frame in frames[:scenes:3]]
    faces = VIEWS * sum(number % 3 > 0 for number in range(scenes))
    queries = {"object": (middles, VIEWS), "person": (frames[1:2], faces)}
    for device in ("cuda", "cpu"):
        add(index := trial.index(device, device), frames, range(len(frames)))
        found.append(
            {
                kind: {
                    (number, hit.shot): hit.probability
                    for number, example in enumerate(examples)
                    for hit in index.search(**{kind: example}, top=top)
                }
                for kind, (examples, top) in queries.items()
            }
        )
    for kind in queries:
        ours, theirs = (one[kind] for one in found)
        gaps = [abs(ours[key] - theirs[key]) for key in ours.keys() & theirs.keys()]
        print(f"{kind}: the GPU has {len(gaps)} of the CPU's {len(theirs)} best shots")
        if not len(gaps) >= 0.9 * len(theirs) > 0:
            sys.exit("the GPU's hits differ from the CPU's")
        print(f"  their probabilities differ by {np.mean(gaps):.3f} on average")


def speed(arguments, stack):
    """A first run, of a quarter as many frames, starts everything and trains the vocabularies for good."""
    trial, count = trial_of(arguments, stack), 8 if arguments.rehearse else arguments.keyframes
    frames, first = list(trial.frames(count + count // 4)), count // 4
    index = trial.index("speed", "cuda", **{f"{name}.vocabulary.freeze": 1 for name in ("words", "scene")})
    print(f"starting, {first:,} keyframes and training: {add(index, frames, range(first)).seconds:.1f} s")
    used, report = time.process_time(), add(index, frames, range(first, len(frames)))
    rate, cores = count / report.seconds, (time.process_time() - used) / report.seconds
    stages = ", ".join(f"{name} {1e3 * part / count:.2f}" for name, part in report.stages.items())
    print(f"insearch, to the last commit: {rate:,.0f} keyframes a second, {verdict(rate >= LEAST_RATE, LEAST_RATE)}")
    print(f"  {count:,} keyframes on {cores:.1f} cores; CPU ms for each: {stages}")

    from torch_script import BATCH, TorchScript

    tokens = trial.options.get("scene.tokens", SceneOptions.tokens)
    script = TorchScript(*trial.face_files, tokens, "cpu" if arguments.rehearse else "cuda")
    for sift, some in ((False, frames[: count // 4]), (True, frames[: -(-count // 32)])):
        with single_threaded():
            script.run(some[:BATCH], sift)
            theirs = len(some) / time_of(functools.partial(script.run, some, sift))
        what, lead = "with cv2.SIFT on all cores" if sift else "the networks alone", rate / theirs
        print(f"the torch script, {what}: {theirs:,.0f} a second")
        print(f"  our lead is {lead:.2f}x, {verdict(lead >= LEAST_LEAD, LEAST_LEAD)}")


def query(arguments, _):
    """insearch/bench/query.py has the method."""
    for row in large_query.run(Settings(choose("cpu" if arguments.rehearse else "cuda"), quick=arguments.rehearse)):
        took = 1e3 * row.seconds
        remarks = [row.note, row.quality, row.quality and verdict(took <= MOST_QUERY_MS, MOST_QUERY_MS)]
        print(", ".join([f"{row.work}: {took:,.1f} ms", *filter(None, remarks)]))


def verdict(met, target):
    return f"which {'meets' if met else 'MISSES'} the target of {target:,}"


def main():
    parts = {part.__name__: part for part in (hits, speed, query)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--pictures", type=Path, nargs="*", default=[], help="folders of photos; default: drawings")
    parser.add_argument("--dinov2", type=Path, help="a .safetensors file in place of the published one, even in fp16")
    parser.add_argument("--keyframes", type=int, default=8192, help="how many are timed")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("insearch.models.runner").setLevel(logging.INFO)  # It names each network's back end.
    with contextlib.ExitStack() as stack:
        parts[arguments.part](arguments, stack)


if __name__ == "__main__":
    main()
