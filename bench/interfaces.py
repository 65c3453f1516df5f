"""Every command, Python call and endpoint, cold and warm: python bench/interfaces.py PORTRAIT [--large INDEX]

The tiny case is an index of a dozen drawn photos, a film and PORTRAIT. The large one is a copy of INDEX, such as
bench/scale.py leaves, with the same added, and inputs to match: an example of 24 megapixels, a longer film, 1,000 hits
and a run of 500 topics. Cold is the first call in its process, and warm the median of three more. A command
is always cold.
"""

import argparse
import collections
import dataclasses
import functools
import http.client
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from scale import in_new_process
from server import Client, server

import insearch
from insearch import Example, Index
from insearch.bench.measure import time_of
from insearch.cli.console import show_table
from insearch.media.drawing import emblem, place, street, write_video

WARM = 3
SHOT, RIGHT = "film.mp4#25", ["0.jpg", "3.jpg", "6.jpg", "9.jpg"]
Times = Iterator[tuple[str, list[float]]]


@dataclasses.dataclass
class Case:
    folder: Path
    large: bool

    def draw(self, portrait: Path) -> None:
        (media := self.folder / "media").mkdir(parents=True)
        self.index, self.media, self.top = self.folder / "index", media, 1000 if self.large else 20
        self.portrait = Path(shutil.copy(portrait, media / f"portrait{portrait.suffix}"))
        for number in range(12):
            _shown(number, number % 3 == 0).save(media / f"{number}.jpg")
        write_video(media / "film.mp4", _film(3))
        write_video(self.folder / "long.mp4", _film(300 if self.large else 3))
        (media / "film.srt").write_text("1\n00:00:01,200 --> 00:00:01,800\nput the kettle on\n")
        picture, zoom = street(99), 9 if self.large else 1
        box = [side * zoom for side in place(picture, emblem(0), (300, 240), 240)]
        picture.resize((640 * zoom, 480 * zoom)).save(self.folder / "example.jpg")
        self.example = Example(self.folder / "example.jpg", box)
        topics = [{"id": str(id), "object": [{"image": "example.jpg", "box": box}]} for id in range(1 + 9 * self.large)]
        (self.folder / "topics.json").write_text(json.dumps(topics))
        (self.folder / "labels.txt").write_text("".join(f"emblem 0 {shot} 1\n" for shot in RIGHT))
        pairs = list(itertools.product(range(500 if self.large else 1), range(self.top)))
        (self.folder / "run.txt").write_text("".join(f"{id} Q0 s{at} {at} {-at} x\n" for id, at in pairs))
        (self.folder / "qrels.txt").write_text("".join(f"{id} 0 s{at * 2} {at % 2}\n" for id, at in pairs))

    def new_photo(self) -> Path:
        _shown(number := 100 + len(list(self.media.iterdir())), False).save(path := self.media / f"{number}.jpg")
        return path


def _shown(number: int, with_emblem: bool) -> Any:
    picture = street(number)
    if with_emblem:
        place(picture, emblem(0), (200 + 9 * number, 240), 200, number)
    return picture


def _film(shots: int) -> Iterator[Any]:
    return (picture for number in range(shots) for picture in [_shown(20 + number, number == 1)] * 25)


def _repeated(call: Callable[..., object], given: Callable[[], tuple] = tuple) -> list[float]:
    return [time_of(functools.partial(call, *given())) for _ in range(1 + WARM)]


def _run(*arguments: object, python: tuple[str, ...] = ("-m", "insearch")) -> float:
    return time_of(
        lambda: subprocess.run([sys.executable, *python, *map(str, arguments)], check=True, capture_output=True)
    )


def commands(case: Case) -> Times:
    folder, index, photo = case.folder, ("--index", case.index), case.media / "1.jpg"
    example = f"{case.example.source}@{','.join(map(str, case.example.box))}"
    search = ("search", *index, "--top", case.top)
    yield "import numpy, cv2, onnxruntime", [_run("import numpy, cv2, onnxruntime", python=("-c",))]
    for name, arguments in {
        "--help": ["--help"],
        "index, 14 files": ["index", case.media, *index],
        "index, unchanged": ["index", case.media, *index],
        "search --object": [*search, "--object", example],
        "search --object --html": [*search, "--object", example, "--html", folder / "hits.html"],
        "search --person --place": [*search, "--person", case.portrait, "--place", photo],
        "search --text": [*search, "--text", "kettle"],
        "run": ["run", folder / "topics.json", *index, "--out", folder / "out.txt"],
        "eval": ["eval", folder / "run.txt", folder / "qrels.txt"],
        "shots": ["shots", folder / "long.mp4"],
        "concept train": ["concept", "train", folder / "labels.txt", *index],
        "search --concept": [*search, "--concept", "emblem"],
        "concept list": ["concept", "list", *index],
        "concept remove": ["concept", "remove", "emblem", *index],
        "info": ["info", *index],
        "check": ["check", *index],
        "remove": ["remove", case.media / "11.jpg", *index],
        "doctor": ["doctor"],
    }.items():
        yield f"insearch {name}", [_run(*arguments)]


def calls(case: Case) -> list[tuple[str, list[float]]]:
    times = {"Index.open": _repeated(lambda: Index.open(case.index))}
    index, example = Index.open(case.index), case.example
    times["prepare"] = _repeated(lambda: index.prepare(object=example))
    query = index.prepare(object=example)
    times["search, prepared"] = _repeated(lambda: index.search(query, top=case.top))
    hit, saved = index.search(query)[0], index.saved.save(insearch.Search("emblem", object=[example]))
    for name, call in {
        "search, with marks": lambda: index.search(query, right=RIGHT[:2], wrong=["1.jpg"], top=case.top),
        "search, a person": lambda: index.search(person=case.portrait, top=case.top),
        "search, text": lambda: index.search(text="kettle", top=case.top),
        "run, a topic": lambda: index.run({"1": {"object": example}}),
        "concepts.train": lambda: index.concepts.train({"emblem": dict.fromkeys(RIGHT, 1)}),
        "search, a concept": lambda: index.search(concept="emblem", top=case.top),
        "faces": lambda: index.faces(case.portrait),
        "compare": lambda: index.compare(example, SHOT),
        "thumbnail": lambda: index.thumbnail(hit),
        "info": index.info,
        "collection.files": lambda: index.collection.files("1"),
        "collection.around": lambda: index.collection.around(SHOT),
        "collection.frame": lambda: index.collection.frame("film.mp4", 1.5),
        "collection.clip": lambda: index.collection.clip("film.mp4", 1, 3),
        "saved.save": lambda: index.saved.save(saved),
        "saved.all": index.saved.all,
    }.items():
        times[name] = _repeated(call)
    added = [case.new_photo() for _ in range(1 + WARM)]
    times["add, a photo"] = _repeated(index.add, zip(added).__next__)
    times["remove, a photo"] = _repeated(index.remove, zip(added).__next__)
    return [(f"Python {name}", own) for name, own in times.items()]


def endpoints(case: Case) -> Times:
    began = time.perf_counter()
    with server("--index", case.index, "--add-from", case.media) as (address, _):
        yield "insearch serve, until it listens", [time.perf_counter() - began]
        client, upload = Client(address), Path(case.example.source).read_bytes()
        yield "POST /api/pictures", _repeated(lambda: client.fetch("/api/pictures", upload))
        example, portrait = client.example(case.example), client.example(Example(case.portrait))["picture"]
        search = {"object": [example], "top": case.top}
        yield "POST /api/search", _repeated(lambda: client.fetch("/api/search", search))
        hits, saved = client.ask("/api/search", search)["hits"], {"name": "emblem", "object": [example]}
        gets = "info files?matching=1 shots?name=film.mp4 shot?id=0.jpg frame?name=film.mp4 playback?name=film.mp4"
        gets += " video?name=film.mp4 clip?name=film.mp4&start=1&end=3 saved concepts jobs"
        paths = {f"/api/{path.partition('?')[0]}": f"/api/{path}" for path in gets.split()} | {"/": "/"}
        paths["/api/folder"] = f"/api/folder?path={case.media}"
        paths["/api/thumbnails"] = f"/api/thumbnails/{hits[0]['keyframe']}"
        paths["/api/pictures/ID"] = f"/api/pictures/{example['picture']}"
        paths["/api/pictures/ID/faces"] = f"/api/pictures/{portrait}/faces"
        for name, path in paths.items():
            yield f"GET {name}", _repeated(functools.partial(client.fetch, path))
        for path, body in {
            "/api/pictures/take": {"name": "film.mp4", "time": 1.5},
            "/api/compare": {"example": example, "shot": SHOT},
            **{f"/api/export/{kind}": {"hits": hits} for kind in ("csv", "edl")},
            "/api/saved": saved,
            "/api/concepts": {"name": "emblem", "right": RIGHT},
        }.items():
            yield f"POST {path}", _repeated(functools.partial(client.fetch, path, body))
        yield "POST /api/jobs, a photo", _repeated(functools.partial(_job, client), lambda: (case.new_photo(),))


def _job(client: Client, photo: Path) -> None:
    job = client.ask("/api/jobs", {"action": "add", "paths": [str(photo)]})
    while (job := client.ask(f"/api/jobs/{job['id']}"))["state"] in ("queued", "running"):
        time.sleep(0.01)
    if job["state"] != "done":
        raise http.client.HTTPException(job)


def _linked(source: str, target: str) -> None:
    """Segments never change, so a copy of an index can share them."""
    (os.link if source.endswith(".arrays") else shutil.copy2)(source, target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("portrait", type=Path, help="a photo of one face")
    parser.add_argument("--large", type=Path, metavar="INDEX")
    given, rows = parser.parse_args(), collections.defaultdict(list)
    with tempfile.TemporaryDirectory(dir=given.large and given.large.parent) as scratch:
        for large in [False, True] if given.large else [False]:
            (case := Case(Path(scratch).resolve() / str(large), large)).draw(given.portrait)
            if large:
                shutil.copytree(given.large, case.index, copy_function=_linked)
            for name, (cold, *warm) in [*commands(case), *in_new_process(calls, case), *endpoints(case)]:
                rows[name] += [f"{cold * 1e3:,.0f}", f"{statistics.median(warm) * 1e3:,.0f}" if warm else ""]
    header = ["ms", "tiny, cold", "warm", "large, cold", "warm"][: 5 if given.large else 3]
    show_table(header, [[name, *figures] for name, figures in rows.items()])


if __name__ == "__main__":
    main()
