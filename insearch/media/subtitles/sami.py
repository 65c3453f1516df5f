"""SAMI, Microsoft's HTML-like subtitles. One file often holds several languages, each as a class of paragraphs."""

import re

from insearch.media.subtitles.cues import Cue, Transcript, until_next, without_tags
from insearch.media.subtitles.rolling import transcript_of

_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
_SYNC = re.compile(r"<sync\b([^<>]*)>", re.IGNORECASE)
_PARAGRAPH = re.compile(r"<p\b([^<>]*)>", re.IGNORECASE)
_MILLISECONDS = re.compile(r"(\d{1,10}(?:\.\d+)?)(?:ms)?")


def parse_sami(text: str) -> Transcript:
    """A paragraph lasts until the next one of its language, which may be blank, or until its `End`."""
    languages: dict[str, list[Cue]] = {}
    faults = []
    parts = _SYNC.split(_COMMENT.sub("", text))
    for sync, body in zip(parts[1::2], parts[2::2], strict=True):
        start, end = (_MILLISECONDS.fullmatch(_attribute(sync, name)) for name in ("start", "end"))
        if not start:
            faults.append(f"{f'<SYNC{sync}>'[:60]!r} has no start in milliseconds")
            continue
        seconds = float(start[1]) / 1000
        for language, words in _paragraphs(body).items():
            cue = Cue(seconds, max(seconds, float(end[1]) / 1000) if end else float("inf"), without_tags(words))
            languages.setdefault(language, []).append(cue)
    clearing = [cue for cue in languages.get("", ()) if not cue.text]  # a blank without a class clears every language
    return transcript_of((until_next(cues + clearing) for cues in languages.values()), faults)


def _paragraphs(body: str) -> dict[str, str]:
    """The markup of one SYNC element by class. A paragraph with `ID=Source` names the speaker and isn't spoken."""
    loose, *parts = _PARAGRAPH.split(body)
    found = {"": loose} if not parts or without_tags(loose) else {}
    for attributes, markup in zip(parts[::2], parts[1::2], strict=True):
        if _attribute(attributes, "id") != "source":
            language = _attribute(attributes, "class")
            found[language] = f"{found.get(language, '')} {markup}"
    return {language: re.sub(r"(?i)&nbsp\b;?", " ", markup) for language, markup in found.items()}


def _attribute(attributes: str, name: str) -> str:
    found = re.search(rf"\b{name}\s*=\s*[\"']?([^\s\"']*)", attributes.lower())
    return found[1] if found else ""
