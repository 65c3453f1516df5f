"""Fits the verdict's weights: python bench/calibrate.py DATA DISTRACTORS --cache DIR [--write]

DATA has the labelled sets, with `drawn` from `covers.py --drawn`.
DISTRACTORS has a media/ folder with thousands of photos that show none of their targets.
Each set's topics are put to its own index, to the distractors, to an index of ten distractors and to another set's
index. Each set's figures come from a fit that left out all of its topics. `cartons` is the only set with look-alikes
and `walk` the only one with places, so each half of their topics is judged by a fit that left out that half. `--write`
stores the fit to everything. It needs scikit-learn. Use a new cache after changing the search.
"""

import argparse
import collections
import dataclasses
import json
import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from score_sets import indexed, prepared
from sklearn.linear_model import LogisticRegression

from insearch import Hit, Index
from insearch.channels.words.certainty import NEEDED, measures_of
from insearch.formats.topics import read_topics
from insearch.formats.trec import read_judgements
from insearch.search import verdict
from insearch.search.fusion import Judged
from insearch.search.second_look import Likeness

SOUGHT_AS = {"object": ("oxford", "logos", "things", "cartons", "drawn"), "place": ("walk",)}
ABSENT_FROM = {"oxford": "things", "logos": "cartons", "things": "oxford", "cartons": "things", "drawn": "logos"}
"""For each set, another that has none of its targets, but has things of the same kind or in the same style."""
LOOK_ALIKES = "cartons"
HALVED = {"cartons": 2, "walk": 4}
"""Their sorted topics are cut into so many runs, which go to the two halves in turn. `walk` has day, then night."""
CHANNELS = (("words", "scene"), ("scene",))
TOP, TOP_ABSENT = 150, 10
VERIFIED = 3
"""The look-alike model learns from the hits that have at least so many matches beyond chance."""
NEXT_PLACE_COST = 3
"""A wrong hit for a place, other than the best one, weighs as much as this many right ones."""
LOOK_ALIKE_ODDS = 0.27
"""The prior odds that a verified hit is a look-alike. They are fixed, so as not to depend on which sets are at hand."""


class Answer(NamedTuple):
    """The hits of one topic in one index."""

    set: str
    fold: str
    """The topics of one fold are left out together."""
    kind: str
    where: str
    labels: np.ndarray
    relevant: int
    judged: Judged
    measures: dict[str, np.ndarray]


def figures_of(hits: Sequence[Hit], kind: str, channels: Sequence[str]) -> tuple[Judged, dict[str, np.ndarray]]:
    def column(source: str, name: str, missing: float = 0) -> np.ndarray:
        return np.array([hit.evidence[kind].get(source, {}).get(name, missing) for hit in hits], float)

    chance = column("fused", "score").clip(1e-12, 1 - 1e-12)
    likeness = Likeness(*(column("fused", name, np.nan) for name in Likeness._fields))
    measures = {"similarity": column("scene", "similarity"), "layout": column("scene", "aligned")}
    measures |= measures_of(column("words", "certainty")) if "words" in channels else {}
    return Judged(np.log(chance / (1 - chance)), likeness=likeness), measures


def answers_of(folder: Path, kind: str, cache: Path, absent_from: dict[str, Index]) -> Iterator[Answer]:
    own = indexed(folder, cache, "default", {})
    topics = {id: {kind: next(iter(topic.values()))} for id, topic in read_topics(folder / "topics.json").items()}
    (cache / kind).mkdir(exist_ok=True)
    queries, judgements = prepared(own, topics, cache / kind), read_judgements(folder / "qrels.txt")
    for where, index in {"own": own, **absent_from}.items():
        for channels in CHANNELS:
            for number, (id, query) in enumerate(sorted(queries.items())):
                features = {part: its for part, its in query.features.items() if part[1] in channels}
                labels = judgements[id] if where == "own" else {}
                hits = index.search(dataclasses.replace(query, features=features), top=TOP if labels else TOP_ABSENT)
                hits = [hit for hit in hits if labels.get(hit.shot, 0) >= 0]
                fold = folder.name + (
                    str(HALVED[folder.name] * number // len(queries) % 2) if folder.name in HALVED else ""
                )
                right = np.array([labels.get(hit.shot, 0) > 0 for hit in hits])
                relevant = sum(label > 0 for label in labels.values())
                yield Answer(folder.name, fold, kind, where, right, relevant, *figures_of(hits, kind, channels))


def inputs_of(answer: Answer) -> Iterator[verdict.Inputs]:
    """The first models don't learn from look-alikes, which are the second's business."""
    judged, measures, every = answer.judged, answer.measures, np.arange(len(answer.labels))
    if answer.set != LOOK_ALIKES or answer.where != "own":
        inputs = verdict.design_inputs(judged, every, measures, answer.kind == "place")
        yield from (one for one in inputs if one.model != "matches")
        if answer.kind == "object" and "matches" in measures:
            yield from verdict.design_inputs(judged, every, {"matches": measures["matches"]}, False)
    if answer.where == "own":
        second = verdict.look_alike_inputs(judged.likeness)
        yield second._replace(applies=second.applies & (measures.get("matches", 0) >= VERIFIED))


def fit(answers: Sequence[Answer]) -> dict[str, dict[str, float]]:
    rows = collections.defaultdict(list)
    for answer in answers:
        for model, cues, applies in inputs_of(answer):
            table = np.column_stack([*cues.values(), answer.labels])
            rows[model, tuple(cues)].append(table[np.broadcast_to(applies, len(table))])
    weights = {}
    for (model, names), tables in sorted(rows.items()):
        table = np.vstack(tables)
        inputs, right = table[:, :-1], table[:, -1] > 0
        costs = {"other place": NEXT_PLACE_COST, "look-alike": LOOK_ALIKE_ODDS * right.sum() / (~right).sum()}
        fitted = LogisticRegression(C=10).fit(inputs, right, np.where(right, 1, costs.get(model, 1)))
        values = np.append(fitted.intercept_, fitted.coef_).round(3).tolist()
        weights[model] = dict(zip(("bias", *names), values, strict=True))
    # Without `scene`, the option `words.certainty` says where confidence begins, so only the slope is the fit's.
    at_threshold = weights["matches"]["matches"] * np.log1p(NEEDED)
    weights["matches"]["bias"] = round(np.log(verdict.CONFIDENT / (1 - verdict.CONFIDENT)) - at_threshold, 3)
    return weights


def report(answers: Sequence[Answer]) -> None:
    fits = {fold: fit([one for one in answers if one.fold != fold]) for fold in {one.fold for one in answers}}
    print("set, kind, channels: confident hits right; right shots confident; topics with one; absent topics with one")
    for key in dict.fromkeys((one.set, one.kind, "matches" in one.measures) for one in answers):
        sure: dict[str, list[np.ndarray]] = {}
        own = [one for one in answers if (one.set, one.kind, "matches" in one.measures) == key]
        for one in own:
            chances = verdict.probabilities(
                one.judged, np.arange(len(one.labels)), one.measures, one.kind == "place", fits[one.fold]
            )
            sure.setdefault(one.where, []).append(one.labels[chances >= verdict.CONFIDENT])
        labels, relevant = np.concatenate(sure["own"]), sum(one.relevant for one in own)
        absent = ", ".join(
            f"{sum(map(bool, map(len, its)))} in {where}" for where, its in sure.items() if where != "own"
        )
        print(
            f"{key[0]:8} {key[1]:6} {'both' if key[2] else 'scene':5}",
            f"{labels.sum() / max(len(labels), 1):6.1%} of {len(labels):4}; {labels.sum() / relevant:6.1%};",
            f"{sum(map(np.any, sure['own'])):3} of {len(sure['own']):3}; {absent}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("distractors", type=Path)
    parser.add_argument("--cache", type=Path, required=True, help="as in score_sets.py; it also keeps the hits")
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    cache, answers = arguments.cache / "default", []
    few = Index.open(cache / "ten distractors", create=True)
    few.add(sorted((arguments.distractors / "media").iterdir())[::97][:10])
    absent_from = {"thousands": indexed(arguments.distractors, cache / "distractors", "default", {}), "ten": few}
    for kind, names in SOUGHT_AS.items():
        for name in names:
            if not (kept := cache / name / f"{kind} answers.pickle").exists():
                others = [ABSENT_FROM[name]] if name in ABSENT_FROM else []
                indexes = absent_from | {
                    one: indexed(arguments.data / one, cache / one, "default", {}) for one in others
                }
                kept.write_bytes(pickle.dumps(list(answers_of(arguments.data / name, kind, cache / name, indexes))))
            answers += pickle.loads(kept.read_bytes())
    report(answers)
    print(text := json.dumps(fit(answers), indent=2))
    if arguments.write:
        Path(verdict.__file__).with_suffix(".json").write_text(text + "\n")


if __name__ == "__main__":
    main()
