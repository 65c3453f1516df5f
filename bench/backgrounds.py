"""Whether moving targets are told from a fixed background: python bench/backgrounds.py APPEARANCES --cache DIR

APPEARANCES is a folder with media/, examples/ and a truth.json that has each target's box in every frame. The video
with the most targets, from a fixed camera, is indexed twice: as photos of every 15th frame, and as itself. A confident
hit is wrong if its frame doesn't show the target. Frames in which the target is doubtful count for neither.
"""

import argparse
import json
import statistics
from collections.abc import Sequence
from pathlib import Path

import av

from insearch import Hit, Index

STEP = 15
CHANNELS = ("words", "scene")


def photos_of(video: Path, folder: Path) -> Path:
    if not folder.exists():
        folder.mkdir(parents=True)
        with av.open(video) as container:
            for number, frame in enumerate(container.decode(video=0)):
                if number % STEP == 0:
                    frame.to_image().save(folder / f"{number:04}.jpg", quality=92)
    return folder


def frame_of(hit: Hit, target: dict) -> int:
    return int(Path(hit.file).stem) if hit.time is None else round(hit.time * target["fps"])


def report(name: str, index: Index, targets: Sequence[dict], folder: Path) -> None:
    right = wrong = found = 0
    precisions = []
    for target in targets:
        hits = index.search(object=str(folder / target["example"]))
        truths = [(hit, target["frames"][frame_of(hit, target)]) for hit in hits]
        judged = [(hit.confident, truth is not None) for hit, truth in truths if truth != "doubt"]
        sure = [shown for confident, shown in judged if confident]
        right, wrong, found = right + sum(sure), wrong + len(sure) - sum(sure), found + any(sure)
        ranks = [rank for rank, (_, shown) in enumerate(judged, 1) if shown]
        precisions.append(statistics.mean([count / rank for count, rank in enumerate(ranks, 1)] or [0]))
    print(
        f"{name}: {right} confident hits are right and {wrong} wrong; {found} of {len(targets)} targets have a right"
        f" one; mAP {statistics.mean(precisions):.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("appearances", type=Path)
    parser.add_argument("--cache", type=Path, required=True, help="keeps the photos and both indexes")
    arguments = parser.parse_args()
    folder, cache = arguments.appearances, arguments.cache
    targets = json.loads((folder / "truth.json").read_text())
    name = statistics.mode(target["video"] for target in targets)
    video = folder / "media" / name
    for kind, media in {"photos": photos_of(video, cache / "frames"), "video": video}.items():
        index = Index.open(cache / kind, create=True, channels=CHANNELS)
        index.add(media)
        report(kind, index, [target for target in targets if target["video"] == name], folder)


if __name__ == "__main__":
    main()
