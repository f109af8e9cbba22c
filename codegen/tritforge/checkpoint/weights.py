"""A projection's weights, whichever way the checkpoint stores them."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tritforge.architectures.dimensions import Matmul
from tritforge.architectures.operations import Floats
from tritforge.checkpoint.grouping import find_grouping, has_several_scales, sample_groupings, sample_rows
from tritforge.checkpoint.stored import StoredTensor, slabs
from tritforge.errors import ModelError
from tritforge.formats.i2s import has_unused_code
from tritforge.host import advice

Element = TypeVar("Element", bound=np.generic)


class Dialect(Enum):
    PACKED = "packed ternary weights"
    LATENT = "latent weights, rounded by absmean"
    TERNARY_FLOATS = "ternary weights stored as floats"
    GROUPS = "ternary or 1-bit weights with a scale for each group, stored as floats"
    FLOAT = "ordinary float weights"


class Ternary(NamedTuple):
    """The real weights are values * scale."""

    values: NDArray[np.int8]
    scale: float


@dataclass(frozen=True)
class Projection:
    """One of a layer's matrices. Query and key rows come in Hugging Face's order: half against half."""

    shape: Matmul
    dialect: Dialect
    stored: StoredTensor
    stored_scale: StoredTensor | None = None
    scale_divides: bool = False
    stored_pair_head_dim: int = 0  # the head size, if the file keeps rotary pairs in adjacent rows

    def ternary(self) -> Ternary:
        """Raises ModelError unless the weights are ternary with one scale."""
        if self.dialect is Dialect.PACKED:
            values, scale = _unpack(self.stored), 1.0
        elif self.dialect is Dialect.LATENT:
            values, scale = _absmean(self.stored)
        else:
            values, scale = single_scale(self.stored.floats(), str(self.stored))
        return Ternary(self._in_halves(values), float(np.float32(scale * self._factor())))

    def floats(self) -> Floats:
        """The real weights, in any dialect."""
        if self.dialect in (Dialect.PACKED, Dialect.LATENT):
            values, scale = self.ternary()
            return np.multiply(values, np.float32(scale), dtype=np.float32)
        weights = self.stored.floats()
        weights *= np.float32(self._factor())
        return self._in_halves(weights)

    def _factor(self) -> float:
        if self.stored_scale is None:
            return 1.0
        stored = float(self.stored_scale.floats().item())
        if not 1e-30 < stored < 1e30:
            raise ModelError(
                f"{self.stored_scale} is {stored:g}, which is no scale", remedy="download the file again"
            )
        return 1 / stored if self.scale_divides else stored

    def _in_halves(self, rows: NDArray[Element]) -> NDArray[Element]:
        if not self.stored_pair_head_dim:
            return rows
        return (
            rows.reshape(-1, self.stored_pair_head_dim // 2, 2, self.shape.k)
            .swapaxes(1, 2)
            .reshape(self.shape)
        )


def float_dialect(matrices: Sequence[StoredTensor], *, latent: bool) -> Dialect:
    """Judge float weights by a sample. Absmean would shrink the scale of those that are already ternary."""
    groupings = sample_groupings(matrices)
    if 2 * groupings.count(None) < len(groupings):
        samples = map(sample_rows, matrices)
        several = any(has_several_scales(rows) and find_grouping([rows]) for rows in samples)
        return Dialect.GROUPS if several else Dialect.TERNARY_FLOATS
    if groupings and groupings[0]:  # converting will name the first matrix that is not
        return Dialect.TERNARY_FLOATS
    return Dialect.LATENT if latent else Dialect.FLOAT


def single_scale(weights: Floats, source: str) -> Ternary:
    """Split floats that are exactly -scale, 0 or +scale."""
    scale = max(float(weights.max()), -float(weights.min()))
    values = np.empty(weights.shape, np.int8)
    for start, stop in slabs(*weights.shape):
        slab = weights[start:stop]
        if not ((slab == 0) | (np.abs(slab) == scale)).all():
            if grouping := find_grouping([slab]):
                raise ModelError(
                    f"{source} has several scales, and I2_S holds one a tensor",
                    remedy=f"use {advice.option('-q', grouping.holding_type)}",
                )
            raise not_ternary(source)
        values[start:stop] = np.sign(slab)
    return Ternary(values, scale)


def not_ternary(source: str) -> ModelError:
    return ModelError(
        f"{source} is not ternary", remedy=f"convert the model's checkpoint with {advice.option('-q', 'f16')}"
    )


def _unpack(stored: StoredTensor) -> NDArray[np.int8]:
    """Bits 2i and 2i + 1 of a byte hold weight + 1 for the i-th quarter of the rows."""
    packed = stored.raw()
    if has_unused_code(packed):
        raise ModelError(
            f"{stored} is not ternary: it holds the unused code 3", remedy="download the file again"
        )
    codes = np.empty((4, *packed.shape), np.uint8)
    for quarter in range(4):
        np.bitwise_and(packed >> 2 * quarter, 3, out=codes[quarter])
    values = codes.view(np.int8).reshape(-1, packed.shape[1])
    values -= 1
    return values


def _absmean(stored: StoredTensor) -> Ternary:
    """Round as training does: in float32, by the reciprocal of the mean magnitude, ties to even."""
    ranges = list(slabs(*stored.shape))
    values = np.empty(stored.shape, np.int8)
    total = sum(float(np.abs(stored.floats(*rows)).sum(dtype=np.float64)) for rows in ranges)
    scale = np.float32(max(total / values.size, 1e-5))
    for start, stop in ranges:
        values[start:stop] = np.rint(stored.floats(start, stop) * (1 / scale)).clip(-1, 1)
    return Ternary(values, float(scale))
