"""Actors on a running Ray cluster, reached through this process's one connection to Ray.

Nothing here may start a cluster, because Ray's head asks the clouds' metadata services where it runs. Most of Ray's
functions start one if the process isn't connected, so every use of them follows a check that it is.
"""

import functools
import hashlib
import ipaddress
import logging
import os
import signal
import socket
import tempfile
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from insearch.cluster.actors import CONCURRENT_CALLS, ActorLost, Host, Node, Reply, Slot
from insearch.errors import ClusterError
from insearch.models.files import one_line

# Ray reads these when it is imported. Under `uv run`, it would build the workers' environment from the current folder.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
# It would hold repeated messages back until the program ends, and then print them after a command's results.
os.environ.setdefault("RAY_DEDUP_LOGS", "0")

import ray
from ray import exceptions
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

DIAL_SECONDS = 10
"""How long the head has to accept a connection. Ray itself would try a wrong address for minutes."""
LOSSES = (
    exceptions.RayActorError,
    exceptions.ActorUnschedulableError,
    exceptions.ObjectLostError,
    exceptions.OutOfMemoryError,
)

_connecting = threading.Lock()
_connected_pid: int | None = None


@functools.cache
def version() -> str:
    """A digest of the package's Python, since two checkouts may differ under one version number."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:12]


@ray.remote(max_concurrency=CONCURRENT_CALLS)
class RayHost(Host):
    def __init__(self, driver_version: str, cores: int, gpu: int | None) -> None:
        if version() != driver_version:
            raise ClusterError(f"it has insearch {version()} and the driver {driver_version}")
        super().__init__(cores, gpu)


class RayBackend:
    """Uses the program's connection to Ray. If there is none it makes one, which lasts until the program ends."""

    def __init__(self, address: str) -> None:
        global _connected_pid
        if ray.is_initialized() and _connected_pid not in (None, os.getpid()):
            raise ClusterError("a forked child can't use its parent's connection to Ray", advice="start it with spawn")
        with _connecting:
            if not ray.is_initialized():
                _connect(address)
            elif address != "auto" and _dial(address) != _dial(head := ray.get_runtime_context().gcs_address):
                raise ClusterError(f"this program is connected to Ray at {head}, not {address}", advice="pass auto")
            _connected_pid, self._session = os.getpid(), _session()

    def is_open(self) -> bool:
        return os.getpid() == _connected_pid and ray.is_initialized() and _session() == self._session

    def check_open(self) -> None:
        if not self.is_open():
            raise ClusterError("the program's connection to Ray has ended")

    def nodes(self) -> list[Node]:
        self.check_open()
        try:
            alive = [(node, node["Resources"]) for node in ray.nodes() if node["Alive"]]
        except exceptions.RayError as error:
            raise ClusterError("lost the cluster", advice=one_line(error)) from error
        return sorted(
            Node(node["NodeID"], node["NodeManagerHostname"], int(has.get("CPU", 0)), int(has.get("GPU", 0)))
            for node, has in alive
        )

    def spawn(self, slot: Slot, reserve: bool) -> "RayActor":
        self.check_open()
        host = RayHost.options(  # type: ignore[attr-defined]
            num_cpus=slot.cores if reserve else 0,
            num_gpus=int(reserve and slot.gpu is not None),
            scheduling_strategy=NodeAffinitySchedulingStrategy(slot.node.id, soft=False),
        )
        # Ray chooses the GPU of an actor that reserves one.
        return RayActor(self, slot, host.remote(version(), slot.cores, None if reserve else slot.gpu))


class RayActor:
    def __init__(self, backend: RayBackend, slot: Slot, handle: Any) -> None:
        self._backend, self.slot, self._handle = backend, slot, handle

    def call(self, method: str, *arguments: Any) -> Future[Reply]:
        self._backend.check_open()
        reply: Future[Reply] = Future()
        self._handle.call.remote(method, *arguments).future().add_done_callback(functools.partial(_resolve, reply))
        return reply

    def kill(self) -> None:
        if self._backend.is_open():
            ray.kill(self._handle)


def _resolve(reply: Future[Reply], call: Future[Reply]) -> None:
    """Give `reply` the outcome of `call`, with our errors in place of Ray's."""
    if (error := call.exception()) is None:
        reply.set_result(call.result())
    elif isinstance(error, exceptions.RayActorError) and error.actor_init_failed:
        cause = str(error).strip().splitlines()[-1].split(": ", 1)[-1]  # the last line of a traceback
        reply.set_exception(ClusterError(cause, advice="install the same insearch on every node"))
    else:
        reply.set_exception((ActorLost if isinstance(error, LOSSES) else ClusterError)(one_line(error)))


def _session() -> tuple[str, str]:
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


def _connect(address: str) -> None:
    if address != "auto":
        _dial(address)
    elif os.environ.get("RAY_ADDRESS") == "local":
        raise ClusterError("RAY_ADDRESS=local would start a cluster", advice="unset it, or use the cluster local")
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        with tempfile.TemporaryDirectory() as empty:
            # Without a working_dir, Ray would put the current folder first on the workers' import path.
            # A job that was submitted to Ray brings its own.
            environment = {} if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ else {"working_dir": empty}
            ray.init(address, runtime_env=environment, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        raise ClusterError(f"can't use the cluster {address}", advice=one_line(error)) from error
    finally:
        if on_sigterm is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray has replaced it


def _dial(address: str) -> tuple[str, int]:
    """Check that something listens at HOST:PORT. Returns its IP address and port, by which two names are compared."""
    host, _, port = address.rpartition(":")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), DIAL_SECONDS) as connection:
            ours, theirs = connection.getsockname()[0], connection.getpeername()[0]
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ClusterError(f"no cluster answers at {address} ({cause})", advice="give the head's address") from error
    return "localhost" if theirs == ours or ipaddress.ip_address(theirs).is_loopback else theirs, int(port)
