"""What the rest of a layer must compute, in plain NumPy.

The norm, the gates, the rotation and the convolution are exact to the bit. The rest is in doubles.
"""

import numpy as np
from numpy.typing import NDArray

from tritforge.architectures.operations import Floats
from tritforge.kernels.reference import quantize

Doubles = NDArray[np.float64]


def normalize(x: Floats, weights: Floats | None, epsilon: float) -> Floats:
    mean = (x * x).mean(axis=-1, keepdims=True, dtype=np.float64).astype(np.float32)
    y: Floats = x * (1 / np.sqrt(mean + np.float32(epsilon)))
    return y if weights is None else y * weights


def _exponential(x: Floats) -> Floats:
    """As templates/common/floats.h has it, with every step rounded."""
    n = np.rint(x * np.float32(1.44269504))
    r = n * np.float32(2.12194440e-4) + (n * np.float32(-0.693359375) + x)
    series = np.full_like(x, 1 / 720)
    for term in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1, 1):
        series = series * r + np.float32(term)
    return np.where(x < -87, np.float32(0), np.ldexp(series, n.astype(np.int32)))


def gate(name: str, x: Floats, up: Floats) -> Floats:
    if name == "relu2":
        return np.where(x > 0, x * x, np.float32(0)) * up
    small = _exponential(np.maximum(-np.abs(x), np.float32(-88)))
    silu: Floats = np.where(x < 0, x * small, x) / (small + np.float32(1))
    return silu * up


def rotate(block: int, x: Floats, signs: Floats | None) -> Floats:
    """The normalised Hadamard transform of each block of x times signs, nearest pairs first."""
    y = x * np.float32(block**-0.5) * (np.float32(1) if signs is None else signs)
    for stage in range(block.bit_length() - 1):
        first, second = y.reshape(-1, 2, 1 << stage).swapaxes(0, 1)
        y = np.stack([first + second, first - second], axis=1)
    return y.reshape(x.shape)


def attention(q: Floats, k: Floats, v: Floats, mask: NDArray[np.float16], scale: float) -> Doubles:
    """Arrays are [sequences, tokens or keys, heads, depth], and the mask [sequences, tokens, keys]."""
    group = q.shape[2] // k.shape[2]
    keys, values = (cache.astype(np.float64).repeat(group, axis=2).swapaxes(1, 2) for cache in (k, v))
    scores = q.swapaxes(1, 2) @ keys.swapaxes(2, 3) * scale + mask[:, None]
    weights = np.exp(scores - scores.max(axis=3, keepdims=True, initial=-1e9))
    y: Doubles = weights @ values / np.maximum(weights.sum(axis=3, keepdims=True), 1e-300)
    return y.swapaxes(1, 2)


def head(weights: Floats, x: Floats, block: int) -> Doubles:
    """Weights in blocks of more than one meet activations that are rounded to int8, a block at a time."""
    if block > 1:
        q, scales = quantize(x.reshape(-1, block))
        x = (q.astype(np.float32) / scales[:, None]).reshape(x.shape)
    return x.astype(np.float64) @ weights.astype(np.float64).T


def delta_net(
    q: Floats, k: Floats, v: Floats, gates: Floats, beta: Floats, before: Floats
) -> tuple[Doubles, Doubles]:
    """Inputs are [sequences, tokens, heads, size or 1]. Returns y, and the state after each token."""
    state, ys, states = before.astype(np.float64), [], []
    q, k = (np.tile(each, (1, 1, v.shape[2] // k.shape[2], 1)) for each in (q, k))
    for token in range(v.shape[1]):
        state = state * np.exp(gates[:, token, ..., None])
        change = (v[:, token] - (state @ k[:, token, ..., None])[..., 0]) * beta[:, token]
        state = state + change[..., None] * k[:, token, :, None]
        ys.append((state @ q[:, token, ..., None])[..., 0] * v.shape[3] ** -0.5)
        states.append(state)
    return np.stack(ys, axis=1), np.stack(states)


def convolve(x: Floats, taps: Floats) -> Floats:
    """From [sequences, channels, earlier tokens and tokens] to [sequences, tokens, channels], with SiLU."""
    tokens = x.shape[2] - taps.shape[1] + 1
    y = np.zeros((*x.shape[:2], tokens), np.float32)
    for tap, weights in enumerate(taps.T):
        y += x[..., tap : tap + tokens] * weights[:, None]
    return gate("silu", y, np.ones_like(y)).swapaxes(1, 2)


def gelu(x: Doubles) -> Doubles:
    """With the approximation by tanh, as Qwen3.5's encoder was trained."""
    y: Doubles = x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))
    return y
