import hashlib
import http.server
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import pytest

from insearch.errors import ModelError
from insearch.models import cache
from insearch.models.files import ModelFile, digest, fetch, graph_digest, locate

BYTES = b"weights" * 100
COMMIT = "a" * 40
FILE = ModelFile("maker/net", "model.safetensors", hashlib.sha256(BYTES).hexdigest(), COMMIT)


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    for name, folder in (("INSEARCH_MODELS", "models"), ("HF_HUB_CACHE", "hub"), ("INSEARCH_CACHE", "cache")):
        monkeypatch.setenv(name, str(tmp_path / folder))


def put(path, content=BYTES):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize(
    "folder",
    ["models", "models/net", "models/maker/net", "models/maker--net"]
    + [f"{cache}/models--maker--net/snapshots/{COMMIT}" for cache in ("models", "models/hub", "hub")],
)
def test_a_file_is_found_in_each_layout(tmp_path, folder):
    assert locate(FILE) is None
    path = put(tmp_path / folder / FILE.name)
    assert fetch(FILE) == path


def shared_store(cache):
    """As huggingface_hub 2.9 lays a cache out, with the file at another commit than the one that we pin."""
    repository, xet = cache / "models--maker--net", "5" * 64
    put(cache / "blobs/55" / xet)
    put(repository / "snapshots" / ("0" * 40) / FILE.name, b"an older version")
    snapshot = repository / "snapshots" / ("b" * 40) / FILE.name
    for link, target in ((repository / "blobs" / FILE.sha256, f"55/{xet}"), (snapshot, FILE.sha256)):
        link.parent.mkdir(parents=True)
        link.symlink_to(f"../../blobs/{target}")
    return repository


@pytest.mark.parametrize("keep_links", [True, False])
def test_a_file_is_found_in_a_copy_of_a_cache_with_a_shared_store(tmp_path, keep_links):
    shutil.copytree(shared_store(tmp_path / "original").parent, tmp_path / "models", symlinks=keep_links)
    shutil.rmtree(tmp_path / "original")
    assert locate(FILE).read_bytes() == BYTES


def test_a_copy_without_the_shared_store_is_explained(tmp_path, monkeypatch):
    repository = shared_store(tmp_path / "original")
    shutil.copytree(repository, tmp_path / "models" / repository.name, symlinks=True)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", Mock(side_effect=ConnectionError))
    with pytest.raises(ModelError, match=r"b/model\.safetensors links to a missing file, .* cp -rL"):
        fetch(FILE)


def test_another_models_loose_file_is_not_taken_for_ours(tmp_path):
    put(tmp_path / "models" / FILE.name, b"other")
    assert locate(FILE) is None and locate(ModelFile("maker/net", FILE.name, None)) is None


def test_a_damaged_file_is_named(tmp_path):
    path = put(tmp_path / "models/net" / FILE.name, BYTES[:-1])
    with pytest.raises(ModelError, match=f"{path} is damaged .* replace it with https://huggingface.co/maker/net/"):
        fetch(FILE)


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [(BYTES, "fetched"), (BYTES[::-1], "is damaged"), (404, "answered 404"), (None, "can't be downloaded")],
    ids=["sound", "damaged", "missing", "silent"],
)
def test_downloads_from_a_hub(answer, outcome):
    finished = threading.Event()

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            if answer is None:
                finished.wait()
                return
            self.send_response(404 if answer == 404 or f"/{COMMIT}/" not in self.path else 200)
            for name, value in (("X-Repo-Commit", COMMIT), ("ETag", FILE.sha256), ("Content-Length", len(BYTES))):
                self.send_header(name, value)
            self.send_header("X-HF-Warning", "unauthenticated; You are sending unauthenticated requests")
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(answer if isinstance(answer, bytes) else b"")

    code = f"""
from insearch.models import files
from insearch.models.files import ModelError, ModelFile
files.PATIENCE = {0.3 if answer is None else 20}
try:
    print("fetched", files.fetch({FILE}) == files.locate({FILE}))
except ModelError as error:
    print(error)
"""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        address = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "NO_PROXY": "127.0.0.1"}
        environment = os.environ | address | {"HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
        try:
            run = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, timeout=40)
        finally:
            finished.set()
            server.shutdown()
    (line,) = run.stdout.decode().splitlines()
    assert outcome in line and "False" not in line and run.stderr == b""


def test_a_large_files_sum_is_remembered_until_it_changes(tmp_path, monkeypatch):
    path, hashed, sha256 = put(tmp_path / "large", BYTES * 2000), [], cache._sha256
    monkeypatch.setattr(cache, "CLOCK_TICK", -1)
    monkeypatch.setattr(cache, "_sha256", lambda path: hashed.append(path) or sha256(path))
    assert digest(path) == digest(path) == hashlib.sha256(BYTES * 2000).hexdigest() and len(hashed) == 1
    assert digest(put(path, BYTES * 2001)) == hashlib.sha256(BYTES * 2001).hexdigest()


def test_weights_beside_a_graph_count(tmp_path):
    graph, sums = put(tmp_path / "net.onnx"), set()
    for weights in (b"1", b"2"):
        put(tmp_path / "net.onnx.data", weights)
        sums.add(graph_digest(graph))
    assert len(sums) == 2


def test_an_entry_is_made_once_and_again_when_damaged():
    with ThreadPoolExecutor(4) as pool:
        (path,) = set(pool.map(lambda _: cache.cached("entry", put), range(8)))
    assert cache.cached("entry", pytest.fail) == path
    put(path, BYTES[::-1])
    assert cache.cached("entry", put).read_bytes() == BYTES


def test_unused_entries_are_deleted():
    old, used = (cache.cached(name, put) for name in ("old", "used"))
    for path in (old, used):
        os.utime(path, (0, 0))
    cache.cached("used", pytest.fail)
    cache.cached("new", put)
    assert used.exists() and not old.exists()


def test_a_cache_that_cannot_be_written_costs_a_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("INSEARCH_CACHE", str(put(tmp_path / "file") / "cache"))
    assert cache.cached("entry", put) == cache.cached("entry", pytest.fail)
    assert "name another folder in INSEARCH_CACHE" in caplog.text


def test_a_full_cache_costs_a_warning_and_leaves_no_draft(tmp_path, caplog):
    def write(path):
        put(path)
        if path.is_relative_to(tmp_path):
            put(Path("/dev/full"))

    assert cache.cached("entry", write).read_bytes() == BYTES and cache.cached("entry", pytest.fail)
    assert f"the cache {tmp_path / 'cache'} can't be written (No space left" in caplog.text
    assert not list((tmp_path / "cache/graphs").iterdir())
    with pytest.raises(ModelError, match=r"^the cache .* nor can a temporary folder \(No space left"):
        cache.cached("other", lambda _: put(Path("/dev/full")))
