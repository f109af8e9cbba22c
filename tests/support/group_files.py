"""Small GGUF files whose matrices have a scale for each group, and their twins in float32."""

from dataclasses import dataclass, replace

import numpy as np

from gguf_samples import metadata, write_gguf
from tiny_models import build
from tritforge.convert.conversion import convert_file
from tritforge.formats.groups import ENCODINGS

HIDDEN, VOCABULARY = 256, 512


def vocabulary_keys(folder):
    file = convert_file(build(folder).folder, folder / "model.gguf", quant="i2_s").path
    return {key: value for key, value in metadata(file).items() if key.startswith("tokenizer.")}


@dataclass(frozen=True)
class Grouped:
    codes: np.ndarray  # [..., m, k]
    scales: np.ndarray  # one for each 64 columns

    def floats(self):
        return self.codes * self.scales.astype(np.float32).repeat(64, axis=-1)

    def stored(self, name):
        encoding = ENCODINGS[name]
        scales = self.scales[..., :: encoding.block_weights // 64]
        data = encoding.pack(*(array.reshape(-1, array.shape[-1]) for array in (self.codes, scales)))
        return self.codes.shape, encoding.type_id, data.tobytes()


@dataclass(frozen=True)
class Model:
    architecture: str
    keys: dict
    tensors: dict  # Grouped, or an array of floats

    def changed(self, keys=None, tensors=None):
        """None drops a key or a tensor."""
        keys, tensors = self.keys | (keys or {}), self.tensors | (tensors or {})
        return replace(
            self,
            keys={name: value for name, value in keys.items() if value is not None},
            tensors={name: value for name, value in tensors.items() if value is not None},
        )

    def stored(self, encoding=None):
        """Each tensor's shape, type id and bytes. Without an encoding, the matrices are floats too."""
        found = {}
        for name, tensor in self.tensors.items():
            if isinstance(tensor, Grouped) and encoding:
                found[name] = tensor.stored(encoding)
            else:
                values = tensor.floats() if isinstance(tensor, Grouped) else tensor
                found[name] = values.shape, int(values.dtype == np.float16), values.tobytes()
        return found

    def write(self, path, encoding=None, *, tensors=None, alignment=None):
        return write_gguf(path, self.architecture, self.keys, tensors or self.stored(encoding), alignment)


def random_model(
    vocabulary, *, architecture="llama", group=128, binary=False, tied=True, inner=512, experts=0
):
    rng = np.random.default_rng(0)

    def matrix(*shape):
        width = group if shape[-1] % group == 0 else 64
        codes = rng.choice(np.int8([-1, 1] if binary else [-1, 0, 1]), shape)
        scales = rng.uniform(0.1, 1, (*shape[:-1], shape[-1] // width)) * shape[-1] ** -0.5
        return Grouped(codes, scales.astype(np.float16).repeat(width // 64, axis=-1))

    def norm(size=HIDDEN):
        return rng.uniform(0.5, 1.5, size).astype(np.float16).astype(np.float32)

    layer = {
        "attn_norm": norm(),
        "attn_q": matrix(HIDDEN, HIDDEN),
        "attn_k": matrix(64, HIDDEN),
        "attn_v": matrix(64, HIDDEN),
        "attn_output": matrix(HIDDEN, HIDDEN),
        "ffn_norm": norm(),
    }
    for name, shape in {"gate": (inner, HIDDEN), "up": (inner, HIDDEN), "down": (HIDDEN, inner)}.items():
        layer |= {f"ffn_{name}_exps": matrix(experts, *shape)} if experts else {f"ffn_{name}": matrix(*shape)}
    if experts:
        # All are used, in an order that differs between tokens, so that rounding cannot change the choice.
        layer["ffn_gate_inp"] = matrix(experts, HIDDEN).floats()
    if architecture != "llama":
        layer |= {"attn_q_norm": norm(64), "attn_k_norm": norm(64)}
    if architecture == "gemma3":
        layer |= {"post_attention_norm": norm(), "post_ffw_norm": norm()}
    tensors = {"token_embd": matrix(VOCABULARY, HIDDEN)} | {f"blk.0.{name}": t for name, t in layer.items()}
    tensors |= {"output_norm": norm()} | ({} if tied else {"output": matrix(VOCABULARY, HIDDEN)})
    settings = {
        "block_count": 1,
        "context_length": 512,
        "embedding_length": HIDDEN,
        "feed_forward_length": inner,
        "attention.head_count": 4,
        "attention.head_count_kv": 1,
        "attention.layer_norm_rms_epsilon": 1e-9,
    } | ({"expert_count": experts, "expert_used_count": experts} if experts else {})
    keys = vocabulary | {f"{architecture}.{key}": value for key, value in settings.items()}
    return Model(architecture, keys, {f"{name}.weight": tensor for name, tensor in tensors.items()})


def with_type_id(tensors, old, new):
    return {
        name: (shape, new if found == old else found, data) for name, (shape, found, data) in tensors.items()
    }
