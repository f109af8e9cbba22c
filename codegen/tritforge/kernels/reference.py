"""What every kernel must compute, in plain NumPy."""

import numpy as np
from numpy.typing import NDArray

from tritforge.formats.groups import Encoding
from tritforge.shapes.tiles import GROUP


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


def group_product(
    codes: NDArray[np.int8], scales: NDArray[np.float16], x: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Weights [m, k] with scales [m, k / 128]. Each group's sum is exact, and they are added in order."""
    y = np.zeros((len(x), len(codes)), np.float32)
    for group, weight_scales in enumerate(scales.astype(np.float32).T):
        columns = slice(group * GROUP, (group + 1) * GROUP)
        q, factors = quantize(x[:, columns])
        y += sums(codes[:, columns], q).astype(np.float32) * (weight_scales * (1 / factors)[:, None])
    return y


def random_groups(
    encoding: Encoding, m: int, k: int, random: np.random.Generator, highest: int = 1
) -> tuple[NDArray[np.uint8], NDArray[np.int8], NDArray[np.float16]]:
    """A matrix to check with: its bytes, its codes, and a scale for each 128. The first rows are extreme."""
    codes = random.choice(
        np.array([-1, 1] if encoding.base == 2 else range(-1, highest + 1), np.int8), (m, k)
    )
    codes[:1], codes[1:2] = highest, -1
    width = max(GROUP, encoding.block_weights)
    scales = random.standard_normal((m, k // width)).astype(np.float16)
    scales[2:3] *= np.float16(2**-14)  # subnormal
    file = encoding.pack(codes, scales.repeat(width // encoding.block_weights, axis=1))
    return file, codes, scales.repeat(width // GROUP, axis=1)
