"""What HTTP costs, and whether the server stays right under load: python bench/server.py [--seconds N]

It draws a collection of streets with emblems, so the right answers are known, and runs `insearch serve` on loopback.
With --index and --example it measures only the cost of HTTP, on that index. Memory is read from Linux's /proc.
"""

import argparse
import collections
import contextlib
import http.client
import itertools
import json
import os
import random
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the command does; idle BLAS threads would spin against it

import functools

from insearch import Example, Index
from insearch.bench.measure import time_of
from insearch.media.drawing import emblem, place, street, write_video

SIZE = (400, 300)
PHOTOS, EMBLEMS, CLIENTS = 40, 4, 16
JOB_PHOTOS = 4


class Client:
    def __init__(self, address: str) -> None:
        self._connection = http.client.HTTPConnection(urlsplit(address).netloc, timeout=600)

    def fetch(self, path: str, body: Any = None) -> bytes:
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        self._connection.request("GET" if body is None else "POST", path, data, {"Content-Type": "application/json"})
        answer = self._connection.getresponse()
        if (content := answer.read()) and answer.status >= 400:
            raise http.client.HTTPException(f"{answer.status} {content[:200]!r}")
        return content

    def ask(self, path: str, body: Any = None) -> Any:
        return json.loads(self.fetch(path, body))

    def example(self, example: Example) -> dict[str, Any]:
        return {"picture": self.ask("/api/pictures", Path(example.source).read_bytes())["id"], "box": example.box}


def draw(path: Path, number: int, shows: int | None) -> Example:
    """A photo of a street. Its name says which emblem it shows."""
    picture = street(number, SIZE)
    box = None if shows is None else place(picture, emblem(shows), (130 + number % 140, 150), 160, number % 30)
    path.mkdir(parents=True, exist_ok=True)
    picture.save(file := path / f"{number}-emblem-{shows}.jpg", quality=90)
    return Example(file, box)


@contextlib.contextmanager
def server(*arguments: object) -> Iterator[tuple[str, int]]:
    command = [sys.executable, "-m", "insearch", "serve", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip(), process.pid
        finally:
            process.send_signal(signal.SIGINT)


def overhead(index: Index, address: str, example: Example, repeats: int) -> None:
    """Each call alternates with its twin, so that other load falls on both. HTTP's time ends with the last byte."""
    client = Client(address)
    sent, query = client.example(example), index.prepare(object=example)
    hits = index.search(query)
    marks = {"right": [hit.shot for hit in hits[:3]], "wrong": [hit.shot for hit in hits[-3:]]}

    def box(turn: int) -> list[float]:
        """Another at each turn, so that the server can't reuse features."""
        return [side + (turn + 1) / 1000 for side in example.box or (0, 0, *example.read(64)[0].whole.size)]

    def searches(**more: Any) -> tuple[Callable[[int], object], Callable[[int], object]]:
        return lambda _: index.search(query, **more), lambda _: client.fetch("/api/search", {"object": [sent], **more})

    boxes = list(map(box, range(repeats + 1)))
    calls = {
        "a new example": (
            lambda turn: index.search(object=Example(example.source, boxes[turn])),
            lambda turn: client.fetch("/api/search", {"object": [sent | {"box": boxes[turn]}]}),
        ),
        "a prepared example": searches(),
        f"the same, {len(index.search(query, top=1000))} hits": searches(top=1000),
        "a refinement": searches(**marks),
        "a thumbnail": (
            lambda _: index.thumbnail(hits[0]),
            lambda _: client.fetch(f"/api/thumbnails/{hits[0].keyframe}"),
        ),
    }
    print(f"{'median of ' + str(repeats):24} Python ms   HTTP ms   more ms   allowed")
    for name, twins in calls.items():
        python, over_http = zip(
            *[[1e3 * time_of(functools.partial(call, turn)) for call in twins] for turn in range(repeats + 1)][1:],
            strict=True,
        )
        more = statistics.median(b - a for a, b in zip(python, over_http, strict=True))
        figures = (
            statistics.median(python),
            statistics.median(over_http),
            more,
            max(5, statistics.median(python) / 10),
        )
        print(f"{name:24}" + "".join(f"{figure:10.1f}" for figure in figures))


class Load:
    """Clients who search, refine and look, while one more adds photos and removes some."""

    def __init__(self, address: str, root: Path, examples: list[Example], seconds: float) -> None:
        self._address, self._root, self._until = address, root, time.monotonic() + seconds
        self._index, self._originals = Index.open(root / "index"), examples
        self._examples = list(map(Client(address).example, examples))
        self._present = {path.name for path in (root / "media").glob("*.jpg")}
        """The shots that a search which starts now must find, and those that it must not."""
        self._gone: set[str] = set()
        self.latencies: list[float] = []
        self.jobs: list[float] = []
        self.errors: list[str] = []
        self.wrong: list[str] = []

    def running(self) -> bool:
        return time.monotonic() < self._until

    def browse(self, seed: int) -> None:
        client, chance = Client(self._address), random.Random(seed)
        while self.running():
            try:
                self._visit(client, chance)
            except (OSError, http.client.HTTPException) as error:
                self.errors.append(repr(error))
                client = Client(self._address)

    def _visit(self, client: Client, chance: random.Random) -> None:
        shows = chance.randrange(EMBLEMS)
        example = self._examples[shows]
        example = example | {"box": [side + chance.random() for side in example["box"]]}
        first = self._search(client, shows, {"object": [example]})
        kept = [hit for hit in first if "/media/" in hit["file"]]
        if kept:
            client.fetch(f"/api/thumbnails/{kept[0]['keyframe']}")
            client.fetch(f"/api/shot?id={quote(kept[0]['shot'])}")
            client.fetch("/api/compare", {"example": example, "shot": kept[0]["shot"]})
            self._search(client, shows, {"object": [example], "right": [kept[0]["shot"]]})
        client.fetch(f"/api/frame?name=film.mp4&time={chance.random()}")

    def _search(self, client: Client, shows: int, request: dict[str, Any]) -> list[dict[str, Any]]:
        """Right is: every photo of the emblem is a confident hit, one of them leads, and nothing removed is a hit."""
        ending, began = f"-emblem-{shows}.jpg", time.perf_counter()
        due, gone = {shot for shot in self._present if shot.endswith(ending)}, self._gone
        hits = client.ask("/api/search", request | {"top": 1000})["hits"]
        self.latencies.append(time.perf_counter() - began)
        sure = {hit["shot"] for hit in hits if hit["confident"]}
        self.wrong += [f"missed {shot}" for shot in (due & self._present) - sure]
        self.wrong += [f"put {hit['shot']} first for {shows}" for hit in hits[:1] if not hit["shot"].endswith(ending)]
        self.wrong += [f"found the removed {hit['shot']}" for hit in hits if hit["shot"] in gone]
        return [hit for hit in hits if hit["confident"]]

    def change(self) -> None:
        client = Client(self._address)
        for job in itertools.takewhile(lambda _: self.running(), itertools.count()):
            folder, first = self._root / "inbox" / str(job), 1000 + job * JOB_PHOTOS
            names = [Path(draw(folder, first + k, None if k else job % EMBLEMS).source).name for k in range(JOB_PHOTOS)]
            self._work(client, "add", str(folder))
            self._present = self._present | set(names)
            if job % 3 == 2:
                self._present = self._present - {names[0]}
                self._work(client, "remove", names[0])
                self._gone = self._gone | {names[0]}
            # Nothing else writes, so just now the server's whole answer must be the library's.
            hits = client.ask("/api/search", {"object": [self._examples[job % EMBLEMS]]})["hits"]
            if hits != list(map(vars, self._index.search(object=self._originals[job % EMBLEMS]))):
                self.wrong.append("differs from Python's")

    def _work(self, client: Client, action: str, path: str) -> None:
        began, job = time.perf_counter(), client.ask("/api/jobs", {"action": action, "paths": [path]})
        while job["state"] in ("queued", "running"):
            time.sleep(0.1)
            job = client.ask(f"/api/jobs/{job['id']}")
        self.jobs.append(time.perf_counter() - began)
        self.errors += [job["error"]] * (job["state"] != "done")


def memory(pid: int) -> tuple[float, float, int]:
    """MB of the process's own, MB of mapped files, which the system can take back, and open files."""
    status = Path(f"/proc/{pid}/status").read_text()
    own, mapped = (int(re.search(rf"{name}:\s*(\d+)", status)[1]) / 1024 for name in ("RssAnon", "RssFile"))
    return own, mapped, len(list(Path(f"/proc/{pid}/fd").iterdir()))


def under_load(load: Load, pid: int) -> bool:
    samples = []
    with ThreadPoolExecutor(CLIENTS + 1) as pool:
        work = [pool.submit(load.change), *(pool.submit(load.browse, seed) for seed in range(CLIENTS))]
        while load.running():
            samples.append(memory(pid))
            time.sleep(0.2)
        for one in work:
            one.result()
    fifths = [samples[k * len(samples) // 5 : (k + 1) * len(samples) // 5] for k in range(5)]
    print(
        f"\n{CLIENTS} clients: {len(load.latencies)} searches, median {statistics.median(load.latencies):.2f} s", end=""
    )
    print(f", slowest {max(load.latencies):.2f} s; {len(load.jobs)} jobs, slowest {max(load.jobs):.1f} s")
    for column, name in enumerate(("own memory, MB", "mapped files, MB", "open files")):
        medians = (statistics.median(sample[column] for sample in fifth) for fifth in fifths)
        print(f"{name:17} in each fifth:", *(f"{median:6.0f}" for median in medians))
    for name, faults in (("errors", load.errors), ("wrong answers", load.wrong)):
        print(f"{name}: {len(faults)}", *collections.Counter(faults).most_common(5))
    return not load.errors and not load.wrong


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300, help="of load")
    parser.add_argument("--repeats", type=int, default=30, help="of each timed call")
    parser.add_argument("--channels", default="words,speech", help="of the drawn collection")
    parser.add_argument("--index")
    parser.add_argument("--example", help="photo.jpg or photo.jpg@x1,y1,x2,y2")
    options = parser.parse_args()
    if options.index:
        with server("--index", options.index) as (address, _):
            overhead(Index.open(options.index), address, Example.parse(options.example), options.repeats)
        return 0
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for number in range(PHOTOS):
            draw(root / "media", number, number % EMBLEMS if number < 3 * EMBLEMS else None)
        write_video(root / "media" / "film.mp4", [street(PHOTOS, SIZE)] * 25)
        examples = [draw(root / "examples", 900 + 30 * shows, shows) for shows in range(EMBLEMS)]
        index = Index.open(root / "index", create=True, channels=options.channels.split(","))
        index.add(root / "media")
        with server("--index", index.folder, "--add-from", root) as (address, pid):
            overhead(index, address, examples[0], options.repeats)
            return int(not under_load(Load(address, root, examples, options.seconds), pid))


if __name__ == "__main__":
    sys.exit(main())
