"""Actors in plain processes on this machine. Run as a module, this file is such a process.

They aren't started by `multiprocessing`, which would run the caller's main script again in each of them.
"""

import json
import os
import queue
import socket
import subprocess
import sys
import threading
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from insearch.cluster.actors import CONCURRENT_CALLS, ActorLost, Host, Node, Reply, Slot
from insearch.native.device import count_gpus, threads


class LocalBackend:
    def __init__(self, device: str) -> None:
        self._node = Node("local", socket.gethostname(), threads(), 0 if device == "cpu" else count_gpus())
        self._pid = os.getpid()

    def is_open(self) -> bool:
        return os.getpid() == self._pid

    def nodes(self) -> list[Node]:
        return [self._node]

    def spawn(self, slot: Slot, reserve: bool) -> "LocalActor":
        return LocalActor(slot)


class LocalActor:
    """Each call in progress has a thread and a pipe to itself."""

    def __init__(self, slot: Slot) -> None:
        self.slot, self._threads = slot, ThreadPoolExecutor(CONCURRENT_CALLS, "insearch-call")
        self._idle: queue.SimpleQueue[Connection] = queue.SimpleQueue()
        pipes = [Pipe() for _ in range(CONCURRENT_CALLS)]
        descriptors = [theirs.fileno() for _, theirs in pipes]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, json.dumps([slot.cores, slot.gpu, descriptors])],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(str(Path(path).absolute()) for path in sys.path)},
            pass_fds=descriptors,
            start_new_session=True,  # Ctrl-C reaches only the driver, which then ends its workers
        )
        for ours, theirs in pipes:
            self._idle.put(ours)
            theirs.close()

    def call(self, method: str, *arguments: Any) -> Future[Reply]:
        return self._threads.submit(self._call, method, *arguments)

    def _call(self, *request: Any) -> Reply:
        pipe = self._idle.get()
        try:
            pipe.send(request)
            return pipe.recv()
        except (EOFError, OSError):
            raise ActorLost(f"its process ended with status {self._process.wait()}") from None
        finally:
            self._idle.put(pipe)

    def kill(self) -> None:
        with self._process:
            self._process.kill()


def _answer(host: Host, pipe: Connection) -> None:
    try:
        while True:
            pipe.send(host.call(*pipe.recv()))
    except (EOFError, ConnectionError):
        pass  # the driver is gone
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _serve(cores: int, gpu: int | None, descriptors: list[int]) -> None:
    host = Host(cores, gpu)
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
        threading.Thread(target=_answer, args=(host, Connection(descriptor)), daemon=True).start()
    sys.stdin.read()  # returns when the driver ends, even if it is killed
    os._exit(0)


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
