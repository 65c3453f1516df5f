"""The caller's end of a cluster: its nodes, and actors whose calls are futures. `relay.py` is the other end."""

import contextlib
import itertools
import logging
import os
import pickle
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from concurrent.futures import Future
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, NamedTuple

from insearch.cluster import LOCAL
from insearch.cluster.hosted import version
from insearch.errors import ClusterError
from insearch.models.files import one_line
from insearch.native.device import count_gpus, threads

CONNECT_SECONDS = 120
DIAL_SECONDS = 10
CLOSE_SECONDS = 30

PRIVATE = {
    "RAY_AUTH_MODE": "token",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: listen on loopback, and look for no other address
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_memory_monitor_refresh_ms": "0",  # it would end the only worker, on a machine that others have filled
    "RAY_worker_niceness": "0",
}


class Lost(Exception):
    """An actor, or its node, is gone."""


class Node(NamedTuple):
    id: str
    name: str
    cpus: int
    gpus: int


class Link:
    """Threads may share it."""

    def __init__(self, address: str, device: str) -> None:
        self.address, self._numbers = address, itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self._sending, self.closed = threading.Lock(), False
        private = {"num_cpus": threads(), "num_gpus": 0 if device == "cpu" else count_gpus()}
        if address not in (LOCAL, "auto"):
            _dial(address)
        self._start()
        try:
            self.ask("connect", address, private if address == LOCAL else None).result(CONNECT_SECONDS)
        except BaseException as error:
            self.close()
            if not isinstance(error, Exception):
                raise
            cause = one_line(error) if str(error) else f"no answer in {CONNECT_SECONDS} s"
            raise ClusterError(f"can't use the cluster {address}: {cause}") from error

    def _start(self) -> None:
        self._connection, theirs = Pipe()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("relay.py"), str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                cwd=Path(__file__).parents[2],  # Ray puts it on the workers' path
                env=private_environment() if self.address == LOCAL else None,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the caller, who then closes in good order
            )
        self._receiver = threading.Thread(target=self._receive, name="insearch-link", daemon=True)
        self._receiver.start()
        _links.add(self)

    def leave_to_parent(self) -> None:
        """After `fork`: the child has no receiver, and its closing must not end the parent's cluster."""
        self._sending, self.closed = threading.Lock(), True
        self._connection.close()

    def close(self) -> None:
        """Returns once the actors are gone, and all of a private cluster."""
        if self._connection.closed:
            return
        with contextlib.suppress(OSError), socket.socket(fileno=os.dup(self._connection.fileno())) as ours:
            ours.shutdown(socket.SHUT_RDWR)
        try:
            self._process.wait(CLOSE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()  # Ray's processes end with their parent
            self._process.wait()
        if threading.current_thread() is not self._receiver:  # a finalizer may run on any thread
            self._receiver.join()
        self._connection.close()
        self._output.close()

    def nodes(self) -> list[Node]:
        return sorted(map(Node._make, self.ask("nodes").result()))

    def ask(self, verb: str, *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        with self._sending:
            if self.closed:
                raise ClusterError(f"the connection to the cluster {self.address} has ended")
            self._waiting[number := next(self._numbers)] = future
            with contextlib.suppress(OSError):  # the receiver sees the same end
                self._connection.send((number, verb, arguments))
        return future

    def _receive(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                number, outcome, value = self._connection.recv()
                if outcome == "ok":
                    self._waiting.pop(number).set_result(value)
                else:
                    self._waiting.pop(number).set_exception(
                        (Lost if outcome == "lost" else ClusterError)(one_line(value))
                    )
        with self._sending:
            self.closed = True
        size = os.fstat(self._output.fileno()).st_size
        said = os.pread(self._output.fileno(), 300, max(size - 300, 0)).decode(errors="replace").split()
        for future in self._waiting.values():
            future.set_exception(ClusterError(f"lost the cluster {self.address}; Ray last said: {' '.join(said)}"))


def _after_fork() -> None:
    for link in _links:
        link.leave_to_parent()


_links: weakref.WeakSet[Link] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)


class Actor:
    """A process on `node`. Once `greeted`, it runs what it is told to `become`."""

    _numbers = itertools.count()

    def __init__(self, link: Link, node: Node, cpus: int, gpus: int) -> None:
        self._link, self._id, self.node = link, next(self._numbers), node
        folder = str(Path.cwd()) if link.address == LOCAL else None
        self.greeted = link.ask("spawn", self._id, node.id, cpus, gpus, version(), folder)

    def call(self, method: str, *arguments: Any) -> Future[bytes]:
        """The future is for `result`."""
        return self._link.ask("call", self._id, pickle.dumps((method, arguments), pickle.HIGHEST_PROTOCOL))

    def kill(self) -> None:
        with contextlib.suppress(ClusterError):
            self._link.ask("kill", self._id)


def result(future: Future[bytes]) -> Any:
    """What an actor's method returned or raised, or `Lost`. What it logged is logged here."""
    value, error, messages = pickle.loads(future.result())
    for name, level, message in messages:
        logging.getLogger(name).log(level, "%s", message)
    if error is not None:
        raise error
    return value


def private_environment() -> dict[str, str]:
    """With a token that is in no file, and none of the user's settings for other clusters."""
    kept = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")}
    paths = {"PYTHONPATH": os.pathsep.join(str(Path(path).absolute()) for path in sys.path)}
    return kept | paths | PRIVATE | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}


def _dial(address: str) -> None:
    """Ray would try a wrong address for minutes."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), DIAL_SECONDS).close()
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ClusterError(f"no cluster answers at {address} ({cause}); give the address of Ray's head") from error
