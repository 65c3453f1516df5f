"""A small archive of toy faces: red is seen in four shots, green in three and blue in one."""

import footage
import toy_faces
from PIL import Image
from toy_faces import BLUE, GREEN, RED, picture

from insearch import Index

PHOTOS = {"pair.png": [RED, GREEN], "red.png": [RED], "green.png": [GREEN], "blue.png": [BLUE], "nobody.png": []}
SHOTS = {RED: {"film.mp4#0", "film.mp4#50", "pair.png", "red.png"}, GREEN: {"film.mp4#25", "green.png", "pair.png"}}


def photo(path, *colours, y=96):
    Image.fromarray(picture(*((64 + 96 * at, y, colour) for at, colour in enumerate(colours)))).save(path)


def indexed(root, **opening):
    """The film's last shot is the only one in which a name is said."""
    (media := root / "media").mkdir()
    for name, colours in PHOTOS.items():
        photo(media / name, *colours)
    shots = [picture((x, 96, colour)) for x, colour in ((64, RED), (256, GREEN), (160, RED))]
    for number, shot in enumerate(shots):
        shot[:] = shot | footage.scene(number, 320, 192) // 2 * ~shot.any(axis=2, keepdims=True)
    footage.write(media / "film.mp4", [shot for shot in shots for _ in range(25)], rate=25)
    (media / "film.vtt").write_text("WEBVTT\n\n00:02.200 --> 00:02.800\nHello, Anna!\n")
    options = {"faces.model": str(toy_faces.pack(root / "toy"))}
    index = Index.open(root / "index", create=True, channels=["faces", "speech"], options=options, **opening)
    index.add(media)
    return index


def groups(index):
    return {person.id: (person.name, set(person.shots)) for person in index.people.all()}
