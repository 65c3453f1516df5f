"""Actors are objects in other processes, whose methods return futures. `local.py` and `remote.py` start them."""

import contextlib
import logging
import logging.handlers
import os
import queue
import socket
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

from insearch.errors import ClusterError, InsearchError
from insearch.native.device import set_threads

CONCURRENT_CALLS = 16
"""How many calls an actor answers at once. Further ones wait."""


class ActorLost(Exception):
    """An actor's process, or its whole node, is gone."""


class Node(NamedTuple):
    id: str
    name: str
    cpus: int
    gpus: int


class Slot(NamedTuple):
    """The place of one actor: a GPU with its share of the node's cores, or a whole node if `gpu` is None."""

    node: Node
    cores: int
    gpu: int | None


class Reply(NamedTuple):
    """The outcome of a call, and what the actor has logged since its last reply."""

    value: Any
    error: InsearchError | None
    records: list[logging.LogRecord]


class Actor(Protocol):
    slot: Slot

    def call(self, method: str, *arguments: Any) -> Future[Reply]:
        """Run `Host.call` in the actor's process. The future raises `ActorLost` if that process dies."""

    def kill(self) -> None: ...


class Backend(Protocol):
    def is_open(self) -> bool:
        """False in a forked child, and after the program has shut Ray down."""

    def nodes(self) -> list[Node]: ...

    def spawn(self, slot: Slot, reserve: bool) -> Actor:
        """Start a `Host`. With `reserve`, no other job on the cluster can have the slot's cores and GPU."""


class Host:
    """The inside of an actor's process. The first call is `start`, and later ones go to the object that it builds."""

    def __init__(self, cores: int, gpu: int | None) -> None:
        if gpu is not None:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[gpu] if visible else str(gpu)
        set_threads(max(cores, 1))
        self._target: Any = self
        self._records: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
        handler, log = logging.handlers.QueueHandler(self._records), logging.getLogger("insearch")
        handler.setFormatter(logging.Formatter("on %(host)s: %(message)s", defaults={"host": socket.gethostname()}))
        log.addHandler(handler)
        log.setLevel(logging.INFO)

    def start(self, build: Callable[[], Any]) -> None:
        self._target = build()

    def call(self, method: str, *arguments: Any) -> Reply:
        value, failure, records = None, None, []
        try:
            value = getattr(self._target, method)(*arguments)
        except InsearchError as error:
            failure = error
        except Exception as error:
            failure = ClusterError(f"the worker on {socket.gethostname()} failed", advice=f"{error!r:.300}")
            failure.add_note(traceback.format_exc())
        with contextlib.suppress(queue.Empty):
            while True:
                records.append(self._records.get_nowait())
        return Reply(value, failure, records)


def result(future: Future[Reply]) -> Any:
    """Wait for a call, pass the actor's log records on, and return or raise what the method did."""
    value, error, records = future.result()
    for record in records:
        logging.getLogger(record.name).log(record.levelno, "%s", record.getMessage())
    if error is not None:
        raise error
    return value
