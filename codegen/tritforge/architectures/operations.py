"""The operations that reference forward passes are made of, in plain NumPy."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


def rms_norm(x: Floats, gain: Floats, epsilon: float) -> Floats:
    return np.asarray(x / np.sqrt(np.square(x).mean(axis=-1, keepdims=True) + epsilon) * gain)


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
