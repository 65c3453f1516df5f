"""The `ocr` channel's figures: python bench/ocr.py DATA {signs,speed,straps,scale}

DATA has the labelled sets. RapidOCR is the peer, and its wheel supplies the models to both sides.

signs   the mAP of `--text` on that set
speed   CPU seconds on one thread beside RapidOCR, on the keyframes of the videos of `cuts` and `reuse`
straps  how many names are found that are drawn on real footage for two seconds each
scale   the time of a search among 200,000 keyframes of made-up text
"""

import argparse
import difflib
import itertools
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
import rapidocr
from PIL import Image, ImageDraw, ImageFont
from score_sets import confident_counts, mean_ap

from insearch import Index
from insearch.channels.base import FrameBatch
from insearch.channels.ocr.channel import OcrChannel, OcrOptions
from insearch.common.shared_setting import single_threaded
from insearch.formats.topics import read_topics
from insearch.formats.trec import DEPTH, read_judgements
from insearch.media.drawing import write_video
from insearch.media.options import MediaOptions
from insearch.media.stream import Decoding, Keyframe, read_media
from insearch.models.runtime import Runtime
from insearch.store import lettering
from insearch.store.terms import words_of
from insearch.store.writer import NewKeyframe, writing

MODELS = str(Path(rapidocr.__file__).with_name("models"))


def new_index(scratch: Path) -> Index:
    return Index.open(scratch / "index", create=True, channels=["ocr"], options={"ocr.model": MODELS}, device="cpu")


def signs(data: Path, scratch: Path, arguments: argparse.Namespace) -> None:
    (index := new_index(scratch)).add(data / "signs/media")
    judgements = read_judgements(data / "signs/qrels.txt")
    hits = {id: index.search(**topic, top=DEPTH) for id, topic in read_topics(data / "signs/topics.json").items()}
    print(
        "mAP {:.3f}; {} of {} confident hits are right".format(
            mean_ap(hits, judgements), *confident_counts(hits, judgements)
        )
    )


def keyframes_of(video: Path, glimpses: bool) -> tuple[list[Keyframe], float]:
    began = time.process_time()
    events = read_media(video, MediaOptions(), decoding=Decoding(cores=1, glimpses=glimpses))
    return [event for event in events if isinstance(event, Keyframe)], time.process_time() - began


def speed(data: Path, scratch: Path, arguments: argparse.Namespace) -> None:
    """Our time includes watching for glimpses and reading them. Neither side's includes decoding."""
    peer = rapidocr.RapidOCR(params={"EngineConfig.onnxruntime.intra_op_num_threads": 1, "Global.log_level": "error"})
    (channel := OcrChannel(OcrOptions(MODELS), Runtime("cpu"))).load()
    ours = theirs = 0.0
    counts, agreed = np.zeros(3, int), []
    for video in sorted([*data.glob("cuts/*.mp4"), *data.glob("reuse/*/*.mp4")]):
        keyframes, seconds = keyframes_of(video, True)
        began = time.process_time()
        lines = [channel.extract(FrameBatch([keyframe], "cpu"))[0] for keyframe in keyframes]
        ours += time.process_time() - began + seconds - keyframes_of(video, False)[1]
        for keyframe, own in list(zip(keyframes, lines, strict=True))[:: arguments.every]:
            began = time.process_time()
            read = peer(np.ascontiguousarray(keyframe.picture.pixels[..., ::-1]))
            theirs, counts[2] = theirs + time.process_time() - began, counts[2] + 1
            mine = " ".join(line.text for line in own if line.time is None)
            agreed += [has(mine, word) for line in read.txts or () for word in line.split() if len(word) > 3]
        counts[:2] += len(keyframes), sum(len(one.glimpses) for one in keyframes)
    ours, theirs = 1000 * ours / counts[0], 1000 * theirs / counts[2]
    print("{} keyframes and {} glimpses; RapidOCR read {} of the keyframes".format(*counts))
    print(f"ms of CPU a keyframe: ours {ours:.0f}, RapidOCR {theirs:.0f}, {theirs / ours:.1f}x")
    print(f"we read {sum(agreed)} of its {len(agreed)} words of four letters or more, to three letters in four")


def has(text: str, word: str) -> bool:
    text, word = ("".join(itertools.chain(*words_of(one))) for one in (text, word))
    stretches = (text[at : at + len(word)] for at in range(max(len(text) - len(word), 0) + 1))
    return any(difflib.SequenceMatcher(None, one, word).ratio() >= 0.75 for one in stretches)


def made_up_word(chance: random.Random, syllables: int) -> str:
    return "".join(chance.choice("bcdfghklmnprstvwz") + chance.choice("aeiou") for _ in range(syllables))


def footage(video: Path, still: bool) -> Iterator[Image.Image]:
    """The video's frames or, if `still`, one long shot of its 25th frame, with a camera's noise."""
    with av.open(str(video)) as container:
        frames = (frame.to_image() for frame in container.decode(video=0))
        if not still:
            yield from frames
            return
        pixels = np.asarray(next(itertools.islice(frames, 25, None)))
    noise = np.random.default_rng(0).normal(0, 2, (7, *pixels.shape[:2], 1))
    noisy = [Image.fromarray(one) for one in (pixels + noise).clip(0, 255).astype(np.uint8)]
    yield from itertools.islice(itertools.cycle(noisy), 320)


def with_straps(frames: Iterator[Image.Image], names: dict[str, float], chance: random.Random) -> Iterator[Image.Image]:
    """A name for two seconds in every four, on a bar or bare, which takes 0.2 s to fade in and out."""
    for number, picture in enumerate(frames):
        if (since := (number - 20) % 100) == 0:
            names[name := f"{made_up_word(chance, 2)} {made_up_word(chance, 4)}".title()] = number / 25
            font = ImageFont.load_default(max(picture.height * chance.uniform(0.03, 0.05), 12))
            corner, on_bar = (picture.width * 0.08, picture.height * chance.uniform(0.6, 0.7)), chance.random() < 0.5
        if names and since < 50:
            draw = ImageDraw.Draw(strapped := picture.copy())
            if on_bar:
                draw.rectangle(np.add(draw.textbbox(corner, name, font), (-6, -4, 6, 4)).tolist(), (20, 30, 110))
            draw.text(corner, name, "white", font, stroke_width=not on_bar, stroke_fill="black")
            picture = Image.blend(picture, strapped, min((since + 1) / 5, (50 - since) / 5, 1))
        yield picture
    if since < 50:  # the video ended too soon for the last one
        del names[name]


def straps(data: Path, scratch: Path, arguments: argparse.Namespace) -> None:
    chance, names = random.Random(0), {}
    (scratch / "media").mkdir()
    for video in sorted([*data.glob("cuts/*.mp4"), *data.glob("appearances/media/*.mp4")]):
        frames = with_straps(footage(video, arguments.still), names.setdefault(video.name, {}), chance)
        write_video(scratch / "media" / video.name, frames)
    (index := new_index(scratch)).add(scratch / "media")
    found = in_keyframes = 0
    for video, own in names.items():
        times = [one.time for one in keyframes_of(scratch / "media" / video, False)[0]]
        for name, start in own.items():
            hits = index.search(text=name)
            found += (hit := any(one.confident and one.name == video and 0 <= one.time - start < 2 for one in hits))
            in_keyframes += any(0 <= time - start < 2 for time in times)
            if not hit:
                print(f"missed {name} at {start} s of {video}; the nearest: {[one.shown for one in hits[:1]]}")
    print(f"{found} of {sum(map(len, names.values()))} straps are found; a keyframe falls on {in_keyframes}")


def scale(data: Path, scratch: Path, arguments: argparse.Namespace) -> None:
    """Each keyframe has three lines of three words, drawn by Zipf's law from 100,000."""
    index, chance = new_index(scratch), random.Random(0)
    words = [made_up_word(chance, chance.randint(2, 5)) for _ in range(100_000)]
    weights = list(itertools.accumulate(1 / rank for rank in range(10, len(words) + 10)))
    began = time.process_time()
    with writing(index.folder) as writer:
        for number in range(200):
            file = writer.begin_file(path := f"/{number}.mp4", path[1:], 1, 1, None, None)
            for keyframe, _, shot in writer.add_keyframes(
                [NewKeyframe(file, n, n, n, 64, 48, b"") for n in range(1000)]
            ).tolist():
                writer.add_shot(file, shot, f"{path[1:]}#{shot}", (shot, shot), (shot, shot + 1))
                texts = [" ".join(chance.choices(words, cum_weights=weights, k=3)) for _ in range(3)]
                lettering.add(writer.db, "ocr", keyframe, [lettering.Line(text, (0, 0, 1, 0.1)) for text in texts])
            writer.finish_file(file, path, [])
        writer.commit()
    print(f"stored in {time.process_time() - began:.0f} s of CPU and {index.info()['bytes'] / 1e6:.0f} MB")
    queries = {
        "a rare word": words[50_000:50_010],
        "the same, misread": [f"{word[:2]}x{word[3:]}" for word in words[50_000:50_010]],
        "two rare words": [" ".join(pair) for pair in itertools.pairwise(words[5000:5011])],
        "the commonest word, in one keyframe of ten": words[:1] * 3,
    }
    for name, texts in queries.items():
        seconds = []
        for text in texts:
            began = time.process_time()
            index.search(text=text)
            seconds.append(time.process_time() - began)
        print(f"{name}: {1000 * statistics.median(seconds):.0f} ms of CPU")


def main() -> None:
    parts = {part.__name__: part for part in (signs, speed, straps, scale)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--every", type=int, default=1, help="for speed: RapidOCR reads only one keyframe in so many")
    parser.add_argument("--still", action="store_true", help="for straps: hold one frame of each video")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, single_threaded():
        parts[arguments.part](arguments.data, Path(scratch), arguments)


if __name__ == "__main__":
    main()
