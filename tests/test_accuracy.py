"""The gate on accuracy: a part of each labelled set, searched with the defaults."""

import statistics

import pytest

from insearch import Index
from insearch.formats.topics import read_topics
from insearch.formats.trec import DEPTH, average_precisions, read_judgements

TOPICS, RIGHT_PER_TOPIC, PHOTOS = 12, 5, 110
SLACK = 0.02
"""Of mAP, since processors round the networks differently. One verdict weighs more, so those get three times this."""

# By set: the mAP, the share of confident hits that are right, and the share of right shots that are confident.
MEASURED = {
    "oxford": (0.98, 1.0, 0.434),
    "logos": (0.855, 1.0, 0.598),
    "walk": (0.947, 1.0, 0.293),
    "things": (0.997, 1.0, 0.614),
    "cartons": (0.942, 0.826, 0.816),
    "profiles": (0.981, 1.0, 0.869),
    "soap": (0.98, 1.0, 0.632),
}


def evenly(items, count):
    return items[:: max(len(items) // count, 1)][:count]


def some_photos(folder, judgements):
    """A few right photos for each topic, and others up to PHOTOS."""
    right = [[shot for shot, label in sorted(labels.items()) if label > 0] for labels in judgements.values()]
    chosen = {shot for shots in right for shot in evenly(shots, RIGHT_PER_TOPIC)}
    others = [path.name for path in sorted(folder.iterdir()) if path.name not in chosen]
    return [folder / name for name in [*sorted(chosen), *evenly(others, PHOTOS - len(chosen))]]


@pytest.mark.parametrize("name", MEASURED)
def test_accuracy_has_not_fallen(name, shared_data, dinov2, tmp_path, monkeypatch):
    monkeypatch.setenv("INSEARCH_MODELS", str(shared_data.parent / "models"))
    folder = shared_data / name
    topics = dict(evenly(list(read_topics(folder / "topics.json").items()), TOPICS))
    judgements = {id: labels for id, labels in read_judgements(folder / "qrels.txt").items() if id in topics}
    if name == "soap":
        index = Index.open(tmp_path, create=True)
        index.add(folder / "media/episode1.mp4", shots=folder / "shots.txt", collection=folder / "collection.xml")
    else:
        index = Index.open(tmp_path, create=True, channels=["faces"] if name == "profiles" else ["words", "scene"])
        index.add(some_photos(folder / "media", judgements))
    indexed = {one.shot for file in index.collection.files() for one in index.collection.shots(file.name)}
    judgements = {id: {shot: labels[shot] for shot in labels.keys() & indexed} for id, labels in judgements.items()}
    judgements = {id: labels for id, labels in judgements.items() if max(labels.values(), default=0) > 0}
    hits = {id: index.search(**topics[id], top=DEPTH) for id in judgements}
    precisions = average_precisions({id: [hit.shot for hit in found] for id, found in hits.items()}, judgements)
    sure = [judgements[id].get(hit.shot, 0) for id, found in hits.items() for hit in found if hit.confident]
    right, relevant = sum(label > 0 for label in sure), sum(v > 0 for one in judgements.values() for v in one.values())
    figures = statistics.mean(precisions.values()), right / sum(label >= 0 for label in sure), right / relevant
    mean_ap, precision, recall = MEASURED[name]
    assert figures[0] >= mean_ap - SLACK
    assert figures[1] >= precision - 3 * SLACK and figures[2] >= recall - 3 * SLACK


def test_a_chance_match_with_lettering_gains_little_from_its_copies(shared_data, tmp_path):
    """Some letters of a logo fit a word on a carton, which is in many of the photos."""
    index = Index.open(tmp_path, create=True, channels=["words"])
    index.add(shared_data / "cartons/media")
    topic = read_topics(shared_data / "logos/topics.json")["Intel_1"]
    expanded, direct = (
        [hit.evidence["object"]["words"] for hit in one.search(**topic)]
        for one in (index, Index.open(tmp_path, options={"words.expansions": 0}))
    )
    assert any(one["expanded"] for one in expanded)
    assert max(one["certainty"] for one in expanded) <= 2 * max(one["certainty"] for one in direct)
