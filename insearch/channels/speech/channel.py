"""The `speech` channel: what is said in videos, from subtitle files, text tracks and Whisper."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from insearch.channels.base import Channel, Clause, FileBatch, Scope, how_to_add
from insearch.channels.evidence import Evidence, Findings
from insearch.errors import Problem
from insearch.models.runtime import Runtime
from insearch.retrieval.text import SAID, Cues, TextStore, documents_of
from insearch.store import transcripts

if TYPE_CHECKING:
    from insearch.models.whisper.transcription import Whisper
    from insearch.store.writer import Writer

NO_TEXT = (
    "the index has no subtitles, so spoken words find nothing; index the videos again with subtitle files beside "
    f"them, or with the transcribe option. Words that are shown need the ocr channel; {how_to_add('ocr')}"
)


@dataclass(frozen=True)
class SpeechOptions:
    model: str = "openai/whisper-small"
    """The Whisper model that transcribes: a name on the hub, or a folder."""
    language: str = "auto"
    """The language that is spoken, as a code such as `en`; `auto` detects it in each passage."""


class SpeechChannel(Channel):
    Options = SpeechOptions
    kinds = ("text", "keywords")
    reads_keyframes = False

    def __init__(self, options: SpeechOptions, runtime: Runtime) -> None:
        self._options, self._runtime, self.store = options, runtime, TextStore()

    @cached_property
    def _whisper(self) -> "Whisper":
        from insearch.models.whisper.transcription import Whisper

        return Whisper(self._options.model, self._options.language, self._runtime.device)

    def read_files(self, writer: "Writer", files: FileBatch) -> list[Problem]:
        """Subtitles are committed before Whisper is loaded, so a `ModelError` doesn't lose them."""
        from insearch.channels.speech.sources import TextUpdate

        videos, update = dict(transcripts.videos_among(writer.db, files.paths)), TextUpdate(writer, files.only_under)
        on_disk = {path: videos[path] for path in update.read_subtitles(videos, files.progress)}
        update.commit()
        if files.transcribe:
            update.transcribe(
                on_disk, f"{self._options.model} {self._options.language}", self._recognise, files.progress
            )
        return sorted(update.problems)

    def _recognise(self, *arguments: Any) -> Any:
        """Whisper is loaded here, only once a video needs it."""
        return self._whisper.transcribe(*arguments)

    def prepare(self, clause: Clause) -> list[str]:
        return [clause.text]

    def search(self, stored: Cues, query: list[str], scope: Scope) -> Evidence:
        """One row for each shot in which all of the `text` is said, or any of the `keywords`."""
        if scope.kind != "keywords" and stored.is_empty():
            scope.warn(NO_TEXT)
        mentions = stored.find(query, scope.files, any_of=scope.kind == "keywords")
        odds = np.array([mention.odds for mention in mentions])

        def explain(rows: np.ndarray) -> Findings:
            chosen = [mentions[row] for row in rows.tolist()]
            texts, times = np.array(list(map(stored.text_of, chosen)), object), [one.place.time for one in chosen]
            details = {"text": texts, "how": np.full(len(rows), SAID)}
            return Findings(odds[rows] >= 0, details=details, times=np.array(times))

        return Evidence(documents_of(mentions), odds, explain)
