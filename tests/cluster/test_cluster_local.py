"""The cluster `local`, whose workers are real processes on this machine."""

import contextlib
import functools
import json
import logging
import os
import signal
import subprocess
import sys
import warnings
from types import SimpleNamespace

import clusters
import numpy as np
import pytest
import scenes
from clusters import contents, until

from insearch import ClusterError, Index
from insearch.cluster import Cluster
from insearch.cluster.actors import result
from insearch.cluster.pool import Pool
from insearch.media.drawing import emblem

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

EMBLEM = np.asarray(emblem(0))


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    root = tmp_path_factory.mktemp("alone")
    scenes.photos(root / "media", range(6))
    (index := new(root / "index")).add(root / "media")
    return SimpleNamespace(media=root / "media", index=index)


def new(folder):
    return Index.open(folder, create=True, device="cpu", channels=["words"], options={"words.features.count": 200})


def workers(parent=None):
    return clusters.running(parent or os.getpid(), "insearch.cluster.local")


def test_a_file_that_crashes_its_decoder_is_skipped_alone(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(clusters.POISON)
    monkeypatch.syspath_prepend(tmp_path)
    scenes.photos(tmp_path / "media", range(4))
    poison = (tmp_path / "media" / "1.jpg").rename(tmp_path / "media" / "1-poison.jpg")
    report = new(tmp_path / "index").add(tmp_path / "media", cluster="local")
    assert report.skipped == [(str(poison), "it crashes the decoder")]
    assert [len(table) for table in contents(tmp_path / "index")] == [3, 3, 3] and not workers()


def test_a_search_outlives_its_actor_and_a_forked_child_has_its_own(alone):
    index, wanted = Index.open(alone.index.folder, device="cpu", cluster="local"), alone.index.search(object=EMBLEM)
    with contextlib.closing(index.hosts):
        assert index.search(object=EMBLEM) == wanted
        os.kill(*workers(), signal.SIGKILL)
        assert index.search(object=EMBLEM) == wanted
        ours = workers()
        with warnings.catch_warnings(action="ignore"):  # Python's own, about forking with threads
            child = os.fork()
        if not child:
            status = 1
            try:
                with contextlib.closing(index.hosts):
                    status = index.search(object=EMBLEM) != wanted or len(workers()) != 1
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
        assert index.search(object=EMBLEM) == wanted and workers() == ours
    assert not workers()


def test_each_worker_sees_one_of_the_visible_gpus(monkeypatch):
    monkeypatch.setattr("insearch.cluster.local.count_gpus", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    build = functools.partial(os.getenv, "CUDA_VISIBLE_DEVICES")
    with contextlib.closing(Pool(Cluster("local", "auto"), build, reserve=True)) as pool:
        until(lambda: pool.wait(()) or len(pool.ready) == 2)
        assert sorted(result(actor.call("strip")) for actor in pool.ready) == ["3", "5"]


def test_a_workers_warnings_and_errors_reach_the_driver(caplog):
    build = functools.partial(logging.getLogger, "insearch.models")
    with contextlib.closing(Pool(Cluster("local", "cpu"), build, reserve=True)) as pool:
        pool.gather()
        (actor,) = pool.ready
        result(actor.call("warning", "%d%% slower", 50))
        assert caplog.record_tuples == [("insearch.models", logging.WARNING, f"on {actor.slot.node.name}: 50% slower")]
        with pytest.raises(ClusterError, match=r"the worker on .* failed; ValueError"):
            result(actor.call("setLevel", "loud"))


def test_a_script_needs_no_main_guard_and_no_ray(alone, tmp_path):
    (tmp_path / "ray.py").write_text("raise ImportError")
    (script := tmp_path / "script.py").write_text(
        "import sys, insearch\nprint(insearch.Index.open(sys.argv[1]).add(sys.argv[2], cluster='local').files)"
    )
    command = [sys.executable, script, new(tmp_path / "index").folder, alone.media / "1.jpg"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "1\n"


def test_the_workers_end_with_an_interrupted_or_killed_driver_which_resumes(alone, tmp_path):
    folder = new(tmp_path / "index").folder
    command = [sys.executable, "-m", "insearch", "index", alone.media, "--index", folder, "--cluster=local", "--json"]
    command = ["env", "--default-signal=INT", *command]  # a shell's background jobs ignore it
    for ending in (signal.SIGINT, signal.SIGKILL):
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as driver:
            started = until(lambda driver=driver: workers(driver.pid))
            os.killpg(driver.pid, ending)
            assert "Traceback" not in driver.communicate()[1] and driver.returncode != 0
        until(lambda started=started: not any(map(clusters.command_of, started)))
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["files"] == 6 and contents(folder) == contents(alone.index.folder)
    assert Index.open(folder, device="cpu").search(object=EMBLEM)[0].shot == alone.index.search(object=EMBLEM)[0].shot
