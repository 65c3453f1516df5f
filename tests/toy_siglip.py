"""A tiny SigLIP with seeded weights, in the published layout. It can be taught a few descriptions."""

import io
import json

import numpy as np
import sentencepiece
from safetensors.numpy import load_file, save_file

from insearch.models.runtime import InferenceOptions, Runtime
from insearch.models.siglip.model import Siglip

WIDTH, INNER, LENGTH, VOCABULARY = 128, 160, 12, 290
SIDE, PATCH = 36, 8
"""As in the largest published model, the patches don't fill the picture."""
EXACT = Runtime("cpu", InferenceOptions(precision="fp32"))


def write(folder, seed=0, heads=2):
    folder.mkdir(parents=True, exist_ok=True)
    tower = {"hidden_size": WIDTH, "intermediate_size": INNER, "num_hidden_layers": 2, "num_attention_heads": heads}
    text = tower | {"vocab_size": VOCABULARY, "max_position_embeddings": LENGTH, "bos_token_id": 2, "eos_token_id": 1}
    vision = tower | {"image_size": SIDE, "patch_size": PATCH}
    config = {"model_type": "siglip", "text_config": text, "vision_config": vision}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.model").write_bytes(_tokenizer())
    save_file(_weights(np.random.default_rng(seed)), folder / "model.safetensors")
    return str(folder)


def teach(folder, pictures):
    """Fit the last layers, so that unlike pictures have unlike vectors, and each text has that of its `pictures`."""
    weights, model = load_file(folder / "model.safetensors"), Siglip(str(folder), EXACT)
    vectors = np.array([model.embed_pictures(some).mean(axis=0) for some in pictures.values()])
    weights["vision_model.head.mlp.fc2.bias"] -= vectors.mean(axis=0)
    head = np.linalg.pinv(model.embed_texts(list(pictures))) @ (vectors - vectors.mean(axis=0))
    for name in ("text_model.head.weight", "text_model.head.bias"):
        weights[name] = np.ascontiguousarray(head.T @ weights[name])
    save_file(weights, folder / "model.safetensors")
    return str(folder)


def _tokenizer():
    sentences = ["a red tractor in snow", "green grass", "the blue sky", "drinking from a glass"]
    settings = {"pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 3, "byte_fallback": True, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences),
        model_writer=(file := io.BytesIO()),
        model_type="bpe",
        vocab_size=VOCABULARY,
        **settings,
    )
    return file.getvalue()


def _weights(random):
    weights = {"logit_scale": np.float32([4.7]), "logit_bias": np.float32([-16.8])}

    def add(name, *shape, mean=0.0, deviation=0.3):
        weights[name] = random.normal(mean, deviation, shape).astype(np.float32)

    def layer(name, outputs, *inputs, joint="."):
        add(f"{name}{joint}weight", outputs, *inputs, mean=not inputs, deviation=np.prod(inputs or 100) ** -0.5)
        add(f"{name}{joint}bias", outputs, deviation=0.1)

    def perceptron(name):
        layer(f"{name}.mlp.fc1", INNER, WIDTH)
        layer(f"{name}.mlp.fc2", WIDTH, INNER)

    for block in (f"{tower}_model.encoder.layers.{index}" for tower in ("text", "vision") for index in range(2)):
        for name in ("q", "k", "v", "out"):
            layer(f"{block}.self_attn.{name}_proj", WIDTH, WIDTH)
        layer(f"{block}.layer_norm1", WIDTH)
        layer(f"{block}.layer_norm2", WIDTH)
        perceptron(block)
    for name in ("text_model.final_layer_norm", "vision_model.post_layernorm", "vision_model.head.layernorm"):
        layer(name, WIDTH)
    add("text_model.embeddings.token_embedding.weight", VOCABULARY, WIDTH, deviation=1)
    add("text_model.embeddings.position_embedding.weight", LENGTH, WIDTH)
    layer("text_model.head", WIDTH, WIDTH)
    layer("vision_model.embeddings.patch_embedding", WIDTH, 3, PATCH, PATCH)
    add("vision_model.embeddings.position_embedding.weight", (SIDE // PATCH) ** 2, WIDTH)
    add("vision_model.head.probe", 1, 1, WIDTH, deviation=1)
    layer("vision_model.head.attention.in_proj", 3 * WIDTH, WIDTH, joint="_")
    layer("vision_model.head.attention.out_proj", WIDTH, WIDTH)
    perceptron("vision_model.head")
    return weights
