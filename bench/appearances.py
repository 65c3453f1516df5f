"""Appearances on labelled clips, and their speed beside OpenCV's CSRT: python bench/appearances.py [FOLDER]

FOLDER holds media/ and truth.json: a list of targets, each with its `id`, `example`, `video`, `fps` and `frames`. A
frame is the true box, null where the target is absent, or "doubt" where it is mostly hidden, which doesn't count.
A frame is right if a confident appearance has a box there that overlaps the true one by half.

Without FOLDER, it times the following of a drawn target through 720p video, in CPU seconds on one thread.
"""

import argparse
import json
import math
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

import insearch
from insearch.analysis.appearances.appearance import TrackPoint
from insearch.analysis.appearances.sought import overlap
from insearch.media.drawing import emblem, place, street, write_video

SIZE, RATE, SECONDS = (1280, 720), 25, 20


def frame_f1(topic: dict, found: Sequence[insearch.Appearance]) -> float:
    own = [one for one in found if Path(one.file).name == topic["video"]]
    right, claimed = 0, sum(one.seconds for one in found if one not in own) * topic["fps"]
    for number, truth in enumerate(topic["frames"]):
        if truth != "doubt":
            middle = (number + 0.5) / topic["fps"]
            boxes = [one.box_at(number / topic["fps"]) for one in own if (one.start or 0) <= middle < (one.end or 0)]
            claimed += len(boxes)
            right += bool(truth) and any(box and overlap(np.array(box), np.array(truth)) >= 0.5 for box in boxes)
    return 2 * right / (claimed + sum(isinstance(truth, list) for truth in topic["frames"]))


def score(folder: Path, index: insearch.Index) -> None:
    index.add(folder / "media")
    scores = []
    for topic in json.loads((folder / "truth.json").read_text()):
        found = index.appearances(object=str(folder / topic["example"]))
        scores.append(frame_f1(topic, [one for one in found if one.confident]))
        print(f"{topic['id']:20} {scores[-1]:.3f}", flush=True)
    print(f"{'frame F1':20} {np.mean(scores):.3f}")


def race(scratch: Path, index: insearch.Index) -> None:
    """Both trackers decode the video. CSRT is given the first true box, and the search that finds ours isn't timed."""
    backdrop, thing, truth = street(0, SIZE), emblem(0), []

    def frame(number: int) -> np.ndarray:
        picture, turn = backdrop.copy(), number / RATE
        centre = 640 + 450 * math.sin(turn / 2), 400 + 150 * math.sin(turn)
        truth.append(place(picture, thing, centre, 170 + 40 * math.sin(turn / 3)))
        return np.asarray(picture)

    write_video(video := scratch / "moving.mp4", map(frame, range(SECONDS * RATE)), RATE)
    example = street(1, SIZE)
    box = place(example, thing, (500, 400), 220)
    index.add(video)
    hits = index.search(query := insearch.Query(object=insearch.Example(np.asarray(example), box)))
    began = time.process_time()
    found = [one for one in index.appearances(query, hits=hits) if one.confident]
    _report("insearch", time.process_time() - began, {"video": video.name, "fps": RATE, "frames": truth}, found)
    for every in (1, 3):
        began = time.process_time()
        track = _csrt(video, truth[0], every)
        whole = insearch.Appearance(str(video), 0, SECONDS, True, track, "look", [], list(SIZE), video.name)
        topic = {"video": video.name, "fps": RATE, "frames": truth}
        _report(f"CSRT, 1 frame in {every}", time.process_time() - began, topic, [whole])


def _csrt(video: Path, first: list[int], every: int) -> list[TrackPoint]:
    capture, tracker, track = cv2.VideoCapture(str(video)), cv2.TrackerCSRT.create(), [TrackPoint(0, first)]
    tracker.init(capture.read()[1], (*first[:2], first[2] - first[0], first[3] - first[1]))
    for number in range(1, SECONDS * RATE):
        if capture.grab() and number % every == 0:
            x, y, width, height = tracker.update(capture.retrieve()[1])[1]
            track.append(TrackPoint(number / RATE, [x, y, x + width, y + height]))
    return track


def _report(name: str, seconds: float, topic: dict, found: Sequence[insearch.Appearance]) -> None:
    print(f"{name:20} {seconds:5.1f} s  {SECONDS / seconds:4.1f}x real time a core  F1 {frame_f1(topic, found):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--channels", default="words,scene")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.folder is None:
            insearch.set_threads(1)
            cv2.setNumThreads(1)
        channels = arguments.channels.split(",")
        index = insearch.Index.open(Path(scratch, "index"), create=True, device="cpu", channels=channels)
        if arguments.folder is None:
            race(Path(scratch), index)
        else:
            score(arguments.folder, index)


if __name__ == "__main__":
    main()
