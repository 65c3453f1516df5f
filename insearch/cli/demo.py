"""`insearch demo`: draw a short film with an emblem in some of its shots, index it, and find the emblem."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from insearch.common.progress import Progress
from insearch.errors import InputError
from insearch.formats.sheet import clock
from insearch.index import Index
from insearch.indexing.indexer import Report
from insearch.media.drawing import emblem, place, street, write_video
from insearch.search.ranking import Hit

SHOTS = 10
SHOT_FRAMES = 40
SIZE = (640, 480)
APPEARANCES = {
    1: ((200, 280), 190, 0, 1.0),
    4: ((470, 200), 110, 25, 1.0),
    6: ((330, 300), 230, -10, 0.7),
    8: ((150, 360), 85, 0, 1.0),
}
"""The emblem's centre, side, rotation and foreshortening in each shot that shows it. The others show other emblems."""


@dataclass(frozen=True)
class DemoResult:
    video: Path
    index: Path
    example: str
    report: Report
    hits: list[Hit]
    picture: Path


def run_demo(folder: Path, device: str, progress: Progress) -> DemoResult:
    video, photo, picture = folder / "film.mp4", folder / "example.jpg", folder / "result.png"
    _claim(folder)
    index = Index.open(folder / "index", create=True, device=device)
    write_video(video, _film(progress))
    scene = street(SHOTS, SIZE)
    box = place(scene, _badge(0), (320, 250), 200)
    scene.save(photo, quality=90)
    example = f"{photo}@{','.join(map(str, box))}"
    report = index.add(video, progress=progress)
    hits = index.search(object=example, top=5)
    _result(index, scene, box, hits).save(picture)
    return DemoResult(video, folder / "index", example, report, hits, picture)


def _claim(folder: Path) -> None:
    """The demo writes only in a folder that is new, empty or its own."""
    marker = folder / ".insearch-demo"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not marker.exists() and any(folder.iterdir()):
            raise InputError(f"{folder} holds other files than the demo's; name another folder with --out")
        marker.touch()
    except OSError as error:
        raise InputError(f"can't write in {folder}: {error.strerror}") from error


def _badge(number: int) -> Image.Image:
    badge = emblem(number)
    word = ("BAKER", "HOTEL", "TAXIS", "PIZZA")[number % 4] if number else "FOUND"
    draw = ImageDraw.Draw(badge)
    draw.rectangle((10, 92, 245, 164), "#b01622" if number == 0 else "#24405e")
    draw.text((128, 128), word, "white", ImageFont.load_default(62), "mm", stroke_width=2)
    return badge


def _film(progress: Progress) -> Iterator[Image.Image]:
    """Each shot pans slowly along a street of its own."""
    for shot in range(SHOTS):
        progress("drawing", shot / SHOTS)
        scene = street(shot, (SIZE[0] + SHOT_FRAMES, SIZE[1]))
        if shot in APPEARANCES:
            place(scene, _badge(0), *APPEARANCES[shot])
        else:
            place(scene, _badge(shot + 1), (120 + 45 * shot, 290), 150)
        for frame in range(SHOT_FRAMES):
            yield scene.crop((frame, 0, frame + SIZE[0], SIZE[1]))


def _result(index: Index, scene: Image.Image, box: Sequence[int], hits: Sequence[Hit]) -> Image.Image:
    """The example and the hits, each with its box and a caption."""
    tiles = [(scene, box, "#4da3ff", "the example")]
    for rank, hit in enumerate(hits, 1):
        caption = f"{rank}. {clock(hit.time)}, {'confident' if hit.confident else 'not confident'}"
        colour = "#35e06b" if hit.confident else "#9aa1ad"
        tiles.append((Image.open(io.BytesIO(index.thumbnail(hit) or b"")), hit.box or (), colour, caption))
    width, height, gap, line = 256, 192, 12, 26
    sheet = Image.new("RGB", (3 * (width + gap) + gap, 2 * (height + line + gap) + gap), "#16181d")
    draw = ImageDraw.Draw(sheet)
    for number, (tile, outline, colour, caption) in enumerate(tiles):
        corner = (gap + number % 3 * (width + gap), gap + number // 3 * (height + line + gap))
        sheet.paste(tile.resize((width, height)), corner)
        if outline:
            scaled = [corner[i % 2] + value * width / SIZE[0] for i, value in enumerate(outline)]
            draw.rectangle(scaled, outline=colour, width=4)
        draw.text((corner[0], corner[1] + height + 5), caption, colour, ImageFont.load_default(15))
    return sheet
