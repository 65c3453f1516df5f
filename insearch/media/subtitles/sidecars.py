"""Which subtitle files belong to which video, by their names."""

import os
import re
from collections.abc import Collection, Iterator

from insearch.media.files.finding import is_named_as_video, name_key

_EXTENSIONS = "srt vtt ass ssa ttml dfxp itt xml sub sbv smi sami scc mcc mpl mpl2 aqt jss lrc pjs rt stl sup"
SUBTITLE_ENDINGS = tuple(f".{extension}" for extension in _EXTENSIONS.split())
_ENDINGS = (*SUBTITLE_ENDINGS, ".txt")
"""MicroDVD, MPL2 and TMPlayer subtitles are often named as plain text."""
_FOLDERS = ("sub", "subs", "subtitle", "subtitles", "captions", "transcripts")
_LABELS = (
    "ar bg ca cs da de el en es et fa fi fr he hi hr hu id it ja jp ko lt lv ms nb nl no pl pt ro ru sk sl sr sv th tr "
    "uk vi zh ara chi chs cht cze dan deu dut eng fin fra fre ger gre heb hin hun ind ita jpn kor nld nor pol por rus "
    "spa swe tha tur ukr vie zho arabic chinese czech danish dutch english finnish french german greek hebrew hindi "
    "hungarian indonesian italian japanese korean norwegian polish portuguese romanian russian spanish swedish thai "
    "turkish ukrainian vietnamese cc sdh forced sub subs subtitles captions transcript"
)
_LABEL = rf"(?:{'|'.join(_LABELS.split())})(?:[-_](?:[a-z]{{2}}|han[st]|419))?"
_LAST_TAG = re.compile(rf"(?:(?:\.\d\d?)?[-_ .(\[]+{_LABEL}(?:\.\d\d?)?[)\]]?|\.[^.\d]+)\Z")
"""A language after any separator, or anything but a number after a dot: `film.part2` is another film."""
_ONLY_LABELS = re.compile(rf"(?:\d+[-_ .]+)?{_LABEL}(?:[-_ .(\[]+{_LABEL}[)\]]?)*")


def find_subtitles(folder: str, videos: Collection[str]) -> dict[str, list[str]]:
    """For each of the named videos that is in `folder`, its subtitle files as paths relative to that folder.

    A file goes to the video that shares the longest part of its name. Raises `OSError` if a folder can't be listed.
    """
    names = _listing(folder)
    found: dict[str, list[str]] = {name: [] for name in names if name in videos}
    candidates = [name for name in names if (low := name.lower()).endswith(_ENDINGS) or low in _FOLDERS]
    if not candidates:
        return found
    everyone = [name for name in names if name in videos or is_named_as_video(name)]
    owners: dict[str, list[str]] = {}
    for video in everyone:
        for key in {name_key(video), _stem(video)}:
            owners.setdefault(key, []).append(video)
    for name in candidates:
        inside = name.lower() in _FOLDERS
        for path, whose in _in_folder(folder, name, owners, everyone) if inside else [(name, _whose(name, owners))]:
            for video in whose:
                if video in found:
                    found[video].append(path)
    return found


def _in_folder(
    folder: str, subs: str, owners: dict[str, list[str]], everyone: list[str]
) -> Iterator[tuple[str, list[str]]]:
    """`Subs/film.en.srt`, `Subs/film/2_English.srt`, and `Subs/English.srt` where there is only one video."""
    for name in _listing(f"{folder}/{subs}"):
        if name.lower().endswith(_ENDINGS):
            alone = len(everyone) == 1 and _ONLY_LABELS.fullmatch(_stem(name))
            yield f"{subs}/{name}", everyone if alone else _whose(name, owners)
        elif name_key(name) in owners:
            for inner in _listing(f"{folder}/{subs}/{name}"):
                if inner.lower().endswith(_ENDINGS):
                    yield f"{subs}/{name}/{inner}", owners[name_key(name)]


def _whose(name: str, owners: dict[str, list[str]]) -> list[str]:
    stem = _stem(name)
    while stem not in owners and (tag := _LAST_TAG.search(stem)):
        # A tag that takes a number with it must not pass over the video that the number names.
        numbered = stem[: tag.start()] + re.split(r"(?<=\d)\D", tag[0])[0]
        stem = numbered if numbered in owners else stem[: tag.start()]
    return owners.get(stem, [])


def _listing(folder: str) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if name[0] != "."]  # noqa: PTH208 - no Path for each file
    except (FileNotFoundError, NotADirectoryError):
        return []


def _stem(name: str) -> str:
    return name_key(name.rpartition(".")[0] or name)
