"""Small drawn collections whose right answers are known by construction."""

import json
import subprocess
import sys

from insearch.media.drawing import emblem, place, street

SIZE = (400, 300)
# By photo: the emblem's centre, side, rotation and foreshortening.
PLANTED = {2: ((130, 170), 150, 0, 1), 5: ((280, 150), 110, 100, 1), 9: ((200, 160), 170, -15, 0.75)}
# What a page, a spreadsheet or a list of lines might take for its own syntax.
ODD_NAME = '=1+1 <img src=x onerror=alert(1)> "é" #?%\n002  AX.jpg'
ODD_WORDS = "=SUM(A1) kettle <img src=x onerror=alert(2)>"


def photos(folder, numbers):
    """Writes N.jpg for each number. Returns the box of emblem 0, by name, in those that have it."""
    folder.mkdir(parents=True, exist_ok=True)
    boxes = {}
    for number in numbers:
        picture = street(number, SIZE)
        if number in PLANTED:
            boxes[f"{number}.jpg"] = place(picture, emblem(0), *PLANTED[number])
        picture.save(folder / f"{number}.jpg", quality=90)
    return boxes


def example(path, seed=0):
    """Writes an emblem in a street that no collection has. Returns its box."""
    picture = street(1000 + seed, SIZE)
    box = place(picture, emblem(seed), (200, 150), 160)
    picture.save(path)
    return box


def film(streets, with_emblem=(), frames=25):
    for number in streets:
        picture = street(number, SIZE)
        if number in with_emblem:
            place(picture, emblem(0), (250, 150), 160)
        yield from [picture] * frames


def overlap(a, b):
    both = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return both / (sum((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)) - both)


def confident(hits):
    return sorted(hit.shot for hit in hits if hit.confident)


def contents(folder):
    """The bytes of each file under a folder, by its path there."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def insearch(*arguments, **options):
    command = [sys.executable, "-m", "insearch", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def insearch_json(*arguments):
    done = insearch(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
