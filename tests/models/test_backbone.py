import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import networks
import numpy as np
import pytest

from insearch.bench.weights import write_random_dinov2
from insearch.errors import InputError, ModelError
from insearch.media.drawing import street
from insearch.models.backbone import DEFAULT, load_backbone
from insearch.models.backbones.dinov2 import SMALL
from insearch.models.files import ModelFile, locate
from insearch.models.runtime import InferenceOptions, Runtime
from insearch.native.networks import quantise

FAST, EXACT = Runtime("cpu"), Runtime("cpu", InferenceOptions(precision="fp32"))
PICTURES = [
    np.asarray(street(0, (224, 224)))[:height, :width] for height, width in ((70, 98), (14, 14), (112, 42), (70, 70))
]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return write_random_dinov2(tmp_path_factory.mktemp("tiny") / SMALL.name, width=128, layers=2, grid=5)


@pytest.fixture(params=["tiny", "published"])
def weights(request, tiny):
    return tiny if request.param == "tiny" else locate(SMALL) or pytest.skip(f"{DEFAULT} isn't on this machine")


def flat(embeddings):
    return np.vstack([np.vstack([vector, *tokens]) for vector, tokens in embeddings])


def planes(picture):
    return np.float32((picture / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).transpose(2, 0, 1)[None]


def test_fp32_agrees_with_transformers_on_both_back_ends(weights, tiny):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    sizes = (128, 2, 2, 70) if weights == tiny else (384, 12, 6, 518)
    names = ("hidden_size", "num_hidden_layers", "num_attention_heads", "image_size")
    config = transformers.Dinov2Config(**dict(zip(names, sizes, strict=True)))
    model = transformers.Dinov2Model.from_pretrained(weights.parent, config=config)
    with torch.inference_mode():
        wanted = np.vstack([model(torch.tensor(planes(picture))).last_hidden_state[0] for picture in PICTURES])
    for runtime in (EXACT, Runtime("cpu", InferenceOptions("torch"))):
        np.testing.assert_allclose(flat(load_backbone(str(weights), runtime).embed(PICTURES)), wanted, atol=2e-3)


@pytest.mark.parametrize("backend", ["auto", "onnxruntime"])
def test_int8_is_close_to_fp32(weights, backend):
    runtimes = Runtime("cpu", InferenceOptions(backend)), EXACT
    fast, exact = (load_backbone(str(weights.parent), runtime) for runtime in runtimes)
    got, wanted = flat(fast.embed(PICTURES)), flat(exact.embed(PICTURES))
    cosines = (got * wanted).sum(1) / np.linalg.norm(got, axis=1) / np.linalg.norm(wanted, axis=1)
    assert "int8" in fast.network.description and fast.identity == exact.identity
    assert got.dtype == np.float32 and cosines.mean() > 0.99


def test_no_pair_of_products_saturates():
    matrix = networks.noise(64, 500) ** 3
    whole, steps = quantise(matrix)
    assert 255 * np.abs(whole[::2].astype(int) + whole[1::2]).max() < 2**15
    assert (np.abs(whole * steps - matrix) <= 0.501 * steps).all()


def test_features_depend_on_neither_company_nor_threads(tiny, use_threads):
    backbone = load_backbone(str(tiny), FAST)
    use_threads(3)
    together = flat(backbone.embed(PICTURES))
    with ThreadPoolExecutor(3) as pool:
        apart = flat(pool.map(lambda picture: backbone.embed([picture])[0], PICTURES))
    np.testing.assert_array_equal(together, apart)
    assert backbone.embed([]) == []


def test_a_warm_start_is_light_and_quiet(tiny):
    load_backbone(str(tiny), FAST)
    code = f"""
import sys, numpy
from insearch.models.backbone import Runtime, load_backbone
load_backbone({str(tiny)!r}, Runtime("cpu")).embed([numpy.zeros((28, 28, 3), "uint8")])
print({{"onnx", "huggingface_hub", "torch"}} & set(sys.modules))
"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("set()\n", "")


def test_bad_input(tiny, tmp_path):
    backbone = load_backbone(str(tiny), FAST)
    for shape, message in (((15, 14, 3), "multiples of 14"), ((14, 14), "uint8"), ((1400, 1400, 3), "shrink it")):
        with pytest.raises(InputError, match=message):
            backbone.embed([np.zeros(shape, np.uint8)])
    (cut := tmp_path / "cut.safetensors").write_bytes(tiny.read_bytes()[:-9])
    pooled = "g (float[1, 3, 32, 32] x) => (float[] y) { y = GlobalAveragePool(x) }"
    for name, message in (
        (cut, f"{cut} is damaged"),
        ("resnet", "there is no backbone 'resnet'"),
        ("lost.onnx", "there is no file lost.onnx"),
        (networks.doubler(tmp_path / "double.onnx"), "must take one input of shape"),
        (networks.save(tmp_path / "pooled.onnx", pooled), "without its pooling"),
    ):
        with pytest.raises(ModelError, match=message):
            load_backbone(str(name), FAST)


@pytest.mark.parametrize("shape", ["n, 3, h, w", "1, 3, 28, 42"])
@pytest.mark.parametrize("as_tokens", [False, True])
def test_a_users_network(tmp_path, shape, as_tokens):
    tokens = (
        "r = Reshape(m, s) t = Transpose<perm = [0, 2, 1]>(r) c = ReduceMean<axes = [1]>(t) y = Concat<axis = 1>(c, t)"
    )
    pool = "m = AveragePool<kernel_shape = [14, 14], strides = [14, 14]>(x)"
    text = f"g (float[{shape}] x) => (float[] y) {{ {pool} {tokens if as_tokens else 'y = Identity(m)'} }}"
    backbone = load_backbone(str(networks.save(tmp_path / "net.onnx", text, s=[0, 3, -1])), FAST)
    picture = np.zeros((56, 84, 3), np.uint8)
    picture[:, 56:] = (255, 128, 0)
    ((vector, grid),) = backbone.embed([picture])
    assert (backbone.stride, backbone.dimensions, grid.shape) == (14, 3, (4, 6, 3))
    np.testing.assert_allclose(vector, planes(picture).mean((0, 2, 3)), atol=1e-3)
    np.testing.assert_allclose(grid[0, [0, -1]], planes(picture)[0, :, 0, [0, -1]], atol=1e-3)


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "vit_tiny_patch16_224.augreg_in21k_ft_in1k"])
def test_timm_networks(tmp_path, monkeypatch, name):
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    from safetensors.torch import save_file

    torch.manual_seed(0)
    model, picture = timm.create_model(name).eval(), np.asarray(street(0, (224, 224)))
    (tmp_path / name).mkdir()
    save_file(model.state_dict(), tmp_path / name / SMALL.name)
    monkeypatch.setenv("INSEARCH_MODELS", str(tmp_path))
    assert locate(ModelFile(f"timm/{name}", SMALL.name, None)).is_relative_to(tmp_path)
    pixels = (picture / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
    wanted = model.forward_features(torch.tensor(pixels).float().permute(2, 0, 1)[None])[0].detach().numpy()
    wanted = wanted[1:].reshape(14, 14, -1) if wanted.ndim == 2 else wanted.transpose(1, 2, 0)
    for runtime in (FAST, Runtime("cpu", InferenceOptions("torch"))):
        np.testing.assert_allclose(load_backbone(f"timm/{name}", runtime).embed([picture])[0][1], wanted, atol=1e-3)


@pytest.mark.parametrize("design", ["basic", "bottleneck"])
def test_a_resnet_needs_no_timm_and_agrees_with_transformers(tmp_path, monkeypatch, design):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    from safetensors.torch import save_file

    def timm_name(name):
        name = re.sub(r"encoder\.stages\.(\d)\.layers", lambda found: f"layer{int(found[1]) + 1}", name)
        name = re.sub(r"layer\.(\d)\.(\w+)", lambda found: f"{found[2]}{int(found[1]) + 1}", name)
        name = re.sub(r"embedder\.embedder\.(\w+)", r"\g<1>1", name)
        name = name.replace("convolution", "conv").replace("normalization", "bn")
        return name.replace("shortcut.conv", "downsample.0").replace("shortcut.bn", "downsample.1")

    torch.manual_seed(0)
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16, 24, 32], "depths": [2, 1, 2, 1]}
    model = transformers.ResNetModel(transformers.ResNetConfig(layer_type=design, **sizes)).eval()
    for name, tensor in model.state_dict().items():
        if "normalization" in name and tensor.ndim:
            tensor += torch.rand(tensor.shape) / 2
    (folder := tmp_path / "resnet34.a1_in1k").mkdir()
    save_file({timm_name(name): tensor for name, tensor in model.state_dict().items()}, folder / SMALL.name)
    monkeypatch.setenv("INSEARCH_MODELS", str(tmp_path))
    monkeypatch.setitem(sys.modules, "timm", None)
    picture = np.asarray(street(0, (224, 224)))[:96, :128]
    wanted = model(torch.tensor(planes(picture))).last_hidden_state[0].detach().numpy().transpose(1, 2, 0)
    for runtime in (FAST, Runtime("cpu", InferenceOptions("torch"))):
        ((_, tokens),) = load_backbone(f"timm/{folder.name}", runtime).embed([picture])
        np.testing.assert_allclose(tokens, wanted, rtol=1e-3, atol=1e-3)
    save_file({"conv1.weight": torch.zeros(1)}, folder / SMALL.name)
    with pytest.raises(ModelError, match="isn't a ResNet's weights"):
        load_backbone(f"timm/{folder.name}", FAST)
