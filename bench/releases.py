"""Indexing in this tree against another: python bench/releases.py OTHER_PYTHON DATA [WORK...] [--rounds N]

OTHER_PYTHON has the other release installed, and DATA is the folder of labelled sets. Each release has a process, which
first indexes one photo so that models are loaded and cached. They then take turns at the same files, each time into a
new index with the default preset. The least time of the rounds counts.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORK = {
    "photos": [("oxford/media/*", 20), ("things/media/*", 30), ("logos/media/*", 15), ("cartons/media/*", 20)],
    "portraits": [("faces/media/*", 6)],
    "soap": [("soap/media/episode1.mp4", 1)],
    "clips": [("cuts/news.mp4", 1), ("appearances/media/*", 7), ("reuse/queries/*", 4)],
}
"""Patterns, each with the n of which every n-th file is taken."""
ROW = "{:10} {:6} {:>9} {:>8} {:>7}  {}"


def serve() -> None:
    """Index the files that each line of the input lists, and print the measurements."""
    from insearch import Index

    for line in sys.stdin:
        with tempfile.TemporaryDirectory() as folder:
            began, used = time.perf_counter(), time.process_time()
            report = Index.open(folder, create=True, device="cpu").add(json.loads(line))
            seconds, used = time.perf_counter() - began, time.process_time() - used
        if report.missing or report.skipped:
            raise SystemExit(f"not all was indexed: {report.missing or report.skipped}")
        print(json.dumps({"cpu": used, "wall": seconds, "keyframes": report.keyframes, **report.stages}), flush=True)


def indexed(process: subprocess.Popen, files: list[str]) -> dict[str, float]:
    print(json.dumps(files), file=process.stdin, flush=True)
    return json.loads(process.stdout.readline() or sys.exit("a release has failed"))


def compare(name: str, processes: dict[str, subprocess.Popen], files: list[str], rounds: int) -> None:
    turns = [{tree: indexed(process, files) for tree, process in processes.items()} for _ in range(rounds)]
    times = {}
    for tree in processes:
        stages = min((turn[tree] for turn in turns), key=lambda stages: stages["cpu"])
        times[tree] = stages.pop("cpu"), min(turn[tree].pop("wall") for turn in turns)
        count = stages.pop("keyframes")
        parts = ", ".join(f"{stage} {1e3 * seconds / count:.1f}" for stage, seconds in stages.items())
        print(ROW.format(name, tree, count, *(f"{seconds:.2f}" for seconds in times[tree]), parts))
    leads = (f"{other / ours:.2f}x" for other, ours in zip(times["other"], times["this"], strict=True))
    print(ROW.format(name, "lead", "", *leads, ""), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", metavar="OTHER_PYTHON")
    parser.add_argument("data", type=Path)
    parser.add_argument("work", nargs="*", help=f"some of {', '.join(WORK)}; by default, all")
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([arguments.other, __file__, "--serve"], **pipes) as other,
        subprocess.Popen([sys.executable, __file__, "--serve"], **pipes) as this,
    ):
        for process in (other, this):
            indexed(process, [str(min(arguments.data.glob("faces/media/*")))])
        print(ROW.format("work", "tree", "keyframes", "CPU s", "wall s", "CPU ms for each keyframe"))
        for name in arguments.work or WORK:
            files = [str(file) for pattern, n in WORK[name] for file in sorted(arguments.data.glob(pattern))[::n]]
            compare(name, {"other": other, "this": this}, files, arguments.rounds)


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["--serve"] else main()
