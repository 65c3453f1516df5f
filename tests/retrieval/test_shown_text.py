"""Finding words in text that may have been misread. No model is needed, since the lines are given."""

import functools
import random

import pytest

from insearch import Index
from insearch.retrieval.misreadings import EDIT, LEFT_OVER, Texts
from insearch.store import lettering
from insearch.store.lettering import Line
from insearch.store.writer import NewKeyframe, writing

PAGE = [f"line {number} of a long page that has several cues" for number in range(6)]
PHOTOS = {
    "exact": ["Anna Bergstrom"],
    "joined": ["AnnaBergstrom"],
    "misread": ["Anna Bergstrorn"],
    "two lines": ["NEWS", "Anna", "Bergstrom"],
    "apart": ["Bergstrom, Anna"],
    "other": ["Hanna Lindqvist"],
    "plate": ["KX58 OBT"],
    "next plate": ["KX59 OBT"],
    "short": ["cot"],
    "chinese": ["北京欢迎你"],
    "page": [*PAGE[:2], "ends with a purple", "elephant that begins the next cue of this page, and goes on", *PAGE[2:]],
}


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """Line n of a photo lies from 10n to 10n + 10 pixels down."""
    index = Index.open(tmp_path_factory.mktemp("shown"), create=True, channels=["ocr"])
    with writing(index.folder) as writer:
        for name, texts in PHOTOS.items():
            file = writer.begin_file(f"/{name}", name, 1, 1, None, None)
            writer.add_shot(file, 0, name, (0, 0), (None, None))
            ((keyframe, _, _),) = writer.add_keyframes([NewKeyframe(file, 0, 0, None, 100, 100, b"")]).tolist()
            lines = [Line(text, (0, n / 10, 1, (n + 1) / 10)) for n, text in enumerate(texts)]
            lettering.add(writer.db, "ocr", keyframe, lines)
            writer.finish_file(file, f"/{name}", [])
        writer.commit()
    return index


def confident(index, text, **more):
    return [hit.shot for hit in index.search(text=text, **more) if hit.confident]


def test_a_misread_letter_and_a_lost_space_are_forgiven_and_rank_below_the_exact_words(index):
    found = confident(index, "anna bergström")
    assert set(found[:2]) == {"exact", "two lines"} and set(found[2:]) == {"joined", "misread", "apart"}
    assert found.index("joined") < found.index("misread")
    assert {"exact", "joined"} <= set(confident(index, "AnnaBergstrom"))
    assert confident(index, "anna bergstrom", within="/misread") == ["misread"]


def test_another_number_or_short_word_is_not_a_match(index):
    assert confident(index, "KX58OBT") == confident(index, "kx58 0bt") == ["plate"]
    assert not index.search(text="cat") and confident(index, "cot") == ["short"]
    assert confident(index, "欢迎") == ["chinese"]


@pytest.mark.parametrize(
    ("text", "shot", "words", "rows"),
    [
        ("anna bergstrom", "two lines", "Anna Bergstrom", [10, 30]),
        ("bergstron", "two lines", "Bergstrom", [20, 30]),
        ("purple elephant", "page", " ".join(PHOTOS["page"][2:4]), [20, 40]),
    ],
)
def test_the_box_and_the_words_are_those_of_the_lines_that_match(index, text, shot, words, rows):
    (hit,) = index.search(text=text, within=f"/{shot}")
    assert (hit.shown, hit.box[1::2]) == (words, rows)


@functools.cache
def edits(a, b):
    if not a or not b:
        return len(a + b)
    return min(edits(a[1:], b) + 1, edits(a, b[1:]) + 1, edits(a[1:], b[1:]) + (a[0] != b[0]))


def least_cost(words, letters):
    """By trying every stretch."""
    text, edges = "".join(words), [len("".join(words[:count])) for count in range(len(words) + 1)]
    return min(
        EDIT * edits(text[start:end], letters)
        + LEFT_OVER[min(start - max(edge for edge in edges if edge <= start), 3)]
        + LEFT_OVER[min(min(edge for edge in edges if edge >= end) - end, 3)]
        for start in range(len(text) + 1)
        for end in range(start, len(text) + 1)
    )


@pytest.mark.parametrize("seed", range(20))
def test_costs_are_those_of_the_best_stretch_of_each_text(seed):
    chance = random.Random(seed)

    def word():
        return "".join(chance.choices("abc", k=chance.randint(1, 6)))

    texts, letters = [[word() for _ in range(chance.randint(1, 3))] for _ in range(5)], word()
    assert Texts(texts).costs(letters).tolist() == [least_cost(words, letters) for words in texts]
