"""Choosing each matrix's type, and turning its weights into that type's bytes."""

import math
from collections.abc import Callable, Hashable
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from tritforge.architectures.operations import Floats
from tritforge.checkpoint.grouping import Grouping
from tritforge.checkpoint.stored import slabs
from tritforge.checkpoint.weights import Ternary, not_ternary
from tritforge.convert.gguf_file import Chunks, PlannedTensor
from tritforge.errors import ModelError
from tritforge.formats import groups, i2s
from tritforge.formats.ggml_types import (
    BF16,
    F16,
    F32,
    I2_S,
    I2_S_TAIL,
    ID_OF_NAME,
    KERNEL_GROUP,
    Q4_0,
    Q8_0,
    TYPES,
    fits_i2s,
    size_of,
)
from tritforge.formats.weight_formats import FORMATS, format_of, is_binary
from tritforge.host import advice
from tritforge.host.progress import Reporter

Shape = tuple[int, int]

_NARROWER = {row.type_id: ID_OF_NAME[row.narrower] for row in FORMATS.values()} | {Q4_0: F16, Q8_0: F16}
_F16_MAX = 65504
_F16_PRECISE = 3e-6  # below this, float16 is over 1% off


class Encoder:
    """Plans the tensors of one source, and warns once of each way in which a type does not fit them."""

    def __init__(self, source: Path, reporter: Reporter) -> None:
        self.source = source
        self.reporter = reporter
        self.reported: set[Hashable] = set()

    def vector(self, name: str, size: int, load: Callable[[], Floats]) -> PlannedTensor:
        return PlannedTensor(name, (size,), F32, 4 * size, lambda: [load()])

    def floats(self, name: str, shape: Shape, wanted: int, load: Callable[[], Chunks]) -> PlannedTensor:
        """Ordinary weights, which `load` yields some rows at a time."""
        type_id = self.fitting(wanted, shape[1])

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
        """Ternary weights in a type of blocks, exact but for their scale's rounding to float16.

        Floats may have a scale for each block. The general quantisers will not do: Q4_0's turns +1 into 7/8.
        """
        type_id = self.fitting(wanted, shape[1])
        quant, block = TYPES[type_id][0].lower(), TYPES[type_id][1]

        def chunks() -> Chunks:
            weights = load()
            for start, stop in slabs(*shape):
                if isinstance(weights, Ternary):
                    values: NDArray[np.int8] = weights.values[start:stop].reshape(-1, block)
                    scales: NDArray[np.float32] = np.full((len(values), 1), weights.scale, np.float32)
                else:
                    values, scales = _split(weights[start:stop], block)
                    if not np.array_equal(values * scales, weights[start:stop].reshape(-1, block)):
                        raise not_ternary(f"{name} of {self.source}")
                if is_binary(quant) and not (values.all(axis=1) | (scales[:, 0] == 0)).all():
                    raise ModelError(
                        f"{name} of {self.source} has weights of 0, which {quant} cannot hold",
                        remedy=f"use {advice.option('-q', 'q2_0')}",
                    )
                self._check_range(name, float(scales.max()), _F16_PRECISE)
                yield _ternary_blocks(values, scales.astype("<f2"), type_id)

        return PlannedTensor(name, shape, type_id, size_of(type_id, *shape), chunks)

    def grouped(
        self, name: str, shape: tuple[int, ...], type_id: int, grouping: Grouping, load: Callable[[], Chunks]
    ) -> PlannedTensor:
        """Floats that have this grouping, in a type that it fits."""
        block = TYPES[type_id][1]
        # The kernels need all the blocks of a group to have one scale, also where a block is all zeros.
        splits_groups = format_of(type_id) is not None and block < KERNEL_GROUP
        span = KERNEL_GROUP if splits_groups and grouping.size % KERNEL_GROUP == 0 else block
        if grouping.scale_error:
            self.warn_once(
                "rounded",
                f"The scales of {name}, and of any tensor like it, are more precise than the float16 that "
                f"{TYPES[type_id][0]} stores. They are rounded, by less than 0.05%.",
            )
        if splits_groups and span == block:
            self.warn_once(
                "halves",
                f"{name} has {grouping}. Such tensors run on llama.cpp's own kernels, which are slower.",
            )

        def chunks() -> Chunks:
            for rows in load():
                values, scales = _split(rows, span)
                scales = scales.repeat(span // block, axis=0)
                yield _ternary_blocks(values.reshape(-1, block), scales.astype("<f2"), type_id)

        return PlannedTensor(name, shape, type_id, size_of(type_id, math.prod(shape[:-1]), shape[-1]), chunks)

    def unchanged(self, name: str, shape: Shape, dtype: str, load: Callable[[], Chunks]) -> PlannedTensor:
        """Floats in the type that their checkpoint has."""
        kind = gguf.GGMLQuantizationType({"F16": F16, "BF16": BF16}.get(dtype, F32))
        return PlannedTensor(
            name,
            shape,
            kind.value,
            size_of(kind, *shape),
            lambda: (gguf.quantize(rows, kind) for rows in load()),
        )

    def warn_once(self, subject: Hashable, message: str) -> None:
        if subject not in self.reported:
            self.reported.add(subject)
            self.reporter.warn(message)

    def fitting(self, wanted: int, columns: int) -> int:
        type_id = wanted
        while columns % TYPES[type_id][1]:
            type_id = _NARROWER[type_id]
        if type_id != wanted:
            name, block, _ = TYPES[wanted]
            self.warn_once(
                (wanted, columns),
                f"Rows of {columns} weights do not divide into {name}'s blocks of {block}, so those tensors "
                f"are written as the larger {TYPES[type_id][0]}.",
            )
        return type_id

    def _check_range(self, name: str, largest: float, at_least: float = 0) -> None:
        if largest and not at_least <= largest <= _F16_MAX:
            raise ModelError(
                f"{name} of {self.source} has the magnitude {largest:g}, outside the range of float16",
                remedy="check that the download is whole, and that training did not diverge",
            )


def _split(weights: Floats, block: int) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Each block's signs as a row, and its largest magnitude."""
    blocks = weights.reshape(-1, block)
    return (blocks > 0).view(np.int8) - (blocks < 0).view(np.int8), np.abs(blocks).max(axis=1, keepdims=True)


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
    return groups.BY_TYPE_ID[type_id].pack(values, scales)
