"""What a video file holds besides pictures: its text tracks, its closed captions and its sound."""

import contextlib
import itertools
import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from insearch.errors import MediaError
from insearch.media.images.opening import open_image
from insearch.media.picture import reading
from insearch.media.subtitles.captions import CODECS, decode_captions, triplets_in
from insearch.media.subtitles.cues import Cue, Transcript, until_next, without_overrides
from insearch.media.subtitles.rolling import transcript_of
from insearch.media.video.container import READ_ATTEMPTS, open_container, origin_of
from insearch.media.video.timeline import timeline

if TYPE_CHECKING:
    from av import Packet
    from av.container import InputContainer

SAMPLE_RATE = 16000
"""Samples per second, as Whisper takes them."""
PROBED_BYTES, PROBED_PACKETS = 8 << 20, 1800
"""How much of a video stream's start is searched for captions. Broadcasts carry their padding in every frame."""

_NO_END = 1 << 31
"""Milliseconds. FFmpeg gives a cue that has no end a duration beyond this."""

Stamped = tuple[float | None, float, bytes]
"""A frame's timestamp and duration in seconds, and its caption triplets."""


def read_text_tracks(path: str) -> Transcript:
    """The cues of each text track, then the video's closed captions. Its `problem` names any track left out."""
    with _opened(path) as container:
        if container is None:
            return Transcript([])
        left_out = [_track_name(stream) for stream in container.streams.subtitles if not _is_text(stream)]
        has_tracks = len(left_out) < len(container.streams.subtitles)
        tracks = decode_captions(_captions_in_video(container))
    faults: list[str] = []
    if has_tracks:
        with reading(path), open_container(path) as container:
            texts, faults = decode_tracks(container, origin_of(container))
        tracks = texts + tracks
    cues, problem = transcript_of(tracks, faults)
    if left_out:
        named = f"track {left_out[0]} is" if len(left_out) == 1 else f"tracks {', '.join(left_out)} are"
        problem = "; ".join(filter(None, (f"subtitle {named} left out, since only plain text can be read", problem)))
    return Transcript(cues, problem)


def decode_tracks(container: "InputContainer", origin: float) -> tuple[list[list[Cue]], list[str]]:
    """The cues of each text track, in seconds after `origin`, and a line for each cue that can't be decoded."""
    import av

    streams = list(filter(_is_text, container.streams.subtitles))
    tracks: dict[int, list[Cue]] = {stream.index: [] for stream in streams}
    captions: dict[int, list[tuple[float, bytes]]] = {}
    faults = []
    is_caption = {stream.index: stream.codec_context.name == "cc_dec" for stream in streams}
    for packet in _packets(container, streams):
        try:
            if is_caption[packet.stream_index]:
                time = float((packet.pts or 0) * (packet.time_base or 0)) - origin
                captions.setdefault(packet.stream_index, []).append((time, bytes(packet)))
            else:
                tracks[packet.stream_index] += _decoded(packet, origin)
        except av.FFmpegError:
            faults.append(f"subtitle track {packet.stream_index} has a cue that can't be decoded")
    channels = itertools.chain.from_iterable(map(decode_captions, captions.values()))
    return [*map(until_next, tracks.values()), *channels], faults


def _is_text(stream: Any) -> bool:
    return bool(stream.codec_context and stream.codec_context.codec.text_sub)


def _track_name(stream: Any) -> str:
    facts = ", ".join(filter(None, (stream.codec_context and stream.codec_context.name, stream.language)))
    return f"{stream.index} ({facts})" if facts else str(stream.index)


def _decoded(packet: Any, origin: float) -> list[Cue]:
    if not (shown := packet.stream.codec_context.decode2(packet)):
        return []
    events = (event.ass.decode(errors="replace").split(",", 8)[-1] for event in shown)
    start, end = (
        round(shown.pts / 1e6 + ms / 1e3 - origin, 6) for ms in (shown.start_display_time, shown.end_display_time)
    )
    has_end = 0 < shown.end_display_time < _NO_END
    return [Cue(start, end if has_end else math.inf, " ".join(map(without_overrides, events)).strip())]


def _captions_in_video(container: "InputContainer") -> Iterator[tuple[float, bytes]]:
    """The caption triplets of each frame, with its time. A video with none at its start isn't read any further."""
    stream = container.streams.best("video")
    if stream is None or stream.codec_context is None or stream.codec_context.name not in CODECS:
        return
    packets, probed, size = _packets(container, [stream]), [], 0
    for packet in packets:
        probed.append(packet)
        if triplets_in(memoryview(packet)):
            break
        if (size := size + packet.size) > PROBED_BYTES or len(probed) == PROBED_PACKETS:
            return
    else:
        return
    # AVI and raw streams don't stamp the order in which frames are shown, so only the decoder knows it.
    is_stamped = container.start_time is not None and container.format.name != "avi"
    in_order = _sorted_packets if is_stamped else _decoded_frames
    for time, _, triplets in timeline(in_order(itertools.chain(probed, packets), stream, origin_of(container))):
        yield time, triplets


def _sorted_packets(packets: Iterable["Packet[Any]"], stream: Any, origin: float) -> Iterator[Stamped]:
    """Frames are stored out of order only between key frames. Across those, timestamps may start again."""
    period, time = 1 / float(stream.guessed_rate or 25), 0.0
    group: list[tuple[float, float, bytes]] = []
    for packet in packets:
        if packet.is_keyframe:
            yield from sorted(group, key=lambda frame: frame[0])
            group = []
        time = time if packet.pts is None else float(packet.pts * stream.time_base) - origin
        group.append((time, period, triplets_in(memoryview(packet))))
    yield from sorted(group, key=lambda frame: frame[0])


def _decoded_frames(packets: Iterable["Packet[Any]"], stream: Any, origin: float) -> Iterator[Stamped]:
    import av

    period = 1 / float(stream.guessed_rate or 25)
    for packet in itertools.chain(packets, [None]):
        with contextlib.suppress(av.FFmpegError):
            for frame in stream.codec_context.decode(packet):
                yield None, period, bytes(frame.side_data.get("A53_CC") or b"")


def sound_tracks(path: str) -> list[tuple[int, Any]]:
    """The sample rate and PyAV's channel layout of each sound track that can be decoded, the main one first."""
    with _opened(path) as container:
        codecs = [one.codec_context for one in _sound_streams(container) if one.codec_context is not None]
        return [(codec.sample_rate, codec.layout) for codec in codecs if codec.layout.nb_channels]


def _sound_streams(container: "InputContainer | None") -> list[Any]:
    """The main one first, and last those that can't be decoded."""
    import av

    def order(stream: Any) -> tuple[bool, bool]:
        is_unusable = stream.codec_context is None or not stream.codec_context.layout.nb_channels
        return is_unusable, not stream.disposition & av.stream.Disposition.default

    return sorted(container.streams.audio, key=order) if container else []


def read_sound(path: str, rate: int = SAMPLE_RATE) -> Iterator[tuple[float, np.ndarray]]:
    """The main sound track in short pieces: when each begins, and its mono float32 samples at `rate`."""
    return ((time, channels[0]) for time, channels in read_channels(path, rate, "mono"))


def read_channels(
    path: str, rate: int, layout: str, start: float = 0, track: int = 0
) -> Generator[tuple[float, np.ndarray], None, None]:
    """One of the `sound_tracks` in short pieces: when each begins, and its float32 (channels, samples) at `rate`.

    With `start`, they begin at about that time. That works only in a file whose timestamps never start again.
    """
    import av

    with _opened(path) as container:
        if container is None or not container.streams.audio:
            return
        stream = _sound_streams(container)[track]
        if stream.codec_context is None:
            raise MediaError(path, "there is no decoder for its sound")
        if start > 0:
            container.seek(round((start + origin_of(container)) * 1e6))
        form, resampler = None, av.AudioResampler()
        for time, _, frame in timeline(_stamped_sound(container, stream)):
            if form != (form := (frame.format.name, frame.layout.name, frame.sample_rate)):  # as at an advert break
                resampler = av.AudioResampler("fltp", layout, rate)
            frame.pts = None
            for piece in resampler.resample(frame):
                yield time, piece.to_ndarray()


def _stamped_sound(container: "InputContainer", stream: Any) -> Iterator[tuple[float | None, float, Any]]:
    import av

    for packet in _packets(container, [stream]):
        with contextlib.suppress(av.FFmpegError):
            for frame in packet.decode():
                time = None if frame.time is None else frame.time - origin_of(container)
                yield time, frame.samples / frame.sample_rate, frame


@contextlib.contextmanager
def _opened(path: str) -> Iterator["InputContainer | None"]:
    """The file's streams, or None if it is an animated picture."""
    with reading(path):
        if (image := open_image(path)) is not None:
            image.close()
            yield None
        else:
            with open_container(path) as container:
                yield container


def _packets(container: "InputContainer", streams: Sequence[Any]) -> Iterator["Packet[Any]"]:
    """The packets of `streams`, skipping damage. Where the format allows, other streams aren't read from the disk."""
    import av

    wanted = {stream.index for stream in streams}
    for stream in container.streams:
        if stream.index not in wanted:
            stream.discard = av.stream.Discard.all
    for _ in range(READ_ATTEMPTS if streams else 0):
        with contextlib.suppress(av.FFmpegError):
            yield from (packet for packet in container.demux(*streams) if packet.size)
            return
