"""TREC runs and judgements, and mean average precision as TRECVID computes it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from insearch.errors import InputError
from insearch.media.text import read_text

DEPTH = 1000

Run = Mapping[str, Sequence[str]]
"""Each topic's shots, best first."""
Judgements = Mapping[str, Mapping[str, int]]
"""Each topic's relevance of shots: above 0 is right, 0 wrong, and below 0 junk, which is dropped from a ranking."""


def format_run(results: Mapping[str, Sequence[tuple[str, float]]]) -> str:
    """Lines of `topic Q0 shot rank score insearch`, from each topic's shots and scores."""
    return "".join(
        f"{topic} Q0 {shot} {rank} {score:.9g} insearch\n"
        for topic, hits in results.items()
        for rank, (shot, score) in enumerate(hits, 1)
    )


def read_run(path: Path) -> Run:
    ranked: dict[str, list[tuple[int, str]]] = {}
    for topic, shot, rank in _rows(path, "topic Q0 shot rank score tag", range(5, 7)):
        ranked.setdefault(topic, []).append((rank, shot))
    return {topic: [shot for _, shot in sorted(pairs)] for topic, pairs in ranked.items()}


def read_judgements(path: Path) -> Judgements:
    judged: dict[str, dict[str, int]] = {}
    for topic, shot, relevance in _rows(path, "topic 0 shot relevance", range(4, 5)):
        judged.setdefault(topic, {})[shot] = relevance
    return judged


def average_precisions(run: Run, judgements: Judgements) -> dict[str, float]:
    """For each judged topic, over its first 1,000 results. A topic that the run lacks scores 0."""
    result = {}
    for topic, relevance in judgements.items():
        counted = [shot for shot in dict.fromkeys(run.get(topic, ())[:DEPTH]) if relevance.get(shot, 0) >= 0]
        right, total = 0, 0.0
        for rank, shot in enumerate(counted, 1):
            if relevance.get(shot, 0) > 0:
                right += 1
                total += right / rank
        result[topic] = total / max(1, min(DEPTH, sum(value > 0 for value in relevance.values())))
    return result


def _rows(path: Path, layout: str, lengths: range) -> Iterator[tuple[str, str, int]]:
    """The first, third and fourth field of each line. A shot's id is percent-encoded, so it holds no separator."""
    empty = True
    for number, line in enumerate(read_text(path).splitlines(), 1):
        fields = line.split() if len(line.split()) in lengths else re.findall(r"[^\s,;]+", line)
        if not fields:
            continue
        fields = [field.strip('",;') for field in fields]
        if len(fields) not in lengths or not re.fullmatch(r"[-+]?\d{1,18}(\.0*)?", fields[3]):
            raise InputError(f"{path}, line {number}: expected '{layout}', not {line.strip()[:80]!r}")
        empty = False
        yield fields[0], fields[2], int(fields[3].partition(".")[0])
    if empty:
        raise InputError(f"{path} is empty; expected lines of '{layout}'")
