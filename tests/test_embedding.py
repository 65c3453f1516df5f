"""What docs/embedding.md promises to a program that embeds insearch."""

import io
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import insearch
from insearch.media.drawing import street

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they read /proc")


@pytest.fixture
def host(collection, tmp_path):
    """Runs one of hosting.py's programs beside a copy of the index. It must pass, and print nothing."""
    shutil.copytree(collection.index.folder, tmp_path / "index")

    def run(program, **variables):
        command = [sys.executable, Path(__file__).with_name("hosting.py"), program, collection.root]
        env = {**os.environ, "PYTHONPATH": str(Path(insearch.__file__).parents[1]), **variables}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=400)
        assert not done.stdout + done.stderr, done.stdout + done.stderr
        assert done.returncode == 0

    return run


def write_damaged(folder, video):
    """Each kind of file, cut short and with noise in it, and those that make Pillow warn or log."""
    folder.mkdir()
    files, random = {"mp4": video.read_bytes()}, np.random.default_rng(0)
    kinds = [(name, name, {}) for name in ("jpeg", "png", "webp", "gif", "avif", "jpeg2000")]
    kinds += [(f"{how}.tif", "tiff", {"compression": how}) for how in ("raw", "tiff_lzw", "tiff_deflate", "jpeg")]
    for name, kind, options in kinds:
        street(0, (96, 64)).save(data := io.BytesIO(), kind, **options)
        files[name.replace("jpeg2000", "jp2")] = data.getvalue()
    for name, data in files.items():
        at = len(data) // 2
        (folder / f"cut.{name}").write_bytes(data[: at * 3 // 2])
        (folder / f"noisy.{name}").write_bytes(data[:at] + random.bytes(at // 4) + data[at + at // 4 :])
    samples = struct.pack("<HHI", 277, 3, 1)
    (folder / "samples.tif").write_bytes(files["raw.tif"].replace(samples + b"\3", samples + b"\x63"))
    street(1, (96, 64)).save(folder / "exif.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0\x09\0\x12\x01")
    Image.new("1", (10_000, 10_000)).save(large := folder / "large.png")
    large.write_bytes(large.read_bytes()[:45])
    (folder / "stub.heic").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + random.bytes(300))


def test_it_prints_nothing_tries_no_network_and_leaves_the_process_as_it_was(host, collection, tmp_path):
    write_damaged(tmp_path / "damaged", collection.root / "media/film.mp4")
    host("leaves_the_process_as_it_was")


def test_a_child_searches_and_adds_though_forked_while_threads_search(host):
    host("forks_while_threads_search")


def test_a_child_that_is_forked_during_an_add_is_refused_and_does_no_harm(host):
    host("forks_while_a_thread_adds")


def test_the_process_ends_cleanly_while_daemon_threads_search(host):
    host("ends_while_daemon_threads_search")


def test_a_job_of_a_mounted_app_is_stopped_when_its_host_ends(host, tmp_path):
    host("ends_while_a_mounted_app_has_a_job")
    assert insearch.check(tmp_path / "index").ok


def test_a_read_only_index_and_cache_are_enough_to_search(host, tmp_path, dinov2):
    cache = shutil.copytree(os.environ["INSEARCH_CACHE"], tmp_path / "cache")
    subprocess.run(["chmod", "-R", "a-w", tmp_path], check=True)
    try:
        host("works_where_nothing_can_be_written", INSEARCH_CACHE=str(cache))
    finally:
        subprocess.run(["chmod", "-R", "u+w", tmp_path], check=True)
