"""Random GGUF tensors of a chosen deviation, in any type that the published files use.

Only a small pool of blocks is encoded for a tensor. A large one picks from it, at the speed of a copy.
"""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import gguf
import numpy as np
from numpy.typing import NDArray

from tritforge.convert.gguf_file import Chunks, PlannedTensor
from tritforge.errors import ModelError
from tritforge.formats import i2s
from tritforge.formats.ggml_types import F32, I2_S, I2_S_TAIL, KERNEL_GROUP, TYPES, size_of
from tritforge.formats.groups import BY_TYPE_ID, Bytes

Shape = tuple[int, ...]
_Random = np.random.Generator

_POOL, _CHUNK = 8192, 1 << 15  # in pieces, each a group or some floats of a row
_FLOAT_PIECE = 256
_SCALES = (0.4, 1.5)  # the range of a group's scale over the tensor's; their mean square is 1


@dataclass(frozen=True)
class RandomTensors:
    """A tensor's values follow from the seed and its name, whatever its type and the other tensors."""

    seed: int
    group: int = KERNEL_GROUP  # the weights that share a scale
    one_bit: bool = False

    def generator(self, name: str) -> _Random:
        return np.random.default_rng([self.seed, zlib.crc32(name.encode())])

    def between(self, name: str, shape: Shape, low: float, high: float, type_id: int = F32) -> PlannedTensor:
        def chunks() -> Chunks:
            return [_encoded(self.generator(name).uniform(low, high, shape), type_id)]

        return PlannedTensor(name, shape, type_id, size_of(type_id, 1, math.prod(shape)), chunks)

    def matrix(self, name: str, shape: Shape, type_id: int, deviation: float) -> PlannedTensor:
        is_low_bit = type_id == I2_S or type_id in BY_TYPE_ID
        step = self.group if is_low_bit else TYPES[type_id][1]
        if shape[-1] % step:
            raise ModelError(
                f"{name} would have rows of {shape[-1]} weights, and its type needs a multiple of {step}",
                remedy="change the dimensions or the type",
            )
        piece = self.group if is_low_bit else math.gcd(shape[-1], _FLOAT_PIECE)
        pieces = math.prod(shape) // piece
        draw: Callable[[_Random, Shape, int, float], Bytes] = self._low_bit if is_low_bit else _floats

        def chunks() -> Chunks:
            rng = self.generator(name)
            pool = draw(rng, (min(pieces, _POOL), piece), type_id, deviation)
            if pieces == len(pool):
                yield pool
            else:
                for start in range(0, pieces, _CHUNK):
                    yield pool.take(rng.integers(len(pool), size=(min(_CHUNK, pieces - start),)), axis=0)
            if type_id == I2_S:
                yield np.pad(np.array([self._scale(deviation)], "<f4"), (0, I2_S_TAIL // 4 - 1))

        return PlannedTensor(name, shape, type_id, size_of(type_id, pieces, piece), chunks)

    def _scale(self, deviation: float) -> float:
        return deviation if self.one_bit else deviation * math.sqrt(3 / 2)

    def _low_bit(self, rng: _Random, shape: Shape, type_id: int, deviation: float) -> Bytes:
        values = np.array([-1, 1] if self.one_bit else [-1, 0, 1], np.int8)
        codes = values.take(rng.integers(len(values), size=shape, dtype=np.uint8))
        # Drawn for I2_S too, so that it goes on to pick the same blocks.
        scales = (rng.uniform(*_SCALES, (len(codes), 1)) * self._scale(deviation)).astype(np.float16)
        if type_id == I2_S:
            return i2s.pack(codes).reshape(len(codes), -1)
        encoding = BY_TYPE_ID[type_id]
        return encoding.pack(codes, scales.repeat(self.group // encoding.block_weights, axis=1))


def _floats(rng: _Random, shape: Shape, type_id: int, deviation: float) -> Bytes:
    # The gguf package cannot write K-quants, so their codes are drawn, under inner scales of 1 and -1.
    def same(values: NDArray[np.generic]) -> Bytes:
        return np.tile(values.view(np.uint8), (shape[0], 1))

    def codes(count: int) -> Bytes:
        return rng.integers(256, size=(shape[0], count), dtype=np.uint8)

    if type_id == gguf.GGMLQuantizationType.Q4_K:
        step_and_offset = (np.array([1, 7.5]) * deviation * math.sqrt(12) / 16).astype("<f2")
        return np.hstack([same(step_and_offset), same(np.array([1] * 8 + [0x11] * 4, np.uint8)), codes(128)])
    if type_id == gguf.GGMLQuantizationType.Q6_K:
        step = np.array([deviation * math.sqrt(12) / 64], "<f2")
        return np.hstack([codes(192), same(np.array([1, -1] * 8, np.int8)), same(step)])
    return _encoded(rng.uniform(-1, 1, shape) * math.sqrt(3) * deviation, type_id)


def _encoded(values: NDArray[np.float64], type_id: int) -> Bytes:
    return gguf.quantize(values.astype(np.float32), gguf.GGMLQuantizationType(type_id)).view(np.uint8)
