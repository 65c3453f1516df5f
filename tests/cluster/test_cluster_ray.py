"""A real Ray of several nodes on loopback. Each test's driver is a function that runs in a process of its own."""

import contextlib
import functools
import json
import logging.handlers
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import clusters
import footage
import networks
import numpy as np
import pytest
import scenes
from clusters import contents, until

from insearch import ClusterError, Index
from insearch.cluster import Cluster, has_ray
from insearch.cluster.actors import result
from insearch.cluster.pool import Pool
from insearch.media.drawing import emblem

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
def cluster(tmp_path_factory):
    with contextlib.closing(clusters.RealCluster(tmp_path_factory.mktemp("ray"), [(1, 0), (2, 2)])) as cluster:
        yield cluster


def new(folder):
    return Index.open(folder, create=True, device="cpu", channels=["words"], options={"words.features.count": 200})


def actors(cluster_pid):
    return clusters.running(cluster_pid, "ray::RayHost")


def addresses_of(pids):
    """The local and remote IP addresses of these processes' sockets, as the kernel prints them."""
    links = {os.path.realpath(fd).rpartition(":")[2] for pid in pids for fd in Path(f"/proc/{pid}/fd").iterdir()}
    tables = [Path("/proc/net", name).read_text().splitlines()[1:] for name in ("tcp", "tcp6", "udp", "udp6")]
    rows = [row for table in tables for row in map(str.split, table) if f"[{row[9]}]" in links]
    return {end.split(":")[0] for row in rows for end in (row[1:2] if row[3] == "0A" else row[1:3])}


def search_through_a_commit_and_a_kill(address, cluster_pid, media, folder):
    options = {"scene.model": networks.backbone(folder / "toy.onnx"), "scene.tokens": 64, "words.features.count": 200}
    here = Index.open(folder / "index", create=True, device="cpu", channels=["words", "scene"], options=options)
    here.add([media / f"{k}.jpg" for k in range(5)])
    spread = Index.open(here.folder, device="cpu", cluster=address)
    with contextlib.closing(spread.hosts):
        assert spread.search(object=EMBLEM) == here.search(object=EMBLEM)
        here.add(media / "5.jpg")
        query = {"place": media / "3.jpg", "right": ["4.jpg"], "wrong": ["0.jpg"]}
        assert spread.search(**query) == here.search(**query)
        ray_pids = [os.getpid(), *clusters.descendants(cluster_pid)]
        assert not any("dashboard.py" in clusters.command_of(pid) for pid in ray_pids)
        assert {address[-8:] for address in addresses_of(ray_pids)} == {"0100007F"}
        mapping = [pid for pid in actors(cluster_pid) if "words-postings" in Path(f"/proc/{pid}/maps").read_text()]
        assert len(mapping) == 2
        os.kill(mapping[0], signal.SIGKILL)
        hits = spread.search(object=EMBLEM)
        assert hits == here.search(object=EMBLEM) and scenes.confident(hits) == ["2.jpg", "5.jpg"]
    until(lambda: not actors(cluster_pid))


def test_a_search_outlives_an_actor_and_sees_a_commit(alone, cluster, tmp_path):
    cluster.drive(search_through_a_commit_and_a_kill, cluster.pid, alone.media, tmp_path)


def add_and_kill_a_node(address, cluster_pid, raylet, media, folder):
    logging.getLogger("insearch").addHandler(log := logging.handlers.BufferingHandler(1000))
    victims = [raylet]

    def progress(stage, _):
        if stage == "reading" and victims:
            for pid in [*clusters.descendants(raylet), victims.pop()][::-1]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    with (
        mock.patch("insearch.cluster.executor.PART_SECONDS", (12, 12)),
        mock.patch("insearch.cluster.pool.STRAGGLER_SECONDS", 120),
    ):
        assert new(folder).add(media, cluster=address, progress=progress).skipped == []
    assert any("was lost" in record.getMessage() for record in log.buffer)
    until(lambda: not actors(cluster_pid))


def test_the_work_of_a_killed_node_is_done_again(alone, cluster, tmp_path):
    _, raylet = cluster.add(1, 0)
    cluster.drive(add_and_kill_a_node, cluster.pid, raylet, alone.media, tmp_path)
    assert contents(tmp_path) == contents(alone.index.folder)
    wanted = {hit.shot: hit.score for hit in alone.index.search(object=EMBLEM, top=5)}
    found = {hit.shot: hit.score for hit in new(tmp_path).search(object=EMBLEM, top=5)}
    assert found == pytest.approx(wanted, rel=1e-3)


def test_the_command_skips_a_file_that_crashes_and_keeps_its_folder_from_the_workers(cluster, tmp_path):
    """Under `uv run` where there is one, for which Ray would send the folder to the workers."""
    scenes.photos(tmp_path / "media", range(9))
    poison = (tmp_path / "media" / "4.jpg").rename(tmp_path / "media" / "4-poison.jpg")
    (tmp_path / "insearch.py").write_text("raise ImportError('from the current folder')")
    uv = ["uv", "run", "--offline", "--no-project", "--no-cache", "--python", sys.executable] * bool(shutil.which("uv"))
    command = [*uv, sys.executable, "-P", "-m", "insearch", "index", "media", "--index", new(tmp_path / "ix").folder]
    command += ["--device=cpu", "--json", "--cluster", cluster.address]
    done = subprocess.run(command, cwd=tmp_path, env=cluster.environment, stdout=subprocess.PIPE, check=True)
    assert json.loads(done.stdout)["skipped"] == [{"file": str(poison), "reason": "it crashes the decoder"}]
    assert [len(table) for table in contents(tmp_path / "ix")] == [8, 8, 8]


def use_the_programs_own_ray(address, folder):
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"  # the tests themselves may run under uv
    import ray

    ray.init(address, runtime_env={"env_vars": {"OWNER": "the program"}})
    build = functools.partial(os.getenv, "OWNER")
    for name in ("auto", address.replace("127.0.0.1", "localhost")):
        with contextlib.closing(Pool(Cluster(name, "cpu"), build, reserve=False)) as pool:
            pool.gather()
            assert result(pool.ready[0].call("strip")) == "the program"
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(ClusterError, match="is connected to Ray at"):
        Cluster(f"127.0.0.1:{other.getsockname()[1]}", "cpu").connect()
    index, wanted = Index.open(folder, device="cpu", cluster=address), new(folder).search(object=EMBLEM)
    assert index.search(object=EMBLEM) == wanted
    ray.shutdown()
    with pytest.raises(ClusterError, match="connection to Ray has ended"):
        pool.backend.nodes()
    assert index.search(object=EMBLEM) == wanted


def test_a_programs_own_connection_is_used_until_it_ends(alone, cluster):
    cluster.drive(use_the_programs_own_ray, alone.index.folder)


def start_workers(address):
    signal.signal(signal.SIGTERM, handler := lambda *_: None)
    build = functools.partial(os.getenv, "CUDA_VISIBLE_DEVICES")
    for reserve in (True, False):
        with contextlib.closing(Pool(Cluster(address, "auto"), build, reserve)) as pool:
            until(lambda pool=pool: pool.wait(()) or len(pool.ready) == 2)
            assert sorted(result(actor.call("strip")) for actor in pool.ready) == ["0", "1"]
    assert signal.getsignal(signal.SIGTERM) is handler
    with pytest.raises(ClusterError, match=r"on \S+ can't start: it has insearch \w+ and the driver 0123; install"):
        with mock.patch("insearch.cluster.remote.version", lambda: "0123"):
            pool = Pool(Cluster(address, "cpu"), build, reserve=False)
        pool.gather()
    with mock.patch("os.getpid", lambda: 0), pytest.raises(ClusterError, match="a forked child"):
        Cluster(address, "cpu").connect()


def test_each_worker_sees_one_gpu_and_one_of_another_version_is_refused(cluster):
    cluster.drive(start_workers)


def connect_wrongly(address):
    os.environ["RAY_AUTH_TOKEN"] = "0" * 64
    with pytest.raises(ClusterError, match=r"(?i)can't use the cluster .*token"):
        Cluster(address, "cpu").connect()
    with socket.socket() as deaf, pytest.raises(ClusterError, match="no cluster answers"):
        deaf.bind(("127.0.0.1", 0))
        Cluster(f"127.0.0.1:{deaf.getsockname()[1]}", "cpu").connect()
    with (
        mock.patch("ray.init"),
        mock.patch.dict(os.environ, RAY_ADDRESS="local"),
        pytest.raises(ClusterError, match="RAY_ADDRESS=local would start a cluster"),
    ):
        Cluster("auto", "cpu").connect()


def test_a_wrong_token_or_address_is_an_error(cluster):
    cluster.drive(connect_wrongly)
