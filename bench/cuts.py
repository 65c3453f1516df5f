"""Shot boundaries on labelled clips, beside PySceneDetect: python bench/cuts.py FOLDER

Beside each video lies NAME.txt, with the first and last frame of a transition on each line.
"""

import argparse
from pathlib import Path

from insearch.bench.shots import Boundary, compare
from insearch.media.files.finding import Found, find_media
from insearch.media.files.text import read_text


def read_truth(path: Path) -> list[Boundary]:
    """The transitions, of which those that touch count as one."""
    truth: list[Boundary] = []
    for first, last in sorted(tuple(map(int, line.split())) for line in read_text(path).splitlines() if line.strip()):
        if truth and first <= truth[-1][1] + 1:
            truth[-1] = truth[-1][0], max(last, truth[-1][1])
        else:
            truth.append((first, last))
    return truth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    videos = [Path(found.path) for found in find_media(arguments.folder) if isinstance(found, Found)]
    videos = [video for video in videos if video.with_suffix(".txt").is_file()]
    if not videos:
        parser.error(f"{arguments.folder} holds no video with a .txt file beside it")
    for video in videos:
        rows = list(compare(video, read_truth(video.with_suffix(".txt")), video.stem, arguments.repeats))
        for row in rows:
            result = row.note
            if row.seconds and rows[0].seconds:
                result = f"{row.quality}  {row.seconds:6.2f} s  {row.seconds / rows[0].seconds:4.1f}x our time"
            print(f"{row.work:12} {row.method:32} {result}")


if __name__ == "__main__":
    main()
