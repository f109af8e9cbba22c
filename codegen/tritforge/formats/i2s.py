"""The published I2_S layout, in which files store ternary weights and kernels receive them.

The flattened row-major matrix is cut into blocks of 128 weights. Byte j of a block's 32 holds weights
j, j + 32, j + 64 and j + 96, from the high bits down, each as weight + 1. Blocks may straddle rows.
"""

import numpy as np
from numpy.typing import NDArray

BLOCK = 128
_SHIFTS = (6, 4, 2, 0)


def pack(weights: NDArray[np.int8]) -> NDArray[np.uint8]:
    """Pack weights of -1, 0 and +1, filling a last partial block with zeros."""
    codes = (weights.reshape(-1) + 1).view(np.uint8)
    if codes.size % BLOCK:
        codes = np.pad(codes, (0, -codes.size % BLOCK), constant_values=1)
    planes = codes.reshape(-1, 4, BLOCK // 4)
    packed = np.zeros((len(planes), BLOCK // 4), np.uint8)
    for plane, shift in enumerate(_SHIFTS):
        np.bitwise_or(packed, planes[:, plane] << shift, out=packed)
    return packed.reshape(-1)


def unpack(packed: NDArray[np.uint8], rows: int, columns: int) -> NDArray[np.int8]:
    """The inverse of `pack`. The unused code 3 comes out as +2, for the caller to refuse."""
    blocks = packed.reshape(-1, BLOCK // 4)
    codes = np.stack([(blocks >> shift) & 3 for shift in _SHIFTS], axis=1)
    weights: NDArray[np.int8] = codes.reshape(-1)[: rows * columns].view(np.int8) - 1
    return weights.reshape(rows, columns)
