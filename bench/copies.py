"""Finding copies in labelled programmes, beside FFmpeg's signature filter: python bench/copies.py FOLDER INDEX

INDEX is an index of FOLDER/media. FOLDER/truth.json lists the copies, each with a `query` (a path within FOLDER), a
`file` (a name in media) and the four times. A reported copy is right if each of those is within half a second.
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import insearch

TIMES = ("query_start", "query_end", "start", "end")
TOLERANCE = 0.5
RATE = 25
"""The frame rate at which the peer sees both videos."""
Found = dict[str, Any]


def is_right(found: Found, true: Found) -> bool:
    times = [(found[key], true[key]) for key in TIMES if found[key] is not None]
    return Path(found["file"]).name == true["file"] and sum(abs(a - b) <= TOLERANCE for a, b in times) == len(TIMES)


def is_on_line(found: Found, true: Found) -> bool:
    """Whether the peer's one pair of matching moments lies on a true copy. It doesn't say where a match ends."""
    share = (found["query_start"] - true["query_start"]) / (true["query_end"] - true["query_start"])
    error = found["start"] - true["start"] - share * (true["end"] - true["start"])
    return found["file"] == true["file"] and 0 <= share <= 1 and abs(error) <= TOLERANCE


def signature_matches(query: Path, media: Path) -> Iterator[Found]:
    """The filter's best match with each video, under its defaults."""
    graph = f"[0:v]fps={RATE}[a];[1:v]fps={RATE}[b];[a][b]signature=nb_inputs=2:detectmode=full"
    for video in sorted(media.iterdir()):
        inputs = ["-i", str(query), "-i", str(video)]
        command = ["ffmpeg", "-nostdin", *inputs, "-filter_complex", graph, "-an", "-f", "null", "-"]
        log = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True).stderr
        if match := re.search(r"matching of video 0 at ([\d.]+) and 1 at ([\d.]+), \d+ frames", log):
            yield {"file": video.name, "query_start": float(match[1]), "start": float(match[2])}


def score(name: str, truth: list[Found], found: dict[str, list[Found]], rule: Callable[[Found, Found], bool]) -> None:
    missed = [true for true in truth if not any(rule(one, true) for one in found[true["query"]])]
    right, claimed = len(truth) - len(missed), sum(map(len, found.values()))
    f1 = 2 * right / (claimed + len(truth))
    print(f"{name}: F1 {f1:.3f}; {right} right of {claimed} reported and {len(truth)} true")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("index", type=Path)
    parser.add_argument("--peer", action="store_true", help="also score ffmpeg, on one moment of each copy only")
    parser.add_argument("--cost", action="store_true", help="also index the queries, to compare CPU times")
    arguments = parser.parse_args()
    folder, index = arguments.folder, insearch.Index.open(arguments.index, device="cpu")
    truth = json.loads((folder / "truth.json").read_text())
    queries, began = sorted({true["query"] for true in truth}), time.process_time()
    found = {query: [copy.to_json() for copy in index.copies(folder / query)] for query in queries}
    score(f"insearch in {time.process_time() - began:.1f} s of CPU", truth, found, is_right)
    if arguments.cost:
        with tempfile.TemporaryDirectory() as scratch:
            began = time.process_time()
            insearch.Index.open(scratch, create=True, device="cpu").add([folder / query for query in queries])
            print(f"indexing the queries takes {time.process_time() - began:.1f} s of CPU")
    if arguments.peer:
        found = {query: list(signature_matches(folder / query, folder / "media")) for query in queries}
        score("FFmpeg's signature filter", truth, found, is_on_line)


if __name__ == "__main__":
    main()
