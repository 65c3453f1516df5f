"""Makes the kept index of this program's format, once, at a release: python tests/indexes/make.py SCRATCH

It has the default channels, with toy models beside it, a file that lacks some of them, a removed one, compressed
descriptors, a saved search and a named person. Its paths lie under SCRATCH, a new folder.
"""

import shutil
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import networks
import scenes
import toy_faces
from PIL import Image

from insearch import Index, Search
from insearch.media.drawing import write_video
from insearch.store.catalogue import FORMAT

OPTIONS = {"words.features.count": 200, "words.vocabulary.size": 24, "scene.tokens": 48, "scene.vocabulary.size": 8}
OPTIONS |= {"words.vocabulary.exact": 1, "scene.vocabulary.exact": 1}

if (target := Path(__file__).parent / str(FORMAT)).exists():
    sys.exit(f"{target} exists, and is never made again")
(scratch := Path(sys.argv[1])).mkdir()
root, media = Path(scratch, "archive"), Path(scratch, "media")
scenes.photos(media, [1])
Image.fromarray(toy_faces.picture((64, 96, toy_faces.RED))).save(media / "face.png")
write_video(media / "film.mp4", scenes.film([20, 21], with_emblem=[21]))
(media / "film.srt").write_text("1\n00:00:01,200 --> 00:00:01,900\nCrème brûlée\n", "utf-8")
models = {"faces.model": toy_faces.pack(root / "pack"), "scene.model": networks.backbone(root / "backbone.onnx")}
index = Index.open(root / "index", create=True, options=OPTIONS | models)
index.add(media)
index.remove(media / "1.jpg")
scenes.photos(media, [3])
Index.open(index.folder, channels=["words"]).add(media / "3.jpg")
index.saved.save(Search("The face", person=[media / "face.png"], right=["face.png"]))
index.people.name(next(iter(index.people.all())).id, "Red")
shutil.copytree(root, target, ignore=shutil.ignore_patterns("writer.lock"))
shutil.rmtree(scratch)
