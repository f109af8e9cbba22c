"""What every kernel must compute, in plain NumPy."""

import numpy as np
from numpy.typing import NDArray


def quantize(x: NDArray[np.float32]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Activations [tokens, k] as in training: int8 with one absmax scale a token, ties to even."""
    scales = np.float32(127) / np.maximum(np.abs(x).max(axis=1), np.float32(1e-5))
    return np.clip(np.rint(x * scales[:, None]), -128, 127).astype(np.int8), scales


def sums(weights: NDArray[np.int8], q: NDArray[np.int8]) -> NDArray[np.int32]:
    """Weights [m, k] times activations [tokens, k], as [tokens, m]."""
    return q.astype(np.int32) @ weights.astype(np.int32).T


def product(weights: NDArray[np.int8], scale: float, x: NDArray[np.float32]) -> NDArray[np.float32]:
    q, scales = quantize(x)
    return sums(weights, q).astype(np.float32) * (np.float32(scale) / scales)[:, None]
