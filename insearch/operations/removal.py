"""Erasing files from an index. One commit hides them, and the next writer finishes what a kill cut short."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path

from insearch.analysis.people.library import People
from insearch.channel_set import ChannelSet
from insearch.common.progress import Progress
from insearch.config import Configuration
from insearch.errors import InputError, StoreError
from insearch.saved.searches import SavedSearches
from insearch.store import links, removed
from insearch.store.reader import absolute
from insearch.store.segments import SegmentStorage
from insearch.store.writer import Writer, writing

log = logging.getLogger(__name__)


def remove(folder: Path, paths: Iterable[str], device: str, progress: Progress) -> list[str]:
    with writing(folder) as writer:
        Configuration.stored(writer.settings())  # refuses before anything is hidden, if a channel can't be erased
        files: set[int] = set()
        with_problems: set[str] = set()
        for path in paths:
            found, problems = _select(writer, path)
            files.update(found)
            with_problems.update(problems)
            if found or problems:
                continue
            cause = f"no indexed file lies within {path}"
            if not writer.count_unerased():
                advice = "it was taken as a path; give the full path of the file that has it for a name"
                raise InputError(cause, advice=advice if writer.files_named(path) else "")
            log.warning("%s; an earlier removal is being finished", cause)  # as when a killed command is given again
        erased = sorted(with_problems.union(map(writer.remove_file, files)))
        writer.note_unerased(len(erased))
        writer.commit()
        finish_erasing(writer, device, progress)
    return erased


def _select(writer: Writer, path: str) -> tuple[list[int], list[str]]:
    """The ids of the indexed files that a path stands for, and the paths of the files whose problems it has dropped.

    It counts as a name in the index only if it is no path: otherwise, once a file had been removed, its relative path
    could go on to erase the file of another folder that has it for a name.
    """
    place = str(absolute(path))
    places = [place, *links.reached_under(writer.db, path)]
    files = [file.id for one in places for file in writer.files_under(one).values()]
    problems = [file for one in places for file in writer.remove_problems(one)]
    was_removed = bool(removed.traces_at(writer.db, writer.folder, place))
    if not (files or problems or was_removed):
        decoded = [file.id for file in writer.files_under(path).values()]
        return decoded if os.path.lexists(path) else writer.files_named(path), []
    if files and not was_removed and not writer.file_at(place):  # a folder, which may be deleted next
        removed.remember(writer.db, writer.folder, place)
    return files, problems


def finish_erasing(writer: Writer, device: str, progress: Progress) -> None:
    """If any file has been removed, erase it and all other deleted ones, among which are its earlier versions."""
    if not writer.count_unerased():
        return
    channels = ChannelSet.stored(writer, device)
    concepts = channels.concepts(writer.folder)
    concepts.forget(writer)
    for name, channel in channels.chosen.items():
        channel.store.erase(writer.storage(name), progress)
        writer.commit()  # which frees the old segments' space
    for name in writer.storage_names():
        _require_erased(writer.storage(name))
    SavedSearches(writer.folder).erase(writer)
    People(writer.folder).erase(writer)
    writer.erase()
    concepts.refresh(writer, progress)


def _require_erased(storage: SegmentStorage) -> None:
    """Raises if a deleted file is left in a segment. The rows that hide such files are about to be dropped."""
    for segment in storage.all():
        if "documents" in (arrays := segment.load()) and not storage.is_kept(arrays["documents"]).all():
            raise StoreError(f"{segment.path} still holds a removed file, and this program can't rewrite it")
