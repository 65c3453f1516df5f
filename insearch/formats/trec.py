"""TREC runs and judgements, and mean average precision as TRECVID computes it."""

import collections
import functools
import logging
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from insearch.errors import InputError
from insearch.media.files.text import read_rows, read_text
from insearch.media.files.xmltree import read_xml

log = logging.getLogger(__name__)

DEPTH = 1000
"""How many shots of a topic count, as at TRECVID."""

_WHOLE = re.compile(r"([-+]?\d{1,18})(?:[.,]0{0,2}|\.0{4,})?")
"""A whole number as a spreadsheet may write it. `1.000` doesn't match, since it may be a thousand."""

Run = Mapping[str, Sequence[str]]
"""Each topic's shots, best first."""
Judgements = Mapping[str, Mapping[str, int]]
"""Each topic's relevance of shots: above 0 is right, 0 wrong, and below 0 junk, which is dropped from a ranking."""
_Entry = tuple[int, float, str]
"""A shot of a run as it is sorted: its rank, its score negated, and its id."""


def format_run(results: Mapping[str, Sequence[tuple[str, float]]]) -> str:
    """Lines of `topic Q0 shot rank score insearch`, from each topic's shots and scores."""
    return "".join(
        f"{topic} Q0 {shot} {rank} {score:.9g} insearch\n"
        for topic, hits in results.items()
        for rank, (shot, score) in enumerate(hits, 1)
    )


def read_run(path: Path) -> Run:
    """TREC's lines or NIST's XML, in order of rank. Scores decide between equal ranks, which some programs write."""
    text = read_text(path)
    lines = map(operator.itemgetter(1), read_rows(path, "topic Q0 shot rank score tag", _ranked, text))
    ranked = collections.defaultdict(list)
    for topic, row in _items(path, text) if re.match(r"\s*<", text) else lines:
        ranked[topic].append(row)
    run, disagreeing = {}, []
    for topic, rows in ranked.items():
        _, costs, run[topic] = zip(*sorted(rows), strict=True)
        if any(map(operator.gt, costs, costs[1:])):
            disagreeing.append(topic)
    if disagreeing:
        fault = "in topic %s of %s, a later rank has a higher score; ranks count here, and scores in trec_eval"
        log.warning(fault, disagreeing[0], path)
    return {topic: list(shots) for topic, shots in run.items()}


def read_judgements(path: Path) -> Judgements:
    judged: dict[str, dict[str, int]] = collections.defaultdict(dict)
    changed = []
    for number, (topic, shot, relevance) in read_rows(path, "topic 0 shot relevance", _judged):
        if judged[topic].setdefault(shot, relevance) != relevance:
            changed.append(number)
            judged[topic][shot] = relevance
    if changed:
        fault = "%s judges %d shots again and differently, first on line %d; the last judgement counts"
        log.warning(fault, path, len(changed), changed[0])
    return dict(judged)


def average_precisions(run: Run, judgements: Judgements, *, keep_junk: bool = False) -> dict[str, float]:
    """For each judged topic, over its first 1,000 results. A topic that the run lacks scores 0.

    A shot that is judged below 0 is dropped, and the shots after it move up, as in the Oxford buildings protocol. With
    `keep_junk` it keeps its rank and counts as wrong, as in `trec_eval`, where such a value means "not judged".
    """
    result = {}
    for topic, relevance in judgements.items():
        found = (relevance.get(shot, 0) for shot in dict.fromkeys(run.get(topic, ())[:DEPTH]))
        counted = (value for value in found if keep_junk or value >= 0)
        ranks = [rank for rank, value in enumerate(counted, 1) if value > 0]
        total = sum(right / rank for right, rank in enumerate(ranks, 1))
        result[topic] = total / max(1, min(DEPTH, len([value for value in relevance.values() if value > 0])))
    return result


def _judged(fields: list[str]) -> tuple[str, str, int]:
    topic, _, shot, relevance = fields
    return topic, shot, _whole(relevance)


def _ranked(fields: list[str]) -> tuple[str, _Entry]:
    if len(fields) == 4:
        raise InputError("it has four fields, as judgements do; a run has lines of 'topic Q0 shot rank score tag'")
    topic, _, shot, rank, score = fields[:5] if len(fields) == 6 else fields
    return topic, (_whole(rank), -float(score.replace(",", ".")), shot)


def _items(path: Path, text: str) -> Iterator[tuple[str, _Entry]]:
    root = read_xml(path, text)
    topics = list(root.iter("videosearchtopicresult"))
    if not topics or len(list(root.iter("videosearchrunresult"))) > 1:
        raise InputError(f"{path} must hold one <videoSearchRunResult> with a <videoSearchTopicResult> for each topic")
    for topic in topics:
        for item in topic.iterfind("item"):
            try:
                yield topic.attrib["tnum"].strip(), (_whole(item.attrib["seqnum"]), 0, item.attrib["shotid"].strip())
            except (KeyError, ValueError):
                raise InputError(f"{path}: each topic needs a tNum, and each <item> a shotId and a seqNum") from None


@functools.lru_cache(4 * DEPTH)  # a file has the same few ranks and relevances again and again
def _whole(field: str) -> int:
    if field.isdecimal() and len(field) < 19:
        return int(field)
    if not (number := _WHOLE.fullmatch(field)):
        raise ValueError(field)
    return int(number[1])
