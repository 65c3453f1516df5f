"""Clusters for the tests: a real Ray of several nodes on loopback, and a stand-in whose workers are threads.

As a script, this is the process that holds the real one.

Ray contacts other hosts unless it is stopped: its head asks the clouds' metadata services where it runs, and any of its
processes, a driver too, looks for a route to the internet to learn its own address. So every process that uses Ray gets
`private_environment()` before it imports Ray, and the head is started after `omit_services()`. Never use Ray in
pytest's own process; use `RealCluster.drive`.
"""

import contextlib
import functools
import itertools
import json
import multiprocessing
import os
import pickle
import secrets
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import footage
import numpy as np

from insearch.cluster.actors import ActorLost, Node, Reply
from insearch.errors import InsearchError

# A worker that opens a file named so, to decode it, reads from address 0.
POISON = """
import sys

def poison(event, arguments):
    if event == "open" and "poison" in str(arguments[0]) and "/media/images/" in sys._getframe(2).f_code.co_filename:
        import ctypes
        ctypes.string_at(0)

sys.addaudithook(poison)
"""


# Python in Ray's processes is kept from reaching other hosts, and each attempt is written down.
FENCE = """
import os, socket

def fence(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in (None, "127.0.0.1", "::1", "localhost", socket.gethostname()):
        with open(os.path.join(os.path.dirname(__file__), "attempts"), "a") as attempts:
            print(event, host, sys.argv, file=attempts)
        raise PermissionError(host)

sys.addaudithook(fence)
"""

PRIVATE = {
    "RAY_AUTH_MODE": "token",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: listen on loopback, and look for no other address
    "RAY_ENABLE_AUTO_CONNECT": "0",  # or a call without a connection would start a head
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_memory_monitor_refresh_ms": "0",  # it would end workers on a machine that others have filled
    "RAY_worker_niceness": "0",
}


def private_environment():
    """With a token that is in no file, and none of the user's settings for other clusters."""
    kept = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")}
    paths = {"PYTHONPATH": os.pathsep.join(str(Path(path).absolute()) for path in sys.path)}
    return kept | paths | PRIVATE | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}


def omit_services():
    """The tests need no API server, autoscaler or log monitor, and Ray has no setting for the first. That one asks the
    clouds' metadata services where it runs, even with the dashboard and the usage statistics off."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    # The agent's usual port is for the user's own Ray.
    RayParams.__init__ = functools.partialmethod(RayParams.__init__, dashboard_agent_listen_port=0)
    for name in ("start_api_server", "start_monitor", "start_log_monitor"):
        getattr(Node, name)  # a Ray that has renamed it is an error
        setattr(Node, name, lambda *_, **__: None)


class RealCluster:
    """A head that does no work, and a node for each of `nodes`: (CPUs, GPUs)."""

    def __init__(self, folder, nodes):
        (folder / "sitecustomize.py").write_text(POISON + FENCE)
        quick = {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "500"}
        self._folder, self.environment = folder, private_environment() | quick
        self.environment["PYTHONPATH"] = str(folder) + os.pathsep + self.environment["PYTHONPATH"]
        self._process = subprocess.Popen(
            [sys.executable, __file__], env=self.environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.pid = self._process.pid
        self.address, _ = self.add(0, 0)
        for node in nodes:
            self.add(*node)

    def add(self, cpus, gpus):
        """Returns the cluster's address, and the process id of the new node's raylet."""
        print(json.dumps([cpus, gpus]), file=self._process.stdin, flush=True)
        return json.loads(next(line for line in self._process.stdout if line.startswith("="))[1:])

    def drive(self, function, *arguments):
        """Returns `function(address, *arguments)` from a new process, which may use Ray."""
        spawn = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, spawn, _enter, (self.environment, self._folder)) as driver:
            return driver.submit(function, self.address, *arguments).result()

    def close(self):
        self._process.communicate()
        assert _read(self._folder / "attempts") == ""


def _enter(environment, folder):
    assert "ray" not in sys.modules
    os.environ.clear()
    os.environ.update(environment)
    exec(FENCE, {"sys": sys, "__file__": str(folder / "sitecustomize.py")})


def until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


def running(parent, name):
    """The ids of the processes below `parent` that have `name` in their command."""
    return {pid for pid in descendants(parent) if name in command_of(pid)}


def descendants(pid):
    with contextlib.suppress(OSError):
        children = [
            int(one) for task in Path(f"/proc/{pid}/task").iterdir() for one in _read(task / "children").split()
        ]
        return [*children, *(one for child in children for one in descendants(child))]
    return []


def command_of(pid):
    """Empty once it has ended."""
    return _read(Path(f"/proc/{pid}/cmdline")).replace("\0", " ")


def _read(path):
    with contextlib.suppress(OSError):
        return path.read_text(errors="replace")
    return ""


def hold():
    from ray.cluster_utils import Cluster

    omit_services()
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        os.environ["RAY_TMPDIR"] = folder  # where it leaves its address
        cluster = Cluster()
        for cpus, gpus in map(json.loads, sys.stdin):
            head = {} if cluster.head_node else {"include_dashboard": False}
            no_tpu = {"TPU": 0}  # looking for TPUs may ask a metadata service too
            node = cluster.add_node(wait=False, num_cpus=cpus, num_gpus=gpus, resources=no_tpu, **head)
            print("=" + json.dumps([cluster.address, node.all_processes["raylet"][0].process.pid]), flush=True)
        cluster.shutdown()


class StandIn:
    """A backend whose actors are objects in this process. `fate(method, arguments)` may say that an actor dies "before"
    a call, or "after" it has done it, or that it "crashes"."""

    address = "stand-in:1"

    def __init__(self, workers):
        self.present = [Node(str(k), f"node{k}", 1, 0) for k in range(workers)]
        self.fate, self.calls, self.actors, self.bytes_returned = lambda *_: None, [], [], 0
        self.threads = ThreadPoolExecutor(32)

    def install(self, monkeypatch):
        monkeypatch.setattr("insearch.cluster.Cluster.connect", lambda _: self)
        monkeypatch.setattr("insearch.cluster.has_ray", lambda: True)
        return self

    def is_open(self):
        return True

    def nodes(self):
        return self.present

    def spawn(self, slot, reserve):
        self.actors.append(StandInActor(self, slot))
        return self.actors[-1]

    def close(self):
        self.threads.shutdown()
        for actor in reversed(self.actors):
            if hasattr(actor.target, "_held"):
                actor.target._end_round()
                actor.target._held.close()

    def jobs(self):
        """Each with the actor that was dealt it."""
        return [(actor, one.job) for actor, method, given in self.calls if method == "exchange" for one in given[0]]


class StandInActor:
    def __init__(self, backend, slot):
        self._backend, self.slot, self.target, self.dead = backend, slot, None, False

    def kill(self):
        self.dead = True

    def call(self, *request):
        return self._backend.threads.submit(self._call, pickle.dumps(request))

    def _call(self, request):
        method, *arguments = pickle.loads(request)
        fate = None if self.dead else self._backend.fate(method, arguments)
        value = error = None
        if fate == "crashes":
            self.target._crash_file.write_text("Fatal Python error")
        self.dead |= fate in ("before", "crashes")
        try:
            if not self.dead and method == "start":
                self.target = arguments[0]()
            elif not self.dead:
                self._backend.calls.append((self, method, arguments))
                value = getattr(self.target, method)(*arguments)
        except InsearchError as raised:
            error = raised
        self.dead |= fate == "after"
        if self.dead:
            raise ActorLost
        self._backend.bytes_returned += len(answer := pickle.dumps((value, error)))
        return Reply(*pickle.loads(answer), [])


def edited(seed, seconds, longest=34, rate=10):
    """Frames of stills, pans and long takes, between cuts, dissolves and fades."""
    random, frames = np.random.default_rng(seed), []
    while len(frames) < seconds * rate:
        wide, length = footage.scene(random.integers(1 << 30), 480), int(random.choice([1, 2, 3, 5, 8, longest]) * rate)
        reach = random.choice([0, 0, 100, 320])
        shot = [wide[:, (x := reach * k // length) : x + footage.WIDTH] for k in range(length)]
        if frames and (effect := random.integers(4)) < 2:
            stops = [frames[-1], shot[0]] if effect else [frames[-1], 0 * shot[0], shot[0]]
            for a, b in itertools.pairwise(stops):
                frames += [((1 - share) * a + share * b).astype(np.uint8) for share in np.linspace(0, 1, 7)]
        frames += map(np.ascontiguousarray, shot)
    return frames[: seconds * rate]


def contents(folder):
    """What an index says of its media, free of the ids that depend on the order of reading."""
    with contextlib.closing(sqlite3.connect(folder / "insearch.sqlite")) as db:
        files = "SELECT name, size, fingerprint FROM files WHERE state = 'live' ORDER BY 1"
        shots = "SELECT f.name, number, s.name, first_frame, last_frame, start, end FROM shots s"
        keyframes = "SELECT f.name, shot, frame, time, width, height FROM keyframes k"
        joined = " JOIN files f ON f.id = file ORDER BY f.name, "
        named = sorted(file for (file,) in db.execute("SELECT file FROM segments"))
        assert named == sorted(os.listdir(folder / "segments")) and not (folder / "incoming").exists()
        return [
            db.execute(query).fetchall() for query in (files, shots + joined + "number", keyframes + joined + "k.id")
        ]


if __name__ == "__main__":
    hold()
