"""Accuracy at each stage, and its cost, on labelled sets: python bench/accuracy.py SET...

A set is a folder with media/, topics.json and qrels.txt. Each is indexed through the command line. For `confident`,
each set's topics are also put to the other sets' indexes, where their targets are taken to be absent, unless `--mixed`
says that a set is made of others' pictures.

With `--preset` or `--vary` it prints an ablation instead: a row for each `--vary`, which takes one or more KEY=VALUE.
A row that changes what is stored gets an index of its own. The key `channels` names those that a row searches.
"""

import argparse
import dataclasses
import functools
import hashlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from score_sets import confident_counts, mean_ap, shot_table

from insearch import Hit, Index, PreparedQuery
from insearch.bench.measure import time_of
from insearch.cli.console import show_table
from insearch.config import Configuration
from insearch.formats.topics import read_topics
from insearch.formats.trec import DEPTH, read_judgements
from insearch.search.feedback import MARKED_IN_A_ROUND, ROUNDS, play_user

OFF = {"fusion.graph": 0, "fusion.neighbours": 0, "fusion.speech": 0}
STAGES = {
    "words": ("scene", OFF),
    "scene": ("words", OFF),
    "fused": (None, OFF),
    "+ graph": (None, OFF | {"fusion.graph": None}),
    "+ neighbours": (None, {"fusion.speech": 0}),
    "+ speech": (None, {}),
}
"""The channel that is left out, and the options; None stands for the default. The last stage is the default."""
MOST_ABSENT = 15
"""The topics of one set that are put to each other."""


class Labelled:
    def __init__(self, folder: Path, index: Path, flags: list[str]) -> None:
        self.name, self.judgements = folder.name, read_judgements(folder / "qrels.txt")
        self.indexing = _build(folder, index, flags)
        self.index, self.queries, self.extraction = Index.open(index), {}, []
        for id, topic in read_topics(folder / "topics.json").items():
            began = time.perf_counter()
            self.queries[id] = self.index.prepare(**topic)
            self.extraction.append(time.perf_counter() - began)

    def mean_ap(self, search: Callable[[str, PreparedQuery], Sequence[Hit]]) -> float:
        return mean_ap({id: search(id, query) for id, query in self.queries.items()}, self.judgements)

    def stages(self) -> list[str]:
        figures = []
        for left_out, options in STAGES.values():
            index = Index.open(self.index.folder, options={k: v for k, v in options.items() if v is not None})

            def ranked(
                _: str, query: PreparedQuery, index: Index = index, left_out: str | None = left_out
            ) -> Sequence[Hit]:
                features = {part: value for part, value in query.features.items() if part[1] != left_out}
                return index.search(dataclasses.replace(query, features=features), top=DEPTH)

            figures.append(f"{self.mean_ap(ranked):.3f}")
        return figures

    def costs(self) -> list[str]:
        """The size leaves out raw features, which go when a vocabulary freezes, and the vocabularies themselves."""
        facts, segments = self.index.info(), self.index.folder / "segments"
        passing = sum(file.stat().st_size for kind in ("raw", "codebook") for file in segments.glob(f"*-{kind}-*"))
        extraction = statistics.median(self.extraction)
        search = statistics.median(time_of(functools.partial(self.index.search, one)) for one in self.queries.values())
        size = f"{(facts['bytes'] - passing) / facts['keyframes'] / 1e3:.1f} KB"
        times = f"{extraction * 1e3:.0f} ms", f"{search * 1e3:.0f} ms", f"{1 + search / extraction:.2f}x"
        return [facts["keyframes"], *self.indexing, size, *times]

    def confidence(self, absent: list[PreparedQuery]) -> list[str]:
        hits = {id: self.index.search(query, top=DEPTH) for id, query in self.queries.items()}
        right, judged = confident_counts(hits, self.judgements)
        answered = sum(confident_counts({id: found}, self.judgements)[0] > 0 for id, found in hits.items())
        mistaken = sum(any(hit.confident for hit in self.index.search(query, top=DEPTH)) for query in absent)
        return [f"{right} of {judged}", f"{answered} of {len(hits)}", f"{mistaken} of {len(absent)}" if absent else ""]

    def feedback(self) -> list[str]:
        """The control lifts the right ones among as many hits as the played user sees, and drops the wrong ones."""
        seen, rounds = ROUNDS * MARKED_IN_A_ROUND, []

        def control(id: str, query: PreparedQuery) -> Sequence[Hit]:
            hits = list(self.index.search(query, top=DEPTH))
            return [hit for hit in hits[:seen] if self.judgements[id].get(hit.shot, 0) > 0] + hits[seen:]

        def played(id: str, query: PreparedQuery) -> Sequence[Hit]:
            marked = []

            def search(right: list[str], wrong: list[str]) -> list:
                marked[:] = right, wrong
                return self.index.search(query, right=right, wrong=wrong, top=DEPTH)

            hits = play_user(search, self.judgements[id])
            rounds.append(time_of(lambda: self.index.search(query, right=marked[0], wrong=marked[1])))
            return hits

        plain, ours = self.mean_ap(control), self.mean_ap(played)
        saved = f"{1 - (1 - ours) / (1 - plain):.0%}" if plain < 1 else ""
        return [f"{plain:.4f}", f"{ours:.4f}", saved, f"{statistics.median(rounds) * 1e3:.0f} ms"]


def ablation(folder: Path, kept: Path, arguments: argparse.Namespace, variant: list[str]) -> list[str]:
    """The mAP with these settings and, if the set is named for it, after a played user's marks."""
    options, indexed = dict(one.split("=", 1) for one in variant), arguments.channels
    pins = Configuration.new(arguments.preset, indexed.split(",") if indexed else None, {}).pins
    channels = options.pop("channels").split(",") if "channels" in options else None
    stored = [f"--set={k}={v}" for k, v in options.items() if pins(k) or k.startswith("media.") or "vocabulary." in k]
    flags = [*_flags(arguments), *stored]
    index = kept / f"{folder.name}-{arguments.preset}-{hashlib.sha256(repr(flags).encode()).hexdigest()[:8]}"
    _build_once(folder, index, *flags)
    opened, topics = Index.open(index, channels=channels, options=options), read_topics(folder / "topics.json")
    judgements, figures = read_judgements(folder / "qrels.txt"), []
    for feedback in (None, judgements)[: 1 + (folder.name in arguments.feedback)]:
        figures.append(f"{mean_ap(opened.run(topics, feedback=feedback), judgements):.3f}")
    return figures


@functools.cache
def _build_once(folder: Path, index: Path, *flags: str) -> None:
    _build(folder, index, list(flags), whole=False)


def show_ablation(kept: Path, arguments: argparse.Namespace) -> None:
    header = ["mAP"]
    for one in arguments.sets:
        header += [one.name, *(["+ feedback"] if one.name in arguments.feedback else [])]
    rows = [
        [
            " ".join(variant) or arguments.preset,
            *(x for one in arguments.sets for x in ablation(one, kept, arguments, variant)),
        ]
        for variant in [[], *arguments.vary]
    ]
    show_table(header, rows)


def _flags(arguments: argparse.Namespace) -> list[str]:
    channels = [f"--channels={arguments.channels}"] if arguments.channels else []
    return [f"--preset={arguments.preset}", *channels, *(f"--set={setting}" for setting in arguments.settings)]


def _build(folder: Path, index: Path, flags: list[str], whole: bool = True) -> list[str]:
    command = [sys.executable, "-m", "insearch", "index", folder / "media", "--index", index, "--json"]
    command += flags + [f"--{name}={path}" for name, path in shot_table(folder).items()]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        report = json.loads(process.stdout.read() or sys.exit(f"{folder} couldn't be indexed"))
        usage = os.wait4(process.pid, 0)[2]
    if whole and report["missing"]:
        sys.exit(f"every channel is needed: {report['missing']}")
    return [f"{time.perf_counter() - began:.0f} s", f"{usage.ru_maxrss / 1024:.0f} MB"] if report["files"] else ["", ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", dest="settings")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--channels", help="those to index, with commas between them")
    parser.add_argument("--vary", action="append", nargs="+", default=[], metavar="KEY=VALUE", help="one more row")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the indexes between runs")
    parser.add_argument("--feedback", nargs="*", default=[], metavar="NAME", help="the sets on which to play a user")
    parser.add_argument("--mixed", nargs="*", default=[], metavar="NAME", help="the sets made of others' pictures")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        kept = arguments.keep or Path(scratch)
        if arguments.vary or arguments.preset != "default":
            show_ablation(kept, arguments)
            return
        sets = [Labelled(one, kept / one.name, _flags(arguments)) for one in arguments.sets]
        show_table(["mAP", *STAGES], [[one.name, *one.stages()] for one in sets])
        header = ["set", "keyframes", "indexing", "peak memory", "a keyframe", "extraction", "search", "both"]
        show_table(header, [[one.name, *one.costs()] for one in sets])
        some = {one: list(one.queries.values())[:: -(-len(one.queries) // MOST_ABSENT)] for one in sets}
        absent = {one: [q for other in sets if other != one for q in some[other]] for one in sets}
        rows = [[one.name, *one.confidence([] if one.name in arguments.mixed else absent[one])] for one in sets]
        show_table(["set", "confident hits that are right", "topics with one", "absent targets with one"], rows)
        if rows := [[one.name, *one.feedback()] for one in sets if one.name in arguments.feedback]:
            show_table(["set", "control", "feedback", "error saved", "a round"], rows)


if __name__ == "__main__":
    main()
