"""Seeded tiny checkpoints with a scale for each group, and of the embedding models."""

import json
from dataclasses import asdict

import numpy as np

from tiny_models import bfloat16, save, store
from tritforge.architectures.dimensions import Dimensions
from tritforge.architectures.llama import LLAMA
from tritforge.bench.synth import write_tokenizer

SMALL = Dimensions(256, 512, 1, 2, 1, 64, 300)
_HEAD_NORMS = ("self_attn.q_norm", "self_attn.k_norm")
_BLOCK_NORMS = ("input_layernorm", "post_attention_layernorm")
_FAMILIES = {
    "llama": ("LlamaForCausalLM", _BLOCK_NORMS),
    "minicpm": ("MiniCPMForCausalLM", _BLOCK_NORMS),
    "qwen3": ("Qwen3ForCausalLM", _BLOCK_NORMS + _HEAD_NORMS),
    "gemma3_text": (
        "Gemma3TextModel",
        (*_BLOCK_NORMS, *_HEAD_NORMS, "pre_feedforward_layernorm", "post_feedforward_layernorm"),
    ),
}


def in_groups(rng, shape, group, *, one_bit=False):
    """`group` counts weights along the rows, and may be many rows."""
    codes = rng.choice([-1, 1] if one_bit else [-1, 0, 1], shape)
    scales = bfloat16(rng.uniform(0.5, 2, codes.size // group) / shape[1] ** 0.5)
    return (codes.reshape(-1, group) * scales[:, None]).reshape(shape).astype(np.float32)


def grouped(folder, group=128, *, family="qwen3", one_bit=False, low_bit_tables=True, tied=True, **options):
    """Unpacked, as Bonsai and TriLM are published. `group` may be a function of a matrix's shape."""

    def matrix(rng, shape):
        return in_groups(rng, shape, group(*shape) if callable(group) else group, one_bit=one_bit)

    return _build(folder, family, matrix, matrix if low_bit_tables else _floats, tied, **options)


def ordinary(folder, family="qwen3", **options):
    return _build(folder, family, _floats, _floats, True, **options)


def embedding_model(folder, family, dialect="latent-unmarked", *, prefix="", edit=None, config=None):
    """Returns the real weights, as the others do, with Gemma's gains as they are stored."""
    rng, real = np.random.RandomState(1), {}

    def with_norms(tensors):
        for name in [name for name in tensors if name.endswith("_proj.weight")]:
            module = name.removesuffix(".weight")
            tensors[f"{module}.norm.weight"] = bfloat16(rng.uniform(0.5, 1.5, tensors[name].shape[1]))
            tensors[name], stored_scale, values, scale = store(tensors[name], dialect)
            real[name] = values * np.float32(scale)
            if stored_scale is not None:
                tensors[f"{name}_scale"] = stored_scale
        if edit:
            edit(tensors)

    settings = {"architectures": ["Qwen3Model"]} if family == "qwen3" else {"query_pre_attn_scalar": 64}
    stored = _build(
        folder,
        family,
        _floats,
        _floats,
        True,
        edit=with_norms,
        config=settings | (config or {}),
        prefix=prefix,
    )
    return {name: value for name, value in stored.items() if not name.endswith("_scale")} | real


def _floats(rng, shape):
    return bfloat16(rng.normal(0, 1.5 / shape[1] ** 0.5, shape))


def _build(folder, family, matrix, table, tied, *, sizes=SMALL, edit=None, config=None, prefix="model."):
    """Returns the stored tensors, under their usual names. Float32 is stored as bfloat16."""
    (class_name, norms), rng = _FAMILIES[family], np.random.RandomState(0)
    tensors = {"model.norm.weight": bfloat16(rng.uniform(0.5, 1.5, sizes.hidden_size))}
    for name in ["model.embed_tokens"] if tied else ["model.embed_tokens", "lm_head"]:
        tensors[f"{name}.weight"] = table(rng, (sizes.vocab_size, sizes.hidden_size))
    for layer in range(sizes.num_hidden_layers):
        for name in norms:
            size = sizes.head_dim if name in _HEAD_NORMS else sizes.hidden_size
            tensors[f"model.layers.{layer}.{name}.weight"] = bfloat16(rng.uniform(0.5, 1.5, size))
        for each in LLAMA.matrices(sizes):
            tensors[f"model.layers.{layer}.{each.name}.weight"] = matrix(rng, each.shape)
    if edit:
        edit(tensors)
    settings = {"architectures": [class_name], "model_type": family, **asdict(sizes)}
    settings |= {"max_position_embeddings": 512, "tie_word_embeddings": tied} | (config or {})
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(settings), encoding="utf-8")
    write_tokenizer(folder, sizes.vocab_size)
    save(folder, {name.replace("model.", prefix, 1): value for name, value in tensors.items()}, 1)
    return tensors
