import html
import shutil
from pathlib import Path
from types import SimpleNamespace

import gpus
import pytest
import scenes
from PIL import Image

from insearch import DeviceError, Index, ModelError
from insearch.media.drawing import emblem, place, street, write_video
from insearch.models.backbones.dinov2 import SMALL
from insearch.models.files import fetch
from insearch.native.device import CPU, gpu, set_threads, threads

SHARED = Path(__file__).parents[2] / "shared"


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail the CUDA cases where no GPU works")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The page's tests come last and share a browser, since `asyncio.run` is refused while Playwright is running."""
    items.sort(key=lambda item: item.callspec.params["browser"] if "browser" in item.fixturenames else "")


@pytest.fixture(params=[*CPU.module.simd_levels(), "shim", "cuda"])
def device(request):
    """Every back end of this machine: each SIMD level, the CUDA sources under the shim, and a GPU."""
    if request.param in ("shim", "cuda"):
        try:
            found = gpu(f"_{request.param}")
        except DeviceError as error:
            if request.param == "cuda" and request.config.getoption("--require-gpu"):
                raise
            pytest.skip(str(error))
        yield found
    else:
        CPU.module.set_simd(request.param)
        yield CPU
        CPU.module.set_simd(CPU.description)


@pytest.fixture
def shim():
    """The shim's device, and its memory and streams to watch and limit."""
    try:
        device = gpu("_shim")
    except DeviceError as error:
        pytest.skip(str(error))
    with gpus.watching(device) as watched:
        yield watched


@pytest.fixture(scope="session", autouse=True)
def model_cache(tmp_path_factory):
    """The tests leave the user's cache alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INSEARCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def use_threads():
    """`set_threads`, undone after the test."""
    before = threads()
    yield set_threads
    set_threads(before)


@pytest.fixture(scope="session")
def shared_data():
    """The labelled collections, which lie beside the checkout on some machines."""
    if not (SHARED / "data").is_dir():
        pytest.skip("the labelled collections aren't here")
    return SHARED / "data"


@pytest.fixture(scope="session")
def collection(tmp_path_factory):
    """Twelve photos, a video and a blank picture, indexed. Tests leave it as it is."""
    root = tmp_path_factory.mktemp("collection")
    boxes = scenes.photos(root / "media", range(12))
    write_video(root / "media" / "film.mp4", scenes.film([20, 21, 22], with_emblem=[21]))
    Image.new("RGB", scenes.SIZE, "grey").save(root / "media" / "blank.png")
    box = scenes.example(root / "example.png")
    index = Index.open(root / "index", create=True, channels=["words", "scene", "speech"])
    report = index.add(root / "media")
    example = f"{root / 'example.png'}@{','.join(map(str, box))}"
    return SimpleNamespace(root=root, index=index, report=report, boxes=boxes, box=box, example=example)


@pytest.fixture(scope="session")
def dinov2():
    """For tests that need the real scene model, which is downloaded once."""
    try:
        fetch(SMALL)
    except ModelError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    """A few photos and a subtitled film, with `words` and `speech`. Tests that change the index take a copy of it."""
    root = tmp_path_factory.mktemp("archive")
    media = root / "media"
    boxes = scenes.photos(media, [1, 2, 3, 5])
    (media / "3.jpg").rename(media / scenes.ODD_NAME)
    write_video(media / "film.mp4", scenes.film([20, 21, 22], with_emblem=[21]))
    (media / "film.vtt").write_text(f"WEBVTT\n\n00:01.200 --> 00:01.800\n{html.escape(scenes.ODD_WORDS)}\n")
    box = scenes.example(root / "example.png")
    index = Index.open(root / "index", create=True, channels=["words", "speech"])
    index.add(media)

    def copy():
        return Index.open(shutil.copytree(index.folder, tmp_path_factory.mktemp("copy") / "index"))

    return SimpleNamespace(media=media, index=index, copy=copy, boxes=boxes, picture=root / "example.png", box=box)


@pytest.fixture(scope="session")
def passing(tmp_path_factory):
    """A film of 6 s. An emblem moves along its first street from 1 s to 3 s, and `reused` is its last 2 s, mirrored."""
    root = tmp_path_factory.mktemp("passing")
    frames = [street(30, scenes.SIZE)] * 100 + [street(31, scenes.SIZE)] * 50
    for number in range(25, 75):
        frames[number] = frames[number].copy()
        place(frames[number], emblem(0), (50 + 3 * number, 150), 160)
    write_video(root / "film.mp4", frames)
    write_video(root / "reused.mp4", [one.transpose(Image.Transpose.FLIP_LEFT_RIGHT) for one in frames[100:]])
    scenes.photos(root / "photos", [0, 1, 3])
    index = Index.open(root / "index", create=True, channels=["words"])
    index.add([root / "film.mp4", root / "photos"])
    emblem(0).save(root / "emblem.png")
    return SimpleNamespace(index=index, picture=root / "emblem.png", reused=root / "reused.mp4")


@pytest.fixture(scope="session", params=["chromium", "firefox"])
def browser(request):
    from browsing import launched

    with launched(request.param) as browser:
        yield browser
