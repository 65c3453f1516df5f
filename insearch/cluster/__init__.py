"""Indexing and searching on Ray. docs/clusters.md has the layout. This module is light to import."""

import contextlib
import importlib.util
import logging
import re
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from insearch.errors import InputError
from insearch.extras import install
from insearch.hosts import Hosts
from insearch.native.device import check_name

if TYPE_CHECKING:
    from insearch.cluster.link import Link

log = logging.getLogger(__name__)

LOCAL = "local"


def has_ray() -> bool:
    return importlib.util.find_spec("ray") is not None


class Cluster:
    """An index's way to a cluster. Its searches and its adds share one link, and so one private cluster."""

    def __init__(self, address: str, device: str) -> None:
        """The device is the workers', so this machine needn't have it."""
        check_name(device)
        port = isinstance(address, str) and re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", address)
        if address not in (LOCAL, "auto") and not (port and 0 < int(port[1]) < 1 << 16):
            raise InputError(f"cluster must be local, auto or the head's HOST:PORT, such as head:6379, not {address!r}")
        if not has_ray():
            raise InputError(f"a cluster needs Ray; {install('cluster')}")
        self.address, self.device, self._lock = address, device, threading.Lock()
        self._users: list[Link] = []
        """The link of each, the newest last."""

    @contextlib.contextmanager
    def linked(self) -> Iterator["Link"]:
        """The first user opens the link and the last closes it. After its loss, the next user opens another."""
        from insearch.cluster.link import Link

        with self._lock:
            is_open = self._users and not self._users[-1].closed
            self._users.append(link := self._users[-1] if is_open else Link(self.address, self.device))
        try:
            yield link
        finally:
            with self._lock:
                self._users.remove(link)
                if link not in self._users:
                    link.close()

    def hosts(self) -> Hosts:
        from insearch.cluster.shards import ClusterHosts

        return ClusterHosts(self)


def cluster_for_cards(device: str) -> str | None:
    """The cluster that puts all of this machine's GPUs to work, if it has several."""
    from insearch.native.device import count_gpus

    if device == "cpu" or (cards := count_gpus()) < 2:
        return None
    if not has_ray():
        log.warning("using one of this machine's %d GPUs; for all of them, %s", cards, install("cluster"))
        return None
    log.info("using this machine's %d GPUs, through a local cluster", cards)
    return LOCAL
