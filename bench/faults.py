"""Kills, a full disk and flipped bytes, on a small index with every channel: python bench/faults.py

The index lives through STEPS, which add, replace, merge, retrain and remove. A trial takes the index as it was before
a step and breaks that step. It must then pass `check`, hold every file that had been committed, and give the answers
of the undisturbed index once the step has been repeated. Each flipped byte must be found by `check`, and a search must
give hits or a `StoreError` that points there. The models are the tests' toys, and all work is done in forked children.

The exit status is 1 if a trial fails.
"""

import argparse
import collections
import contextlib
import errno
import itertools
import json
import os
import pickle
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

os.environ["OPENBLAS_NUM_THREADS"] = "1"
sys.path.append(str(Path(__file__).parents[1] / "tests"))

import networks
import numpy as np
import onnxruntime  # noqa: F401 - once, and not in each child
import toy_faces
from PIL import Image

import insearch
from insearch import Index, Search, StoreError
from insearch.indexing import pipeline
from insearch.media.drawing import emblem, place, street, write_video
from insearch.native import arrayfile
from insearch.store.writer import Writer

SIZE = (160, 120)
SECRET = "confidential"
STEPS = ("first add", "add and merge", "replace and add", "remove")
CALLS = ("fsync", "pwrite", "replace", "unlink", "ftruncate")
"""The functions of `os` at which a counted fault strikes."""
SCORES_WITHIN = 0.02
"""Until a segment is rewritten, the dead keyframes of a file that was half read count in its word frequencies."""


def in_child(work: Callable[[], Any], seconds: float = 120) -> Any:
    """The result of `work`, or the number of the signal that ended it, negated. It is killed after `seconds`."""
    with tempfile.TemporaryFile() as result:
        if not (child := os.fork()):
            try:
                signal.setitimer(signal.ITIMER_REAL, seconds)  # no handler, so it ends the process as SIGKILL does
                value = work()
                signal.setitimer(signal.ITIMER_REAL, 0)
            except BaseException:
                value = RuntimeError(traceback.format_exc())
            os.write(result.fileno(), pickle.dumps(value))
            os._exit(0)
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            return status
        result.seek(0)
        return pickle.load(result)


def picture(number: int) -> Image.Image:
    drawn = street(number, SIZE)
    if number % 3 == 2:
        place(drawn, emblem(0), (80, 60), 90 + number)
    return drawn


class Life:
    """The media, and the index before and after each step."""

    def __init__(self, root: Path, index: Path) -> None:
        self.root, self.folder, self.log = root, index, root / "committed"
        self._draw()
        models = {"scene.model": networks.backbone(root / "scene.onnx"), "faces.model": toy_faces.pack(root / "faces")}
        self.options = {"words.features.count": 150, "media.max_side": 160} | {k: str(v) for k, v in models.items()}
        self.seconds, self.calls, self.answers = [], [], []
        for step in range(len(STEPS)):
            self.restore(step)
            if not isinstance(result := in_child(lambda step=step: self._undisturbed(step)), tuple):
                raise SystemExit(f"the undisturbed step '{STEPS[step]}' failed: {result}")
            for column, value in zip((self.seconds, self.calls, self.answers), result, strict=True):
                column.append(value)
            shutil.copytree(self.folder, root / f"after-{step}")

    def _draw(self) -> None:
        for name, numbers in (("a", range(3)), ("b", range(3, 10)), ("c", range(10, 13))):
            (self.root / name).mkdir()
            for number in numbers:
                picture(number).save(self.root / name / f"{number}.jpg")
        Image.fromarray(toy_faces.picture((80, 56, toy_faces.RED), size=SIZE)).save(self.root / "a" / "face.png")
        for name in ("film", SECRET):
            frames = (picture(len(name) * 5 + shot) for shot in range(3) for _ in range(13))
            write_video(self.root / "b" / f"{name}.mp4", frames)
            (self.root / "b" / f"{name}.srt").write_text(f"1\n00:00:00,100 --> 00:00:00,400\nThe {name} kettle\n")

    def restore(self, step: int) -> None:
        """The index and the media as they are when a step begins."""
        shutil.rmtree(self.folder, ignore_errors=True)
        if step:
            shutil.copytree(self.root / f"after-{step - 1}", self.folder)
        picture(14 if step >= 2 else 1).save(self.root / "a" / "1.jpg")
        self.log.write_text("")

    def open(self, create: bool = False) -> Index:
        return Index.open(self.folder, create=create, device="cpu", options=self.options if create else None)

    def take(self, step: int) -> None:
        index = self.open(create=True)
        if STEPS[step] != "remove":
            index.add([self.root / name for name in "abc"[: step + 1]])
        elif any(SECRET in file.name for file in index.collection.files()):
            index.remove([self.root / "b" / f"{SECRET}.mp4", self.root / "b" / "5.jpg"])
        else:
            index.add(self.root / "b")  # any writer finishes an erasure

    def queries(self, index: Index) -> list[insearch.PreparedQuery]:
        face = toy_faces.picture((80, 56, toy_faces.RED), size=SIZE)
        given = {"object": np.asarray(emblem(0).resize((100, 100))), "place": np.asarray(picture(0)), "person": face}
        return [index.prepare(**{kind: one}) for kind, one in (given | {"text": "kettle"}).items()]

    def _answers(self, index: Index) -> list[dict[str, tuple[float, bool]]]:
        return [{hit.shot: (hit.score, hit.confident) for hit in index.search(one)} for one in self.queries(index)]

    def _undisturbed(self, step: int) -> tuple[float, int, Any]:
        began = time.perf_counter()
        calls = strike_at(0, lambda: None)
        self.take(step)
        seconds, count, index = time.perf_counter() - began, next(calls) - 1, self.open()
        if step == 1:
            example = insearch.Example(self.root / "b" / f"{SECRET}.mp4", start=0.1)
            marks = [f"{SECRET}.mp4#0", "2.jpg"]
            index.saved.save(Search("Saved", object=[example, insearch.Example(self.root / "a/2.jpg")], right=marks))
        return seconds, count, self._answers(index)

    def take_noting_commits(self, step: int) -> str:
        commit, log = Writer.commit, os.open(self.log, os.O_WRONLY)

        def noting(writer: Writer) -> None:
            commit(writer)
            os.write(log, json.dumps(sorted(writer.files_under(None))).encode() + b"\n")

        Writer.commit = noting
        try:
            self.take(step)
        except StoreError:
            return "refused"
        return "finished"

    def recover(self, step: int) -> float:
        """Raises unless all is well. Returns the greatest difference from an undisturbed score."""
        if self.folder.exists() or step:
            assert (checked := insearch.check(self.folder)).ok, checked
            held = {file.path for file in self.open().collection.files()}
            committed = json.loads(["[]", *self.log.read_text().split("\n")[:-1]][-1])
            lost = {path for path in committed if path not in held}
            assert not lost or (STEPS[step] == "remove" and len(lost) == 2), f"lost {lost}"
            if STEPS[step] == "remove" and not any(SECRET in path for path in held) and self._holding_secret():
                assert any("unfinished" in warning for warning in checked.warnings), "hidden, and silently unerased"
        self.take(step)
        assert (checked := insearch.check(self.folder)).ok and not checked.warnings, checked
        assert checked.segments == len(os.listdir(self.folder / "segments")), "files were left behind"  # noqa: PTH208
        assert STEPS[step] != "remove" or not self._holding_secret(), self._holding_secret()
        worst = 0.0
        for found, wanted in zip(self._answers(self.open()), self.answers[step], strict=True):
            assert {shot for shot in found if found[shot][1]} == {shot for shot in wanted if wanted[shot][1]}
            differences = (abs(found.get(shot, [0])[0] - wanted.get(shot, [0])[0]) for shot in found | wanted)
            worst = max([worst, *differences])
        assert worst <= SCORES_WITHIN, f"a score differs by {worst}"
        return worst

    def _holding_secret(self) -> list[Path]:
        return [path for path in self.folder.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


def strike_at(moment: int, fault: Callable[[], None]) -> Iterator[int]:
    """Call `fault` before each of CALLS from the one that has this number; with 0, never. Returns their counter."""
    calls = itertools.count(1)

    def struck(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **named: Any) -> Any:
            if next(calls) >= moment > 0:
                fault()
            return function(*arguments, **named)

        return call

    for name in CALLS:
        setattr(os, name, struck(getattr(os, name)))
    return calls


def _turn(trial: int) -> tuple[int, bool]:
    """Its step, and whether its fault strikes at one of CALLS. Each step gets both kinds in turn."""
    return trial % len(STEPS), sum(divmod(trial, len(STEPS))) % 2 == 1


class Trials:
    def __init__(self, life: Life, seed: int) -> None:
        self.life, self.random = life, random.Random(seed)
        self.figures: collections.Counter[str] = collections.Counter()
        self.failures: list[str] = []
        self.worst = 0.0

    def kills(self, count: int) -> None:
        """In turn at a random time, and just before a random one of CALLS."""
        while (done := self.figures["kills"]) < count:
            step, is_counted = _turn(done)
            moment = is_counted * self.random.randint(1, self.life.calls[step])
            seconds = 120 if moment else self.random.uniform(0.001, self.life.seconds[step])

            def work(step: int = step, moment: int = moment) -> str:
                strike_at(moment, lambda: os.kill(os.getpid(), signal.SIGKILL))
                return self.life.take_noting_commits(step)

            self.life.restore(step)
            if (outcome := in_child(work, seconds)) != "finished":
                expected = outcome == -(signal.SIGKILL if moment else signal.SIGALRM)
                self._judge("kills", step, f"call {moment}" if moment else f"{seconds:.3f} s", expected or outcome)

    def full_disks(self, count: int, disk: Path | None) -> None:
        """With a small file system, ballast fills it. Otherwise files are limited in size, or CALLS fail."""

        def fail() -> None:
            if sys._getframe(1).f_locals["function"].__name__ in ("fsync", "pwrite"):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        while (done := self.figures["full disks"]) < count:
            (step, is_counted), room = _turn(done), int(2 ** self.random.uniform(11, 19.5))
            moment = 0 if disk else is_counted * self.random.randint(1, self.life.calls[step])

            def work(step: int = step, moment: int = moment, room: int = room) -> str:
                strike_at(moment, fail)
                if not moment and not disk:
                    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
                return self.life.take_noting_commits(step)

            self.life.restore(step)
            with _filled(disk, room) if disk else contextlib.nullcontext():
                outcome = in_child(work)
            if outcome != "finished":
                when = f"call {moment}" if moment else f"{room} bytes"
                self._judge("full disks", step, when, outcome == "refused" or outcome)

    def _judge(self, kind: str, step: int, when: str, ended: Any) -> None:
        self.figures[kind] += 1
        result = in_child(lambda: self.life.recover(step)) if ended is True else ended
        if isinstance(result, float):
            self.figures[f"{kind} after which every score is the same"] += result < 1e-6
            self.worst = max(self.worst, result)
        else:
            self.failures.append(f"{kind}, '{STEPS[step]}', {when}: {result}")

    def flips(self, each: int) -> None:
        """In each file, at its first and last byte and at random ones."""
        self.life.restore(3)
        for path in sorted(path for path in self.life.folder.rglob("*") if path.is_file() and path.stat().st_size):
            size, more = path.stat().st_size, 10 if path.suffix == ".sqlite" else 1
            offsets = [0, size - 1, *(self.random.randrange(size) for _ in range(each * more))]
            if more > 1:  # most of a small database is empty
                used = np.flatnonzero(np.fromfile(path, np.uint8)).tolist()
                offsets[2::2] = self.random.choices(used, k=len(offsets[2::2]))
            flips = [(offset, self.random.choice([0xFF, 1 << self.random.randrange(8)])) for offset in offsets]
            while flips:
                ended = in_child(lambda path=path, flips=flips: self._flip_each(path, flips), 60 + len(flips))
                outcomes = self.life.log.read_text().splitlines()
                for (offset, bits), outcome in zip(flips, [*outcomes, f"it ended with {ended}"], strict=False):
                    self.figures["flips"] += 1
                    if outcome in ("hits", "StoreError"):
                        self.figures[f"flips after which a search gave {outcome}"] += 1
                    else:
                        self.failures.append(f"flip of {bits:#x} at {offset} in {path.name}: {outcome}")
                flips = flips[len(outcomes) + 1 :]
                self.life.restore(3)
        self.figures["files with flips"] = sum(
            one.is_file() for one in self.life.folder.rglob("*") if one.suffix != ".lock"
        )

    def _flip_each(self, path: Path, flips: list[tuple[int, int]]) -> None:
        """Every other search verifies no more than it would in a large index, so that the kernels meet the damage."""
        queries, sound, usual = self.life.queries(self.life.open()), path.read_bytes(), arrayfile.VERIFIED_BYTES
        with self.life.log.open("w", buffering=1) as log:
            for number, (offset, bits) in enumerate(flips):
                path.write_bytes(sound[:offset] + bytes([sound[offset] ^ bits]) + sound[offset + 1 :])
                arrayfile.VERIFIED_BYTES = 0 if number % 2 else usual
                print("check passed" if insearch.check(self.life.folder).ok else self._search(queries), file=log)

    def _search(self, queries: list[insearch.PreparedQuery]) -> str:
        try:
            index = self.life.open()
            for query in queries:
                hits = index.search(query)
                json.dumps(list(map(vars, hits)), allow_nan=False)
                list(map(index.thumbnail, hits[:2]))
            index.saved.all()
        except Exception as error:
            return "StoreError" if isinstance(error, StoreError) and "check" in str(error) else repr(error)
        return "hits" if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1 << 20 else "it took over 1 GB"


@contextlib.contextmanager
def _filled(disk: Path, room: int) -> Iterator[None]:
    with tempfile.TemporaryFile(dir=disk) as ballast:
        os.posix_fallocate(ballast.fileno(), 0, shutil.disk_usage(disk).free - room)
        yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--full-disks", type=int, default=40)
    parser.add_argument("--flips", type=int, default=30, help="in each file, and ten times as many in a database")
    parser.add_argument("--disk", type=Path, help="an empty file system of a few MB, such as a tmpfs, to fill")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.disk and shutil.disk_usage(arguments.disk).total > 1 << 30:
        parser.error(f"{arguments.disk} is on a file system of over 1 GB, which won't be filled")
    pipeline.COMMIT_KEYFRAMES = 2
    insearch.set_threads(1)
    with tempfile.TemporaryDirectory() as root, tempfile.TemporaryDirectory(dir=arguments.disk) as disk:
        os.environ["INSEARCH_CACHE"] = f"{root}/cache"
        trials = Trials(Life(Path(root).resolve(), Path(disk).resolve() / "index"), arguments.seed)
        trials.kills(arguments.kills)
        trials.full_disks(arguments.full_disks, arguments.disk)
        if arguments.flips:
            trials.flips(arguments.flips)
    for name, count in sorted(trials.figures.items()):
        print(f"{count:6}  {name}")
    print(f"{trials.worst:6.4f}  the greatest difference in a score after resuming")
    print(f"{len(trials.failures):6}  failures", *trials.failures, sep="\n")
    sys.exit(bool(trials.failures))


if __name__ == "__main__":
    main()
