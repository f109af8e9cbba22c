"""Draft blocks for small models of Bonsai 2's kind."""

import gguf
import numpy as np

from gguf_samples import metadata, tensor_bytes, write_gguf
from tritforge.formats.gguf_header import read_header


def block_shapes(trunk):
    """A block is one more layer of attention, like the model's last, after a join of two inputs."""
    header = read_header(trunk)
    last, width = (header.metadata[f"qwen35.{key}"] for key in ("block_count", "embedding_length"))
    prefix = f"blk.{last - 1}."
    shapes = {t.name.removeprefix(prefix): t.shape for t in header.tensors if t.name.startswith(prefix)}
    norms = {f"nextn.{name}.weight": (width,) for name in ("enorm", "hnorm", "shared_head_norm")}
    return shapes | norms | {"nextn.eh_proj.weight": (width, 2 * width)}


def random_block(trunk, noise=1.0):
    """Without noise, it passes on the token's embedding, which says most of what a random model does next."""
    rng, block = np.random.default_rng(0), {}
    for name, shape in block_shapes(trunk).items():
        if len(shape) == 1:
            block[name] = 1 + noise * rng.uniform(-0.5, 0.5, shape)
        else:
            block[name] = rng.standard_normal(shape, np.float32) * shape[1] ** -0.5
    for name in ("nextn.eh_proj.weight", "attn_output.weight", "ffn_down.weight"):
        block[name] *= noise
    block["attn_q_norm.weight"] *= 3  # so that attention picks some tokens, and is no mere average
    block["nextn.eh_proj.weight"] += np.eye(*block["nextn.eh_proj.weight"].shape, dtype=np.float32)
    return block


def with_block(trunk, path, block, kind="Q8_0", changed=None):
    """`changed` has new bytes for some of the model's own tensors."""
    stored, keys = tensor_bytes(trunk) | (changed or {}), metadata(trunk)
    tensors = {t.name: (t.shape, t.type_id, stored[t.name]) for t in read_header(trunk).tensors}
    layers = keys["qwen35.block_count"]
    for name, weights in block.items():
        own = gguf.GGMLQuantizationType[kind if weights.ndim == 2 else "F32"]
        tensors[f"blk.{layers}.{name}"] = (
            weights.shape,
            own,
            gguf.quantize(np.float32(weights), own).tobytes(),
        )
    keys = {key: value for key, value in keys.items() if not key.startswith(("general.arch", "tritforge."))}
    keys |= {"qwen35.block_count": layers + 1, "qwen35.nextn_predict_layers": 1}
    if "qwen35.attention.recurrent_layers" in keys:
        keys["qwen35.attention.recurrent_layers"].append(False)
    return write_gguf(path, "qwen35", keys, tensors)


def head_that_favours(trunk, tokens, others=0.01):
    """For `changed`. A random model would write every token equally often, which no real one does."""
    header = read_header(trunk)
    name = "token_embd.weight" if header.is_tied else "output.weight"
    head = next(tensor for tensor in header.tensors if tensor.name == name)
    block_bytes = {"Q2_0": 18, "PQ2_0": 34}[head.type_name]  # each begins with its scale
    rows = np.fromfile(trunk, "<f2", head.nbytes // 2, offset=head.offset).reshape(head.shape[0], -1)
    factors = np.full((len(rows), 1), others, np.float16)
    factors[list(tokens)] = 1
    rows[:, :: block_bytes // 2] *= factors
    return {name: rows.tobytes()}
