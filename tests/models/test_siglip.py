"""SigLIP's towers against `transformers`. `bench/description.py` does the same with the published weights."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import toy_siglip
from PIL import Image
from safetensors.numpy import load_file, save_file
from toy_siglip import EXACT, LENGTH, SIDE

from insearch.errors import ModelError
from insearch.media.drawing import street
from insearch.models.runtime import InferenceOptions, Runtime
from insearch.models.siglip.model import Siglip
from insearch.retrieval.vectors import unit

FAST = Runtime("cpu")
PICTURES = [np.asarray(street(seed, size)) for seed, size in enumerate([(320, 240), (200, 300), (224, 224)])]
TEXTS = ["a red tractor", "猫", "green grass " * 20]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return toy_siglip.write(tmp_path_factory.mktemp("siglip"))


def both(model):
    return np.vstack([model.embed_pictures(PICTURES), model.embed_texts(TEXTS)])


def test_fp32_agrees_with_transformers_on_both_back_ends(tiny):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    theirs, loading = transformers.SiglipModel.from_pretrained(tiny, output_loading_info=True)
    assert not loading["missing_keys"] and not loading["unexpected_keys"]
    resized = np.array([Image.fromarray(one).resize((SIDE, SIDE), Image.Resampling.BILINEAR) for one in PICTURES])
    pixels = torch.tensor(resized / 127.5 - 1, dtype=torch.float32).permute(0, 3, 1, 2)
    tokens = torch.tensor(list(map(Siglip(tiny, EXACT).padded, TEXTS)))
    with torch.inference_mode():
        wanted = np.vstack([theirs.vision_model(pixels).pooler_output, theirs.text_model(tokens).pooler_output])
    for runtime in (EXACT, Runtime("cpu", InferenceOptions("torch"))):
        np.testing.assert_allclose(both(Siglip(tiny, runtime)), wanted, atol=1e-4)


@pytest.mark.parametrize(("backend", "heads"), [("auto", 2), ("onnxruntime", 2), ("auto", 4)])
def test_int8_is_close_to_fp32(tmp_path, backend, heads):
    """The fused kernels take only heads of 64 dimensions, which the largest published model hasn't."""
    folder = toy_siglip.write(tmp_path, heads=heads)
    fast, exact = Siglip(folder, Runtime("cpu", InferenceOptions(backend))), Siglip(folder, EXACT)
    assert (unit(both(fast)) * unit(both(exact))).sum(axis=1).min() > 0.999
    assert fast.vision.network.precision == fast.text.network.precision == "int8" and fast.identity == exact.identity


def test_a_text_is_lowered_ended_and_brought_to_one_length(tiny):
    model = Siglip(tiny, FAST)
    short, long = model.padded(" Green\n GRASS "), model.padded(TEXTS[2])
    end = short.index(1)
    assert short == [*long[:end], 1, *[0] * (LENGTH - end - 1)] and long[-1] == 1 and len(long) == LENGTH
    assert model.padded("<eos><pad>").index(1) > 2  # a user's words are never control tokens


@pytest.mark.parametrize(("used", "spoilt"), [("pictures", "text_model"), ("texts", "vision_model")])
def test_only_the_needed_tower_and_rows_are_read(tiny, tmp_path, used, spoilt):
    folder, whole = shutil.copytree(tiny, tmp_path / "model"), Siglip(tiny, FAST)
    weights = load_file(folder / "model.safetensors")
    for name in (name for name in weights if name.startswith(spoilt)):
        weights[name][:] = np.nan
    table = weights["text_model.embeddings.token_embedding.weight"]
    table[~np.isin(np.arange(len(table)), list(map(whole.padded, TEXTS)))] = np.nan
    save_file(weights, folder / "model.safetensors")
    model, inputs = Siglip(str(folder), FAST), {"pictures": PICTURES, "texts": TEXTS}
    got, wanted = (getattr(one, f"embed_{used}")(inputs[used]) for one in (model, whole))
    np.testing.assert_array_equal(got, wanted)
    with pytest.raises(ModelError, match="aren't numbers"):
        both(model)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", json.dumps({"model_type": "siglip2"}), "fixed resolution"),
        ("config.json", "[", "isn't a SigLIP 2"),
        ("model.safetensors", "nonsense", "damaged"),
        ("tokenizer.model", "nonsense", "damaged"),
        ("tokenizer.model", None, "has no tokenizer.model"),
    ],
)
def test_a_wrong_file_is_named(tiny, tmp_path, name, content, message):
    path = Path(shutil.copytree(tiny, tmp_path / "model"), name)
    path.write_text(content) if content else path.unlink()
    with pytest.raises(ModelError, match=message):
        both(Siglip(str(path.parent), FAST))


def test_a_name_that_is_neither_a_folder_nor_of_the_hub_is_refused():
    with pytest.raises(ModelError, match="there is no model 'large'"):
        Siglip("large", FAST)
