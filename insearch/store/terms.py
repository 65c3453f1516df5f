"""Text as it is indexed and searched: terms without case or accents, between single spaces.

In scripts that don't put spaces between words, and in Korean, which joins particles to them, each character is a term
and a word is a phrase of them. So words of any length are found with no dictionary.
"""

import re
import unicodedata
from collections.abc import Callable

PAUSE = ","
"""Stands for any punctuation. The index passes over it."""
RUNS_ON = "\u00b6"
"""The last term of a cue that the cue with the next id follows closely. No text has this term."""

# Marks that writers may leave out. Those of Indic scripts, Thai and kana make other letters, and stay.
_ACCENT = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670\u1ab0-\u1aff\u1dc0-\u1dff"
    "\u20d0-\u20ff\ufe00-\ufe0f\ufe20-\ufe2f\U000e0100-\U000e01ef]"
)
_UNSPACED = re.compile(
    "[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u312f\u31f0-\u31ff\u3400-\u9fff\uac00-\ud7a3"
    "\uf900-\ufaff\U00020000-\U0003ffff]"
)
_PLAIN = dict(zip("øłđðħŧ\u0131æœþ", [*"olddhti", "ae", "oe", "th"], strict=True))
_PAUSES = re.compile(f"{PAUSE}(?: {PAUSE})+")
_LOOK_ALIKES = str.maketrans("0158", "oisb")


class _Table(dict[int, str]):
    """For `str.translate`, filled as characters are met."""

    def __init__(self, rule: Callable[[str], str]) -> None:
        self._rule = rule

    def __missing__(self, code: int) -> str:
        return self.setdefault(code, self._rule(chr(code)))


def _simplified(character: str) -> str:
    category = unicodedata.category(character)
    if character.isspace() or character == "\u200b":
        return " "
    if category == "Cf" or _ACCENT.match(character):
        return ""
    if category == "Nd":
        return str(unicodedata.digit(character))
    is_letter = category[0] in "LNM" and character != "\u02bc"  # which is typed for an apostrophe
    return _PLAIN.get(character, character) if is_letter else f" {PAUSE} "


def is_unspaced(character: str) -> bool:
    """Whether it is a term by itself."""
    return bool(_UNSPACED.match(character))


_SIMPLIFY = _Table(_simplified)
_SEPARATE = _Table(lambda character: f" {character} " if is_unspaced(character) else character)


def terms_of(text: str) -> str:
    """The terms of a text, with its pauses."""
    return _PAUSES.sub(PAUSE, " ".join(_folded(text).translate(_SEPARATE).split())).removeprefix(f"{PAUSE} ")


def words_of(text: str) -> list[tuple[str, ...]]:
    """The terms of each stretch between spaces and punctuation."""
    return [tuple(word.translate(_SEPARATE).split()) for word in _folded(text).split() if word != PAUSE]


def alike_words(terms: str) -> list[str]:
    """The terms without pauses and marks, and with each digit that is often misread as a letter replaced by that."""
    return [term for term in terms.translate(_LOOK_ALIKES).split() if term not in (PAUSE, RUNS_ON)]


def grams_of(terms: str) -> str:
    """The trigrams by which a misread text is found: those of its letters without spaces, and each word's two ends.

    The ends are for short words, in which one wrong letter may spoil all other trigrams.
    """
    letters = "".join(words := alike_words(terms))
    grams = [letters[at : at + 3] for at in range(len(letters) - 2)]
    return " ".join(dict.fromkeys([*grams, *(f"_{word[:2]}" for word in words), *(f"{word[-2:]}_" for word in words)]))


def _folded(text: str) -> str:
    text = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", text.translate(_SIMPLIFY))
