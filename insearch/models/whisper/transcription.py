"""Speech to timed text with Whisper (Radford et al., 2022), under transformers.

Whisper invents words for silence and music, so Silero's voice detector picks what it hears. Sound is held a passage of
30 seconds at a time, and each word's time comes from the decoder's attention.
"""

import contextlib
import logging
import os
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from insearch.common.extras import install
from insearch.errors import DeviceError, InputError, ModelError
from insearch.media.subtitles.cues import Cue, Transcript
from insearch.media.video.tracks import SAMPLE_RATE
from insearch.models.files import ModelFile, fetch, one_line
from insearch.models.whisper.passages import LONGEST_CUE, Passage, Spans, as_cues, passages
from insearch.native.device import threads
from insearch.store.terms import is_unspaced

log = logging.getLogger(__name__)

_WEIGHTS = "model.safetensors"
_SETTINGS = ("config", "generation_config", "preprocessor_config", "tokenizer", "tokenizer_config")
_PINNED = {
    "openai/whisper-small": (
        "973afd24965f72e36ca33b3055d56a652f456b4d",
        "1d7734884874f1a1513ed9aa760a4f8e97aaa02fd6d93a3a85d27b2ae9ca596b",
    )
}
_LOOPING = 2.4  # the paper's compression ratio, above which a text is the decoder repeating itself


class Whisper:
    def __init__(self, model: str, language: str, device: str) -> None:
        try:
            import torch
            import transformers

            before = torch.get_num_threads()
            import silero_vad  # which sets torch to one thread

            torch.set_num_threads(before)
        except ImportError as error:
            raise ModelError(f"transcribing needs {error.name}", advice=install("transcribe")) from error
        if device == "cuda" and not torch.cuda.is_available():
            raise DeviceError("device cuda can't be used to transcribe: this torch sees no GPU")
        self._device = "cuda" if device != "cpu" and torch.cuda.is_available() else "cpu"
        log.info("transcribing with %s on %s", model, self._device)
        folder, dtype = _folder(model), torch.float16 if self._device == "cuda" else torch.float32
        try:
            with _quiet():
                self._processor: Any = transformers.WhisperProcessor.from_pretrained(folder)
                network, found = transformers.WhisperForConditionalGeneration.from_pretrained(
                    folder, dtype=dtype, use_safetensors=True, output_loading_info=True
                )
            if found["missing_keys"] or not getattr(network.generation_config, "alignment_heads", None):
                raise ValueError("weights or alignment_heads are missing")
        except Exception as error:
            raise ModelError(f"{folder} is damaged or not a Whisper model", advice=one_line(error)) from error
        self._network = network.to(self._device)
        self._prompt = _prompt(network.generation_config, model, language)
        self._detector = silero_vad.load_silero_vad(sequence=True)

    def transcribe(self, sound: Iterable[tuple[float, np.ndarray]], progress: Callable[[float], None]) -> Transcript:
        """The speech in timed pieces of sound. `progress` is given the seconds that are done."""
        cues: list[Cue] = []
        for passage in passages(sound, self._spoken):
            if passage.spoken:
                cues += as_cues(self._words(passage), passage)
            progress(passage.time + len(passage.samples) / SAMPLE_RATE)
        return Transcript(cues)

    def _spoken(self, samples: np.ndarray) -> Spans:
        import silero_vad

        found = silero_vad.get_speech_timestamps_sequence(samples, self._detector, speech_pad_ms=200)
        return [(span["start"], span["end"]) for span in found]

    def _words(self, passage: Passage) -> list[Cue]:
        """Each word with the space before it, timed from the start of the passage."""
        import torch

        heard = np.zeros_like(passage.samples)
        for start, end in passage.spoken:
            heard[start:end] = passage.samples[start:end]
        given = self._processor(heard, sampling_rate=SAMPLE_RATE, return_tensors="pt", return_attention_mask=True)
        given = given.to(self._device, self._network.dtype)
        torch.set_num_threads(threads())
        with torch.inference_mode(), _quiet():
            # Encoding apart spares a second pass to detect the language, and a gigabyte of the encoder's attention.
            self._network.set_attn_implementation("sdpa")
            encoded = self._network.get_encoder()(given["input_features"])
            for extra in ({}, {"no_repeat_ngram_size": 4}):
                result = self._network.generate(
                    encoder_outputs=encoded,
                    attention_mask=given["attention_mask"],
                    return_token_timestamps=True,
                    force_unique_generate_call=True,
                    max_new_tokens=min(440, 20 + 20 * len(heard) // SAMPLE_RATE),
                    num_beams=1,
                    **self._prompt,
                    **extra,
                )
                words = self._joined(result["sequences"][0].tolist(), result["token_timestamps"][0].tolist())
                text = "".join(word.text for word in words).encode()
                if len(text) <= _LOOPING * len(zlib.compress(text)):
                    break
            spoken = sum(end - start for start, end in passage.spoken) / SAMPLE_RATE
            return [] if self._is_invented(encoded, result["sequences"], spoken) else words

    def _is_invented(self, encoded: Any, tokens: Any, seconds: float) -> bool:
        """The paper's test for no speech, except that likelihood can't save a brief noise heard as "you"."""
        logs = self._network(encoder_outputs=encoded, decoder_input_ids=tokens[:, :-1]).logits[0].log_softmax(-1)
        no_speech = logs[0, self._network.generation_config.no_timestamps_token_id - 1].exp()
        said = tokens[0, 1:] < self._processor.tokenizer.eos_token_id
        likelihood = logs.gather(1, tokens[0, 1:, None])[said].mean()
        return bool(no_speech > 0.6 and (seconds < LONGEST_CUE or likelihood < -1))

    def _joined(self, tokens: list[int], ends: list[float]) -> list[Cue]:
        """A token may be part of a word, or even of a character."""
        tokenizer = self._processor.tokenizer
        words: list[Cue] = []
        first = 0
        for last, token in enumerate(tokens):
            text = tokenizer.decode(tokens[first : last + 1], clean_up_tokenization_spaces=False)
            if token >= tokenizer.eos_token_id:
                first = last + 1
            elif not text.endswith("\ufffd") or last - first > 3:
                start, end, first = ends[max(first - 1, 0)], ends[last], last + 1
                if not words or text[:1].isspace() or (text[:1].isalpha() and is_unspaced(text[:1])):
                    words.append(Cue(start, end, text))
                else:
                    words[-1] = Cue(
                        words[-1].start, end if text[:1].isalnum() else words[-1].end, words[-1].text + text
                    )
        return words


def _folder(model: str) -> Path:
    if os.path.isdir(model):  # noqa: PTH112 - never raises
        return Path(model)
    revision, digest = _PINNED.get(model, ("main", None))
    for name in _SETTINGS:
        fetch(ModelFile(model, f"{name}.json", None, revision))
    return fetch(ModelFile(model, _WEIGHTS, digest, revision)).parent


def _prompt(settings: Any, model: str, language: str) -> dict[str, str]:
    """What the decoder is told. A model for English alone is told nothing."""
    known = [token.strip("<|>") for token in getattr(settings, "lang_to_id", None) or ["en"]]
    if language not in ("auto", *known):
        raise InputError(f"speech.language must be auto or one of {', '.join(known)} for {model}, not {language!r}")
    if not getattr(settings, "is_multilingual", False):
        return {}
    return {"task": "transcribe"} | ({} if language == "auto" else {"language": language})


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """transformers prints advice and progress bars of its own."""
    from transformers.utils import logging as theirs

    level, bars = theirs.get_verbosity(), theirs.is_progress_bar_enabled()
    theirs.set_verbosity_error()
    theirs.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        theirs.set_verbosity(level)
        if bars:
            theirs.enable_progress_bar()
