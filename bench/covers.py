"""Makes a labelled set of printed matter photographed at an angle: python bench/covers.py PHOTOS OUT

Covers come in series that share a layout and a typeface, as books do, so only their details tell them apart. PHOTOS
is a folder of pictures for the covers' art and for what lies behind them. The labels are true by construction.
Where several photos show one building, a cover's art is also found in other covers and behind them. `--drawn` gives
each cover art of its own.
"""

import argparse
import json
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from insearch.media.drawing import street

COVERS, SERIES, VIEWS = 60, 10, 3
COVER, VIEW = (400, 560), (640, 480)


def cover(number: int, art: Image.Image, random: np.random.Generator) -> np.ndarray:
    def words(count: int) -> str:
        return " ".join("".join(random.choice(list("aeioutnrslhdcmpgbk"), random.integers(3, 8))) for _ in range(count))

    series = np.random.default_rng(number % SERIES)
    paper, top = tuple(series.integers(150, 256, 3).tolist()), int(series.integers(120, 200))
    page = Image.new("RGB", COVER, paper)
    draw = ImageDraw.Draw(page)
    for line in range(2):
        draw.text((24, 16 + 48 * line), words(2).upper(), "#202030", ImageFont.load_default(38), stroke_width=1)
    if number % 2:
        page.paste(ImageOps.fit(art, (352, 240)), (24, top))
    for y in range(top + 250 * (number % 2), COVER[1] - 30, 30):
        draw.text((24, y), words(5), "#202030", ImageFont.load_default(22))
    return np.asarray(page)


def photograph(page: np.ndarray, behind: Image.Image, random: np.random.Generator) -> np.ndarray:
    corners = np.array([[0, 0], [COVER[0], 0], COVER, [0, COVER[1]]], np.float32)
    turn = random.normal(0, 0.3) + random.choice([0, 0, np.pi / 2])
    rotation = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
    seen = (corners - corners.mean(axis=0) + random.normal(0, 30, (4, 2))) @ rotation * random.uniform(0.55, 0.85)
    homography = cv2.getPerspectiveTransform(corners, (seen + np.array(VIEW) / 2).astype(np.float32))
    view = np.array(ImageOps.fit(behind, VIEW))
    cv2.warpPerspective(cv2.GaussianBlur(page, (0, 0), 0.7), homography, VIEW, view, borderMode=cv2.BORDER_TRANSPARENT)
    light = np.linspace(*random.uniform(0.5, 1.15, 2), VIEW[0])[:, None] * random.uniform(0.85, 1, 3)
    view = cv2.GaussianBlur(view * light, (0, 0), random.uniform(0.5, 1.3)) + random.normal(0, 4, view.shape)
    return view.clip(0, 255).astype(np.uint8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--drawn", action="store_true", help="draw the covers' art")
    arguments = parser.parse_args()
    random = np.random.default_rng(arguments.seed)
    photos = (Image.open(path).convert("RGB") for path in random.permutation(sorted(arguments.photos.rglob("*.jpg"))))
    topics, judgements = [], []
    for folder in ("media", "examples"):
        (arguments.out / folder).mkdir(parents=True, exist_ok=True)
    for number in range(COVERS):
        page = cover(number, street(arguments.seed * COVERS + number) if arguments.drawn else next(photos), random)
        Image.fromarray(page).save(arguments.out / f"examples/{number}.jpg", quality=90)
        topics.append({"id": str(number), "object": [{"image": f"examples/{number}.jpg"}]})
        for view in range(VIEWS):
            Image.fromarray(photograph(page, next(photos), random)).save(arguments.out / f"media/{number}-{view}.jpg")
            judgements.append(f"{number} 0 {number}-{view}.jpg 1\n")
    (arguments.out / "topics.json").write_text(json.dumps(topics))
    (arguments.out / "qrels.txt").write_text("".join(judgements))


if __name__ == "__main__":
    main()
