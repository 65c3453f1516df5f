"""The interpreter's time for each keyframe when a GPU does the work, measured with that work replaced by nothing.

usage: python bench/host_share.py [--keyframes N] [--pictures DIR... [--own-shapes]]

It needs no GPU, but a C compiler, torch, the face models and an editable install. Decoded frames go through `Index.add`
into an index with frozen vocabularies, in full batches. Kernels and copies return at once, and torch runs on its meta
device, with CUDA graphs that replay nothing. What comes back is made up, but for the faces: one batch is first searched
in earnest under the shim, and every batch gets those answers.

The clock is a profiling timer, whose signal counts the ticks of CPU time in which the thread holds the GIL. Only one
thread can, so that bounds a process, however many cores it has. The time within CUDA's own calls is left out.
"""

import argparse
import contextlib
import ctypes
import gc
import itertools
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from insearch import Decoded, Index
from insearch.bench.measure import Settings
from insearch.bench.pictures import frames_for, photos_in
from insearch.bench.weights import write_random_dinov2
from insearch.channels.base import FrameBatch
from insearch.channels.faces.channel import FacesChannel, FacesOptions
from insearch.indexing import batches
from insearch.media.events import Keyframe
from insearch.media.options import MediaOptions
from insearch.media.picture import as_picture, read_picture
from insearch.models import runner
from insearch.models.backends import torch_session
from insearch.models.runtime import InferenceOptions, Runtime
from insearch.native.device import CPU, gpu
from insearch.native.device_array import upload
from insearch.native.features import Extractor

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import gpus

BATCH = batches.MOST_ON_GPU // batches.STREAMS
IDLE = ("upload", "concatenate", "take", "resize", "cut_out", "planes", "token_bytes", "whiten")
COUNTER = """
#include <signal.h>
int PyGILState_Check(void);
long ticks[2];
static void tick(int number) { __sync_fetch_and_add(&ticks[PyGILState_Check()], 1); }
void count(void) { sigaction(SIGPROF, &(struct sigaction){.sa_handler = tick, .sa_flags = SA_RESTART}, 0); }
"""


def gil_seconds(folder, work):
    """The CPU seconds of `work` with the GIL, and in all."""
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "ticks.so"], input=COUNTER, text=True, check=True
    )
    library = ctypes.CDLL(folder / "ticks.so")
    gc.collect()
    ticks, began = (ctypes.c_long * 2).in_dll(library, "ticks"), time.process_time()
    library.count()
    signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
    work()
    signal.setitimer(signal.ITIMER_PROF, 0)
    spent = time.process_time() - began
    return spent * ticks[1] / sum(ticks), spent


def face_answers(shim, frames):
    """All that is downloaded, in order, while the faces of one batch are found and embedded."""
    channel, answers, download = (
        FacesChannel(FacesOptions(), Runtime("cuda", InferenceOptions("torch", "fp32"))),
        [],
        shim.module.download,
    )
    channel.load()
    keyframes = [Keyframe(0, 0, None, as_picture(pixels)) for pixels in frames]
    with mock.patch.object(
        shim.module, "download", lambda one, host: (download(one, host), answers.append(host.copy()))
    ):
        found = channel.extract(FrameBatch(keyframes, "cuda", upload(shim, frames)))
    return answers, sum(len(faces["boxes"]) for faces in found if faces)


@contextlib.contextmanager
def idle_kernels(module, answers, features, words):
    """`features` are a picture's frames, and `words` is the size of the smaller vocabulary."""
    own, extract, random = threading.local(), FacesChannel.extract, np.random.default_rng(0)
    noise = random.integers(words, size=1 << 23, dtype=np.uint32)
    frames = np.tile(features, (BATCH, 1))

    def nothing(*_):
        time.sleep(0)  # gives up the GIL, as a kernel does
        return True

    def download(_, host):
        np.copyto(host, next(own.answers) if getattr(own, "answers", None) else noise[: host.size].reshape(host.shape))

    def replaying(channel, batch):
        own.answers = iter(answers)
        try:
            return extract(channel, batch)
        finally:
            own.answers = None

    with (
        mock.patch.multiple(module, **dict.fromkeys((*IDLE, "all_finite"), nothing), download=download),
        mock.patch.multiple(module, allocate=lambda _: (None, 0), free_bytes=lambda: 80 << 30),
        mock.patch.object(module, "extract_in_place", lambda *_: ([len(features)] * BATCH, frames.copy())),
        mock.patch.object(module.Forest, "search_in_place", nothing),
        mock.patch.object(module.Signer, "sign_in_place", lambda _, __, its: np.empty((*its.shape, 16), np.uint8)),
        mock.patch.object(FacesChannel, "extract", replaying),
    ):
        yield


def idle_network(network, _, precision, largest):
    session = torch_session.TorchSession(network._recipe, "meta", precision, largest)
    session._stream, session._graphs = torch.cuda.Stream(), torch_session.CudaGraphs("", True)
    return session


class FullBatches(batches.Extractors):
    """A GPU that is behind gets full batches. One that does nothing has to be made to wait for them."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        start, calls = self._threads.submit, itertools.count(1)
        self._threads.submit = lambda serve: start(serve if next(calls) % BATCH == 0 else int)


def measure(folder, frames, count):
    weights = write_random_dinov2(folder / "scene.safetensors", layers=1)  # a replay costs the same at any depth
    options = {"scene.model": weights, "words.vocabulary.freeze": 1, "scene.vocabulary.freeze": 1}
    channels, shim = ["words", "scene", "faces"], gpu("_shim")
    Index.open(folder / "index", create=True, device="cpu", channels=channels, options=options).add(frames[:8])
    with gpus.standing_in(shim):
        answers, faces = face_answers(shim, frames)
        index = Index.open(folder / "index", device="cuda", options={"inference.backend": "torch"})
        with (
            gpus.cuda_graphs(replays=False),
            mock.patch.multiple(runner, _check=lambda *_: None),
            mock.patch.object(runner.Network, "_torch", idle_network),
            mock.patch("insearch.indexing.pipeline.Extractors", FullBatches),
            mock.patch("insearch.indexing.pipeline.threads", lambda: 1),  # One reader keeps the frames in order.
            mock.patch("insearch.native.device._choose_gpu", lambda *_: shim),
            idle_kernels(shim.module, answers, Extractor(device=CPU).extract(frames[:1])[0].frames, 16),
        ):
            index.add([Decoded(f"first {at}", frames[at % BATCH]) for at in range(16 * BATCH)])
            decoded, reports = [Decoded(str(at), frames[at % BATCH]) for at in range(count)], []
            held, spent = gil_seconds(folder, lambda: reports.append(index.add(decoded)))
    stages = ", ".join(f"{name} {1e3 * part / count:.2f}" for name, part in reports[0].stages.items())
    print(f"{reports[0].keyframes} keyframes, with {faces / BATCH:.2f} faces each")
    print(f"interpreter: {1e3 * held / count:.2f} ms a keyframe, which allows {count / held:,.0f} a second")
    print(f"all the host's CPU time: {1e3 * spent / count:.2f} ms a keyframe ({stages})")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keyframes", type=int, default=4096, help=f"a multiple of {BATCH}")
    parser.add_argument("--pictures", type=Path, nargs="*", default=[], help="folders of photos; default: drawings")
    parser.add_argument("--own-shapes", action="store_true", help="don't stretch the photos to 768x576")
    arguments = parser.parse_args()
    if arguments.keyframes % BATCH:
        parser.error(f"--keyframes must be a multiple of {BATCH}")
    if arguments.own_shapes and (photos := photos_in(arguments.pictures)):
        frames = [read_picture(photos[at * len(photos) // BATCH], MediaOptions.max_side).pixels for at in range(BATCH)]
    else:
        frames = frames_for(Settings(CPU, pictures=tuple(arguments.pictures)), BATCH)
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), frames, arguments.keyframes)


if __name__ == "__main__":
    main()
