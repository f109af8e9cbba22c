"""Choosing each matrix's type, and turning its weights into that type's bytes."""

from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from tritforge.architectures.operations import Floats
from tritforge.checkpoint.stored import slabs
from tritforge.checkpoint.weights import Ternary, not_ternary
from tritforge.convert.gguf_file import Chunks, PlannedTensor
from tritforge.errors import ModelError
from tritforge.formats import i2s
from tritforge.formats.ggml_types import (
    F16,
    F32,
    I2_S,
    I2_S_TAIL,
    Q4_0,
    Q8_0,
    STOCK_TYPES,
    TQ2_0,
    fits_i2s,
    size_of,
)
from tritforge.host import advice
from tritforge.host.progress import Reporter

Shape = tuple[int, int]

_NARROWER = {TQ2_0: Q4_0, Q4_0: F16, Q8_0: F16}
_F16_MAX = 65504
_F16_PRECISE = 3e-6  # below this, float16 is over 1% off


class Encoder:
    """Plans the tensors of one source, and says once for each row length if a type does not fit it."""

    def __init__(self, source: Path, reporter: Reporter) -> None:
        self.source = source
        self.reporter = reporter
        self.reported: set[tuple[int, int]] = set()

    def vector(self, name: str, size: int, load: Callable[[], Floats]) -> PlannedTensor:
        return PlannedTensor(name, (size,), F32, 4 * size, lambda: [load()])

    def floats(self, name: str, shape: Shape, wanted: int, load: Callable[[], Chunks]) -> PlannedTensor:
        """Ordinary weights, which `load` yields some rows at a time."""
        type_id = self._fitting(wanted, shape[1])

        def chunks() -> Chunks:
            for rows in load():
                self._check_range(name, float(np.abs(rows).max()))
                yield gguf.quantize(rows, gguf.GGMLQuantizationType(type_id))

        return PlannedTensor(name, shape, type_id, size_of(type_id, *shape), chunks)

    def i2s(self, name: str, shape: Shape, load: Callable[[], Ternary]) -> PlannedTensor:
        if not fits_i2s(*shape):
            raise ModelError(
                f"{name} of {self.source} is {shape[0]}x{shape[1]}, but I2_S needs rows a multiple of 4 "
                "long and a multiple of 128 weights in all",
                remedy=f"use {advice.option('-q', 'f16')}",
            )

        def chunks() -> Chunks:
            values, scale = load()
            tail = np.zeros(I2_S_TAIL // 4, "<f4")
            tail[0] = scale
            return i2s.pack(values), tail

        return PlannedTensor(name, shape, I2_S, size_of(I2_S, *shape), chunks)

    def ternary(
        self, name: str, shape: Shape, wanted: int, load: Callable[[], Ternary | Floats]
    ) -> PlannedTensor:
        """Ternary weights in a stock type, exact but for their scale's rounding to float16.

        Floats may have a scale for each block. The general quantisers will not do: Q4_0's turns +1 into 7/8.
        """
        type_id = self._fitting(wanted, shape[1])
        block = STOCK_TYPES[type_id][1]

        def chunks() -> Chunks:
            weights = load()
            for start, stop in slabs(*shape):
                if isinstance(weights, Ternary):
                    values: NDArray[np.int8] = weights.values[start:stop].reshape(-1, block)
                    scales: NDArray[np.float32] = np.full((len(values), 1), weights.scale, np.float32)
                else:
                    blocks = weights[start:stop].reshape(-1, block)
                    values, scales = (
                        np.sign(blocks).astype(np.int8),
                        np.abs(blocks).max(axis=1, keepdims=True),
                    )
                    if not np.array_equal(values * scales, blocks):
                        raise not_ternary(f"{name} of {self.source}")
                self._check_range(name, float(scales.max()), _F16_PRECISE)
                yield _ternary_blocks(values, scales.astype("<f2"), type_id)

        return PlannedTensor(name, shape, type_id, size_of(type_id, *shape), chunks)

    def _fitting(self, wanted: int, columns: int) -> int:
        type_id = wanted
        while columns % STOCK_TYPES[type_id][1]:
            type_id = _NARROWER[type_id]
        if type_id != wanted and (wanted, columns) not in self.reported:
            self.reported.add((wanted, columns))
            name, block, _ = STOCK_TYPES[wanted]
            self.reporter.warn(
                f"Rows of {columns} weights do not divide into {name}'s blocks of {block}, so those tensors "
                f"are written as the larger {STOCK_TYPES[type_id][0]}."
            )
        return type_id

    def _check_range(self, name: str, largest: float, at_least: float = 0) -> None:
        if largest and not at_least <= largest <= _F16_MAX:
            raise ModelError(
                f"{name} of {self.source} has the magnitude {largest:g}, outside the range of float16",
                remedy="check that the download is whole, and that training did not diverge",
            )


def _ternary_blocks(values: NDArray[np.int8], scales: NDArray[np.float16], type_id: int) -> NDArray[np.uint8]:
    """One block for each row of `values`."""
    if type_id == F16:
        return (values * scales).view(np.uint8)
    scale_bytes = scales.view(np.uint8)
    if type_id == Q8_0:
        return np.hstack([scale_bytes, values.view(np.uint8)])
    if type_id == Q4_0:
        codes = (values + 8).view(np.uint8)
        return np.hstack([scale_bytes, codes[:, :16] | codes[:, 16:] << 4])
    # TQ2_0 is two I2_S blocks with the four planes in the opposite order.
    reordered = values.reshape(-1, 4, i2s.BLOCK // 4)[:, ::-1]
    return np.hstack([i2s.pack(reordered).reshape(len(values), -1), scale_bytes])
