"""Small drawn pictures and videos for the tests of the media stage."""

from fractions import Fraction

import av
import cv2
import numpy as np

from insearch.media.options import MediaOptions
from insearch.media.stream import Damage, Keyframe, Shot, read_frames, read_media

WIDTH, HEIGHT, RATE = 160, 120, 25


def scene(seed, width=WIDTH, height=HEIGHT):
    """Coloured clouds with detail at several scales, and no symmetry."""
    random = np.random.default_rng(seed)
    pixels = np.full((height, width, 3), random.uniform(90, 160, 3), np.float32)
    for cell in (40, 12, 4):
        shape = height // cell + 2, width // cell + 2
        noise = random.normal(0, 24, (*shape, 1)) + random.normal(0, 300 / (60 - cell), (*shape, 3))
        pixels += cv2.resize(noise.astype(np.float32), (width, height), interpolation=cv2.INTER_CUBIC)
    return pixels.clip(0, 255).astype(np.uint8)


def stills(*lengths, seed=0):
    return [picture for k, length in enumerate(lengths) for picture in [scene(seed + k)] * length]


def error(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(float) - b).mean()


def write(path, frames, codec="libx264", *, ticks=None, rate=RATE, format=None, setup=None, muxer=None, **options):
    """`frames` are RGB arrays or PyAV's own, `ticks` their timestamps, and `setup` may change the stream."""
    if codec == "libx264":
        options = {"preset": "veryfast", "crf": "16", "g": "12", **options}
    with av.open(path, "w", format=format, container_options=muxer or {}) as container:
        stream = container.add_stream(codec, rate, options)
        frames = [av.VideoFrame.from_ndarray(f, "rgb24") if isinstance(f, np.ndarray) else f for f in frames]
        context = stream.codec_context
        context.width, context.height = frames[0].width, frames[0].height
        if codec != "libx264":
            context.bit_rate = 2_000_000
        if setup:
            setup(stream)
        for number, frame in enumerate(frames):
            frame.pts, frame.time_base = number if ticks is None else ticks[number], 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_tracks(path, *tracks, rate=RATE, rates=()):
    """A file with a video track for each list of frames. The first is the default; `rates` may give each its own."""
    with av.open(path, "w") as container:
        streams = [
            container.add_stream("libx264", one, {"preset": "veryfast"}) for one in rates or [rate] * len(tracks)
        ]
        for stream, frames in zip(streams, tracks, strict=True):
            stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        streams[0].disposition = av.stream.Disposition.default
        for stream, frames in zip(streams, tracks, strict=True):
            for pixels in frames:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
            container.mux(stream.encode())
    return path


def with_sound(path, codec, sound, seconds=4, tone_from=2.5):
    """A video with another picture in each second, and a tone of 440 Hz and amplitude 0.5."""
    with av.open(path, "w") as container:
        video = container.add_stream(codec, 25, width=WIDTH, height=HEIGHT, bit_rate=2_000_000)
        audio = container.add_stream(sound, 48000, layout="mono")
        times = np.arange(seconds * 48000) / 48000
        tone = (np.sin(2764 * times) * (times >= tone_from) / 2).astype(np.float32)
        for number, picture in enumerate(stills(*[25] * seconds)):
            piece = av.AudioFrame.from_ndarray(tone[None, number * 1920 :][:, :1920], "fltp", "mono")
            piece.sample_rate, piece.time_base, piece.pts = 48000, Fraction(1, 48000), number * 1920
            container.mux(video.encode(av.VideoFrame.from_ndarray(picture, "rgb24")) + audio.encode(piece))
        container.mux(video.encode() + audio.encode())
    return path


class Reading:
    """The events of a file or of a list of frames, sorted by kind and checked against each other."""

    def __init__(self, source, spans=None, rate=RATE, **options):
        if hasattr(source, "is_file"):
            events = list(read_media(source, MediaOptions(**options), spans))
        else:
            events = list(read_frames(((k / rate, frame) for k, frame in enumerate(source)), MediaOptions(**options)))
        self.shots = sorted((event for event in events if isinstance(event, Shot)), key=lambda shot: shot.number)
        self.keyframes = [event for event in events if isinstance(event, Keyframe)]
        self.damage = [event.reason for event in events if isinstance(event, Damage)]
        self.ranges = [(shot.first_frame, shot.last_frame) for shot in self.shots]
        self.times = [(shot.start, shot.end) for shot in self.shots]
        assert [shot.number for shot in self.shots] == list(range(len(self.shots)))
        for keyframe in self.keyframes:
            shot = self.shots[keyframe.shot]
            assert shot.first_frame <= keyframe.frame <= shot.last_frame
            assert keyframe.time is None or shot.start <= keyframe.time < shot.end
            assert keyframe.picture.pixels.flags.c_contiguous and keyframe.picture.pixels.dtype == np.uint8
