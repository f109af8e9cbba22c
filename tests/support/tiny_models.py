"""Seeded tiny checkpoints in every dialect, with the real weights that each one stands for.

The weights are packed and rounded here, from the formats' descriptions, and not by the code under test.
"""

import json
import struct
from copy import deepcopy
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from tritforge.architectures.dimensions import Dimensions
from tritforge.architectures.llama import LLAMA
from tritforge.bench.synth import write_tokenizer
from tritforge.checkpoint.safetensors import NewTensor, write_safetensors

TINY = Dimensions(
    hidden_size=256,
    intermediate_size=512,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    head_dim=64,
    vocab_size=512,
)

# Each dialect's quantization_config.
_AUTO = {"quant_method": "bitnet", "linear_class": "autobitlinear"}
DIALECTS = {
    "packed": {"quant_method": "bitnet"},  # Falcon-E, Falcon3, Llama3-8B-1.58: the scale divides
    "packed-multiply": _AUTO | {"quantization_mode": "offline"},  # 2B-4T
    "unpacked": _AUTO | {"quantization_mode": "offline"},  # the same, loaded and saved by transformers
    "latent": _AUTO | {"quantization_mode": "online"},  # 2B-4T-bf16
    "latent-unmarked": None,  # 1bitLLM, whose class is its mark; as llama, Falcon-E's prequantized revision
    "ternary-floats": None,
    "float": None,
}
ARCHITECTURES = {
    "llama": ("LlamaForCausalLM", "llama", "silu", ()),
    "bitnet": ("BitnetForCausalLM", "llama", "silu", ("self_attn.inner_attn_ln", "mlp.ffn_layernorm")),
    "bitnet-b1.58": ("BitNetForCausalLM", "bitnet", "relu2", ("self_attn.attn_sub_norm", "mlp.ffn_sub_norm")),
}


@dataclass(frozen=True)
class Tiny:
    folder: Path
    dimensions: Dimensions
    weights: dict  # Hugging Face tensor name -> the real weights, as float32


def build(
    folder,
    dialect="packed",
    *,
    architecture="llama",
    tied=False,
    shards=1,
    dimensions=TINY,
    seed=0,
    config=None,
    edit=None,
):
    """Write a Hugging Face checkpoint with a byte-level BPE tokenizer.

    `config` overrides keys of config.json, and removes those set to `...`. `edit(tensors)` may change the
    dict of arrays before it is stored; float32 is stored as bfloat16.
    """
    class_name, model_type, activation, sub_norm_names = ARCHITECTURES[architecture]
    stored, weights = _draw(dimensions, dialect, sub_norm_names, tied, seed)
    if edit:
        edit(stored)
    settings = {
        "architectures": [class_name],
        "model_type": model_type,
        **asdict(dimensions),
        "hidden_act": activation,
        "max_position_embeddings": 512,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000.0,
        "tie_word_embeddings": tied,
        "bos_token_id": dimensions.vocab_size - 3,
        "eos_token_id": dimensions.vocab_size - 1,
        "torch_dtype": "bfloat16",
        "quantization_config": DIALECTS[dialect] or ...,
    } | (config or {})
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(
        json.dumps({k: v for k, v in settings.items() if v is not ...}, indent=2), encoding="utf-8"
    )
    write_tokenizer(folder, dimensions.vocab_size)
    save(folder, stored, shards)
    return Tiny(folder, dimensions, weights)


def build_llama2c(folder, *, tied=True, version=0, dimensions=TINY, seed=0, context=128):
    """Write model.bin and tokenizer.bin, with the weights of `build(dialect="float")` for the same seed."""
    _, weights = _draw(dimensions, "float", (), tied, seed)
    hidden, inner, layers, heads, kv_heads, head_dim, vocabulary = asdict(dimensions).values()

    def of_layers(*names):
        return [f"model.layers.{layer}.{name}.weight" for name in names for layer in range(layers)]

    def exported(name):
        rows = weights[name]
        if "q_proj" in name or "k_proj" in name:
            rows = rows[adjacent_pair_order(len(rows), head_dim)]
        return rows.astype("<f4").tobytes()

    attention = of_layers(*(f"self_attn.{name}_proj" for name in "qkvo"))
    ffn = of_layers("mlp.gate_proj", "mlp.down_proj", "mlp.up_proj")
    before, after = of_layers("input_layernorm"), of_layers("post_attention_layernorm")
    table, final_norm = "model.embed_tokens.weight", "model.norm.weight"
    sizes = (hidden, inner, layers, heads, kv_heads)
    if version == 0:
        data = struct.pack("<7i", *sizes, vocabulary if tied else -vocabulary, context)
        data += b"".join(map(exported, [table, *before, *attention, *after, *ffn, final_norm]))
        data += bytes(4 * context * head_dim)  # the rotary tables, which nothing reads
    else:
        data = struct.pack("<Ii7iB", 0x616B3432, version, *sizes, vocabulary, context, tied).ljust(256, b"\0")
        data += b"".join(map(exported, [*before, *after, final_norm, table, *attention, *ffn]))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.bin").write_bytes(data + (b"" if tied else exported("lm_head.weight")))
    (folder / "tokenizer.bin").write_bytes(_llama2c_tokenizer(vocabulary))
    return Tiny(folder, dimensions, weights)


def adjacent_pair_order(rows, head_dim):
    """For each row of a q or k matrix that rotates adjacent rows, its row in the checkpoint."""
    half = head_dim // 2
    return [head + i + side for head in range(0, rows, head_dim) for i in range(half) for side in (0, half)]


def bfloat16(values):
    """Cut floats down to those that bfloat16 holds."""
    return (np.asarray(values, np.float32).view(np.uint32) & 0xFFFF0000).view(np.float32)


def _draw(*recipe):
    return deepcopy(_draw_once(*recipe))


@lru_cache(maxsize=24)
def _draw_once(dimensions, dialect, sub_norm_names, tied, seed):
    rng = np.random.RandomState(seed)  # whose stream, unlike Generator's, is the same in every NumPy
    hidden, shapes = (
        dimensions.hidden_size,
        {matrix.name: matrix.shape for matrix in LLAMA.matrices(dimensions)},
    )
    stored, real = {}, {}
    for name in ["model.embed_tokens"] if tied else ["model.embed_tokens", "lm_head"]:
        stored[f"{name}.weight"] = bfloat16(rng.normal(0, 2 / hidden**0.5, (dimensions.vocab_size, hidden)))
    stored["model.norm.weight"] = bfloat16(rng.uniform(0.5, 1.5, hidden))
    norms = {"input_layernorm": hidden, "post_attention_layernorm": hidden}
    norms.update(zip(sub_norm_names, [shapes["self_attn.o_proj"].k, shapes["mlp.down_proj"].k], strict=False))
    for layer in range(dimensions.num_hidden_layers):
        for name, size in norms.items():
            stored[f"model.layers.{layer}.{name}.weight"] = bfloat16(rng.uniform(0.5, 1.5, size))
        for name, shape in shapes.items():
            key = f"model.layers.{layer}.{name}.weight"
            latent = bfloat16(rng.normal(0, rng.uniform(1, 2) / shape.k**0.5, shape))
            stored[key], stored_scale, values, scale = store(latent, dialect)
            if stored_scale is not None:
                stored[f"{key}_scale"] = stored_scale
            if dialect != "float":
                real[key] = values * np.float32(scale)
    return stored, {k: v for k, v in stored.items() if not k.endswith("_scale")} | real


def store(latent, dialect):
    """The stored weights and weight_scale, and the values and scale that they mean."""
    mean = np.float32(np.abs(latent).mean(dtype=np.float64))
    values = np.clip(np.round(latent * (1 / mean)), -1, 1).astype(np.int8)
    if dialect in ("latent", "latent-unmarked", "float"):
        return latent, None, values, float(mean)
    stored_scale = bfloat16([1 / mean if dialect == "packed" else mean])
    scale = float(1 / stored_scale[0] if dialect == "packed" else stored_scale[0])
    if dialect == "ternary-floats":
        return values * stored_scale, None, values, scale
    if dialect == "unpacked":
        return values.astype(np.float32), stored_scale, values, scale
    quarters = np.split((values + 1).astype(np.uint8), 4)
    return quarters[0] | quarters[1] << 2 | quarters[2] << 4 | quarters[3] << 6, stored_scale, values, scale


def save(folder, arrays, shards):
    def tensor(name, array):
        if array.dtype == np.float32:
            return NewTensor(name, "BF16", array.shape, lambda: [(array.view(np.uint32) >> 16).astype("<u2")])
        dtype = {"uint8": "U8", "int8": "I8", "float16": "F16", "float64": "F64"}[array.dtype.name]
        return NewTensor(name, dtype, array.shape, lambda: [array])

    tensors = [tensor(name, array) for name, array in arrays.items()]
    if shards == 1:
        write_safetensors(folder / "model.safetensors", tensors)
        return
    weight_map = {}
    for shard in range(shards):  # dealt in turn, so that weights and their scales land in different files
        file = f"model-{shard + 1:05}-of-{shards:05}.safetensors"
        write_safetensors(folder / file, tensors[shard::shards])
        weight_map |= {each.name: file for each in tensors[shard::shards]}
    (folder / "model.safetensors.index.json").write_text(
        json.dumps({"metadata": {}, "weight_map": weight_map}, indent=2), encoding="utf-8"
    )


def _llama2c_tokenizer(size):
    letters = " etaoinshrdlcumwfgypbvkjxqz"
    words = [*letters, *(first + second for first in letters for second in letters[1:])]
    pieces = ["<unk>", "\n<s>\n", "\n</s>\n", *(f"<0x{byte:02X}>" for byte in range(256)), *words][:size]
    entries = [struct.pack("<fi", -max(i - 258, 0), len(p)) + p.encode() for i, p in enumerate(pieces)]
    return struct.pack("<i", max(map(len, pieces))) + b"".join(entries)
