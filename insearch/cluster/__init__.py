"""Indexing and searching in other processes: on a Ray cluster, or on this machine's GPUs. See docs/clusters.md."""

import importlib.util
import logging
import re
from typing import TYPE_CHECKING

from insearch.common.extras import install
from insearch.errors import InputError
from insearch.native.device import check_name, count_gpus
from insearch.store.placement import ShardPlacement

if TYPE_CHECKING:
    from insearch.cluster.actors import Backend

log = logging.getLogger(__name__)

LOCAL = "local"


def has_ray() -> bool:
    return importlib.util.find_spec("ray") is not None


class Cluster:
    """A cluster's checked address. `device` is the workers' device, which this machine needn't have."""

    def __init__(self, address: str, device: str) -> None:
        check_name(device)
        port = isinstance(address, str) and re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", address)
        if address not in (LOCAL, "auto") and not (port and 0 < int(port[1]) < 1 << 16):
            raise InputError(f"cluster must be local, auto or the head's HOST:PORT, such as head:6379, not {address!r}")
        if address != LOCAL and not has_ray():
            raise InputError("a cluster needs Ray", advice=install("cluster"))
        self.address, self.device = address, device

    def connect(self) -> "Backend":
        if self.address == LOCAL:
            from insearch.cluster.local import LocalBackend

            return LocalBackend(self.device)
        from insearch.cluster.remote import RayBackend

        return RayBackend(self.address)

    def hosts(self) -> ShardPlacement:
        from insearch.cluster.shards import ClusterPlacement

        return ClusterPlacement(self)


def cluster_for_gpus(device: str) -> str | None:
    """Returns `local` if this machine has several GPUs, so that all of them are put to work."""
    if device == "cpu" or (gpus := count_gpus()) < 2:
        return None
    log.info("using this machine's %d GPUs, with a worker process for each", gpus)
    return LOCAL
