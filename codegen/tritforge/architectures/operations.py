"""The operations that reference forward passes are made of, in plain NumPy."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


def rms_norm(x: Floats, gain: Floats, epsilon: float) -> Floats:
    return np.asarray(x / np.sqrt(np.square(x).mean(axis=-1, keepdims=True) + epsilon) * gain)


def rotate(x: Floats, frequencies: NDArray[np.float64], gain: float = 1.0) -> Floats:
    """Rotary embedding of (tokens, heads, head_dim): frequency i of n turns elements i and i + n."""
    angles = np.arange(len(x))[:, None, None] * frequencies
    cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
    first, second, rest = np.split(x, [len(frequencies), 2 * len(frequencies)], axis=-1)
    return np.concatenate(
        [(first * cos - second * sin) * gain, (second * cos + first * sin) * gain, rest], -1
    )


def attend(q: Floats, k: Floats, v: Floats, window: int | None = None) -> Floats:
    """Causal attention, in which neighbouring query heads share a key head: (tokens, heads * head_dim)."""
    tokens, heads, head_dim = q.shape
    group = heads // k.shape[1]
    age = np.arange(tokens)[:, None] - np.arange(tokens)
    unseen = (age < 0) | (age >= (window or tokens))
    mixed = np.empty_like(q)
    for head in range(heads):
        scores = q[:, head] @ k[:, head // group].T * head_dim**-0.5  # (queries, keys)
        scores[unseen] = -np.inf
        mixed[:, head] = softmax(scores) @ v[:, head // group]
    return mixed.reshape(tokens, -1)


def softmax(x: Floats) -> Floats:
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def sigmoid(x: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(x / 2))


def gelu(x: Floats) -> Floats:
    """The approximation by tanh."""
    return np.asarray(0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x))))


def silu(x: Floats) -> Floats:
    with np.errstate(over="ignore"):  # x / inf is the right limit
        return np.asarray(x / (1 + np.exp(-x)))


def relu2(x: Floats) -> Floats:
    return np.asarray(np.square(np.maximum(x, 0)))


ACTIVATIONS = {"silu": silu, "relu2": relu2, "gelu": gelu}
