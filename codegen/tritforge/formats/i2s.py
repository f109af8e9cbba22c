"""The published I2_S layout, in which files store ternary weights and kernels receive them.

The flattened row-major matrix is cut into blocks of 128 weights. Byte j of a block's 32 holds weights
j, j + 32, j + 64 and j + 96, from the high bits down, each as weight + 1. Blocks may straddle rows.
"""

import numpy as np
from numpy.typing import NDArray

from tritforge.formats.ggml_types import I2_S_TAIL

BLOCK = 128
ARM_BLOCK = 64  # as bitnet.cpp's quantiser writes it when built for ARM, under the same type id
_HOLE_BYTES = 512
_FOUR_ZEROS = 0x55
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


def unpack(packed: NDArray[np.uint8], rows: int, columns: int, block: int = BLOCK) -> NDArray[np.int8]:
    """The inverse of `pack`, for codes in which `find_fault` finds none."""
    blocks = packed.reshape(-1, block // 4)
    codes = np.stack([(blocks >> shift) & 3 for shift in _SHIFTS], axis=1)
    weights: NDArray[np.int8] = codes.reshape(-1)[: rows * columns].view(np.int8) - 1
    return weights.reshape(rows, columns)


def scale_of(tensor: NDArray[np.uint8]) -> float:
    return float(tensor[-I2_S_TAIL:].view("<f4")[0])


def find_fault(tensor: NDArray[np.uint8]) -> str | None:
    """What no trained model has, in a tensor's bytes with their tail."""
    codes = tensor[:-I2_S_TAIL]
    if has_unused_code(codes):
        return "the unused code 3"
    scale = scale_of(tensor)
    if not 0 <= scale < np.inf or (scale == 0 and (codes != _FOUR_ZEROS).any()):
        return f"the scale {scale:g}"
    return "a run of zero bytes" if has_hole(codes) else None


def has_unused_code(codes: NDArray[np.uint8]) -> bool:
    return bool((codes & (codes >> 1) & 0x55).any())


def has_hole(codes: NDArray[np.uint8], size: int = _HOLE_BYTES) -> bool:
    """A zero byte is four weights of -1, and two thousand of those do not come together by training."""
    flat = codes.reshape(-1)
    return not flat[: flat.size - flat.size % size].reshape(-1, size).any(axis=1).all()
