"""The model's forward pass in plain NumPy, straight from its checkpoint, with one matrix in memory at a time.

It uses nothing of the converter or the engine: query and key rows stay in the checkpoint's order.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tritforge.checkpoint import Checkpoint, StoredTensor
from tritforge.checkpoint.stored import Floats, slabs
from tritforge.host.progress import Advance

EMBEDDINGS, HEAD = "embeddings", "head"


def unrounded(x: Floats) -> Floats:
    return x


def int8_per_token(x: Floats) -> Floats:
    """Round as ternary models are trained: one absmax scale a row, ties to even."""
    scale = 127 / np.maximum(np.abs(x).max(axis=-1, keepdims=True), 1e-5)
    return np.asarray(np.rint(x * scale) / scale)


@dataclass(frozen=True)
class Rounding:
    """Every place where the pass leaves float32."""

    projection_input: Callable[[Floats], Floats] = unrounded
    head_input: Callable[[Floats], Floats] = unrounded
    # Takes some whole rows of EMBEDDINGS, HEAD or a matrix named like "3.mlp.up_proj".
    weights: Callable[[str, Floats], Floats] = lambda name, rows: rows

    @classmethod
    def as_trained(cls, checkpoint: Checkpoint) -> "Rounding":
        return cls(int8_per_token if checkpoint.is_ternary else unrounded)


def forward(
    checkpoint: Checkpoint, ids: list[int], rounding: Rounding, advance: Advance = lambda done, total: None
) -> Floats:
    """The logits after each id: (tokens, vocabulary)."""
    x = np.concatenate([checkpoint.embeddings.floats(token, token + 1) for token in ids])  # (tokens, hidden)
    x = rounding.weights(EMBEDDINGS, x)
    for index in range(len(checkpoint.layers)):
        x = _layer(checkpoint, index, x, rounding)
        advance(index + 1, len(checkpoint.layers) + 1)
    x = rounding.head_input(rms_norm(x, checkpoint.final_norm, checkpoint.config.rms_norm_eps))
    logits = np.empty((len(ids), checkpoint.head.shape[0]), np.float32)
    for start, stop in slabs(*checkpoint.head.shape):
        logits[:, start:stop] = x @ rounding.weights(HEAD, checkpoint.head.floats(start, stop)).T
    return logits


def _layer(checkpoint: Checkpoint, index: int, x: Floats, rounding: Rounding) -> Floats:
    config, layer = checkpoint.config, checkpoint.layers[index]

    def norm(x: Floats, gain: StoredTensor | None) -> Floats:
        return x if gain is None else rms_norm(x, gain, config.rms_norm_eps)

    def project(name: str, x: Floats) -> Floats:
        x, matrix = rounding.projection_input(x), layer.projections[name].floats()
        parts = (
            rounding.weights(f"{index}.{name}", matrix[start:stop]) for start, stop in slabs(*matrix.shape)
        )
        return np.hstack([x @ part.T for part in parts])

    normed = norm(x, layer.attention_norm)
    heads = (len(x), -1, config.dimensions.head_dim)
    q, k, v = (project(f"self_attn.{name}_proj", normed).reshape(heads) for name in "qkv")
    frequencies = config.rope_frequencies()
    mixed = attend(rotate(q, frequencies), rotate(k, frequencies), v)
    x = x + project("self_attn.o_proj", norm(mixed, layer.attention_sub_norm))

    normed = norm(x, layer.ffn_norm)
    inner = ACTIVATIONS[config.activation](project("mlp.gate_proj", normed)) * project("mlp.up_proj", normed)
    return x + project("mlp.down_proj", norm(inner, layer.ffn_sub_norm))


def rms_norm(x: Floats, gain: StoredTensor, epsilon: float) -> Floats:
    return np.asarray(x / np.sqrt(np.square(x).mean(axis=-1, keepdims=True) + epsilon) * gain.floats())


def rotate(x: Floats, frequencies: NDArray[np.float64]) -> Floats:
    """Rotary embedding of (tokens, heads, head_dim): element i pairs with element i + head_dim / 2."""
    angles = np.arange(len(x))[:, None, None] * frequencies
    cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
    first, second = np.split(x, 2, axis=-1)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def attend(q: Floats, k: Floats, v: Floats) -> Floats:
    """Causal attention, in which neighbouring query heads share a key head: (tokens, heads * head_dim)."""
    tokens, heads, head_dim = q.shape
    group = heads // k.shape[1]
    future = np.triu(np.ones((tokens, tokens), bool), 1)
    mixed = np.empty_like(q)
    for head in range(heads):
        scores = q[:, head] @ k[:, head // group].T * head_dim**-0.5  # (queries, keys)
        scores[future] = -np.inf
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        mixed[:, head] = weights / weights.sum(axis=1, keepdims=True) @ v[:, head // group]
    return mixed.reshape(tokens, -1)


def silu(x: Floats) -> Floats:
    with np.errstate(over="ignore"):  # x / inf is the right limit
        return np.asarray(x / (1 + np.exp(-x)))


def relu2(x: Floats) -> Floats:
    return np.asarray(np.square(np.maximum(x, 0)))


ACTIVATIONS = {"silu": silu, "relu2": relu2}
