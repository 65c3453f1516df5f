"""A real Ray, on loopback: crashes, a lost node, logical GPUs, and the private cluster."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import clusters
import footage
import numpy as np
import pytest
import scenes
from clusters import contents

from insearch import ClusterError, Index
from insearch.cluster import has_ray
from insearch.cluster.link import Link, result
from insearch.cluster.pool import Pool
from insearch.drawing import emblem

pytestmark = pytest.mark.skipif(not has_ray() or sys.platform != "linux", reason="needs the cluster extra, and /proc")

EMBLEM = np.asarray(emblem(0))


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    root = tmp_path_factory.mktemp("alone")
    scenes.photos(root / "media", range(6))
    footage.write(root / "media" / "long.mp4", clusters.edited(0, 40, longest=8), rate=10)
    index = new(root / "index")
    index.add(root / "media")
    return SimpleNamespace(media=root / "media", index=index)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with contextlib.closing(clusters.RealCluster(tmp_path_factory.mktemp("ray"), [(1, 0), (2, 2)])) as cluster:
        yield cluster


@pytest.fixture
def cluster(running, monkeypatch):
    for key, value in running.settings.items():
        monkeypatch.setenv(key, value)
    return running


def new(folder):
    return Index.open(folder, create=True, device="cpu", channels=["words"], options={"words.features.count": 200})


def until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


def test_the_work_of_a_killed_node_is_done_again(alone, cluster, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("insearch.cluster.executor.PART_SECONDS", (12, 12))
    monkeypatch.setattr("insearch.cluster.pool.STRAGGLER_SECONDS", 120)
    cluster.add(1, 0)
    kills = [cluster.kill_newest_node]

    def progress(stage, _):
        if stage == "reading" and kills:
            kills.pop()()

    index = new(tmp_path / "index")
    assert index.add(alone.media, cluster=cluster.address, progress=progress).skipped == []
    assert "was lost" in caplog.text
    assert contents(index.folder) == contents(alone.index.folder)
    wanted = {hit.shot: hit.score for hit in alone.index.search(object=EMBLEM, top=5)}
    assert {hit.shot: hit.score for hit in index.search(object=EMBLEM, top=5)} == pytest.approx(wanted, rel=1e-3)
    until(lambda: not cluster.actors())


def test_a_file_that_crashes_its_decoder_is_skipped_alone(cluster, tmp_path):
    scenes.photos(tmp_path / "media", range(9))
    poison = (tmp_path / "media" / "4.jpg").rename(tmp_path / "media" / "4-poison.jpg")
    report = new(tmp_path / "index").add(tmp_path / "media", cluster=cluster.address)
    assert report.skipped == [(str(poison), "it crashes the decoder")]
    assert [len(table) for table in contents(tmp_path / "index")] == [8, 8, 8]


def test_a_search_outlives_an_actor_and_sees_a_commit(alone, cluster, tmp_path):
    here = new(tmp_path)
    here.add([alone.media / f"{k}.jpg" for k in range(5)])
    spread = Index.open(tmp_path, device="cpu", cluster=cluster.address)
    with contextlib.closing(spread.hosts):
        assert spread.search(object=EMBLEM) == here.search(object=EMBLEM)
        here.add(alone.media / "5.jpg")
        assert spread.search(object=EMBLEM) == here.search(object=EMBLEM)
        mapping = [pid for pid in cluster.actors() if "words-postings" in Path(f"/proc/{pid}/maps").read_text()]
        assert len(mapping) == 2
        os.kill(mapping[0], signal.SIGKILL)
        hits = spread.search(object=EMBLEM)
        assert hits == here.search(object=EMBLEM) and scenes.confident(hits) == ["2.jpg", "5.jpg"]


def test_searches_and_adds_share_one_local_cluster_which_a_forked_child_leaves_alone(alone, tmp_path):
    def running(name):
        return {pid for pid in set(clusters.descendants(os.getpid())) - others if name in clusters.command_of(pid)}

    others, during = set(clusters.descendants(os.getpid())), set()
    (here := new(tmp_path)).add(alone.media / "1.jpg")
    index = Index.open(tmp_path, device="cpu", cluster="local")
    with contextlib.closing(index.hosts):
        index.hosts.connect()
        relays, keepers = running("relay.py"), running("ray::Host")
        for name, cluster in (("2.jpg", None), ("5.jpg", "local")):
            index.add(alone.media / name, cluster=cluster, progress=lambda *_: during.update(running("relay.py")))
        assert during == relays and len(relays) == 1
        until(lambda: running("ray::Host") == keepers)
        with warnings.catch_warnings(action="ignore"):  # Python's own, about forking with threads
            child = os.fork()
        if not child:
            try:
                index.hosts.close()  # as its exit would
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        assert index.search(object=EMBLEM) == here.search(object=EMBLEM) and running("relay.py") == relays
    until(lambda: not running("ray"))


def test_each_worker_sees_one_gpu(cluster):
    with contextlib.closing(Link(cluster.address, "auto")) as link:
        pool = Pool(link, "auto", lambda _: (os.getenv, "CUDA_VISIBLE_DEVICES"), reserve=True)
        until(lambda: pool.wait(()) or len(pool.ready) == 2)
        assert sorted(result(actor.call("strip")) for actor in pool.ready.values()) == ["0", "1"]


def test_a_wrong_token_or_port_is_an_error(cluster, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "0" * 64)
    with pytest.raises(ClusterError, match=r"(?i)can't use the cluster .*token"):
        Link(cluster.address, "cpu")
    with socket.socket() as deaf, pytest.raises(ClusterError, match="no cluster answers"):
        deaf.bind(("127.0.0.1", 0))
        Link(f"127.0.0.1:{deaf.getsockname()[1]}", "cpu")


def addresses_of(pids):
    """The local and remote IP addresses of these processes' sockets, as the kernel prints them."""
    links = {os.path.realpath(fd).rpartition(":")[2] for pid in pids for fd in Path(f"/proc/{pid}/fd").iterdir()}
    tables = [Path("/proc/net", name).read_text().splitlines()[1:] for name in ("tcp", "tcp6", "udp", "udp6")]
    rows = [row for table in tables for row in map(str.split, table) if f"[{row[9]}]" in links]
    return {end.split(":")[0] for row in rows for end in (row[1:2] if row[3] == "0A" else row[1:3])}


def test_a_local_cluster_is_private_and_ends_with_a_killed_driver_which_resumes(alone, tmp_path):
    (home := tmp_path / "home").mkdir()
    environment = os.environ | {"HOME": str(home), "RAY_AUTH_TOKEN": "mine", "RAY_AUTH_MODE": "disabled"}
    folder = new(tmp_path / "index").folder
    command = [sys.executable, "-m", "insearch", "index", alone.media, "--index", folder, "--cluster=local", "--json"]
    with subprocess.Popen(command, env=environment) as driver:
        try:
            until(lambda: list(folder.glob("incoming/*/crash-*")))
            driver.send_signal(signal.SIGSTOP)
            started = {pid: clusters.command_of(pid) for pid in clusters.descendants(driver.pid)}
            (server,) = (pid for pid, command in started.items() if "gcs_server" in command.split(" ")[0])
            settings = dict(one.split("=", 1) for one in Path(f"/proc/{server}/environ").read_text().split("\0")[:-1])
            addresses = addresses_of(started)
        finally:
            driver.kill()
    assert settings["RAY_AUTH_MODE"] == "token" and len(settings["RAY_AUTH_TOKEN"]) == 64
    assert addresses and all(address.endswith("0100007F") for address in addresses)
    assert not any("dashboard.py" in one or settings["RAY_AUTH_TOKEN"] in one for one in started.values())
    until(lambda: not any(map(clusters.command_of, started)))
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["files"] == 7 and contents(folder) == contents(alone.index.folder)
    assert not list(home.rglob("auth_token"))
