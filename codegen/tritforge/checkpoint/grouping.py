"""Finding, from their values alone, how ternary or 1-bit weights that are stored as floats share scales."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tritforge.architectures.operations import Floats
from tritforge.checkpoint.stored import StoredTensor
from tritforge.formats.ggml_types import F16, Q1_0, Q2_0, Q4_0, TQ2_0, TYPES
from tritforge.formats.weight_formats import is_binary

# Those of ggml's blocks. A scale for a row, or for part of a tensor, shows as the largest that fits.
_SIZES = (256, 128, 64, 32)
_SAMPLED_ROWS = 5


class Grouping(NamedTuple):
    """Every weight is -s, 0 or +s, where s is the same for `size` neighbours in a row."""

    size: int
    one_bit: bool  # zeros come only as whole blocks of Q1_0
    scale_error: float  # the worst relative error of a scale in float16

    def fits(self, type_id: int) -> bool:
        name, block, _ = TYPES[type_id]
        return self.size % block == 0 and (self.one_bit or not is_binary(name.lower()))

    @property
    def scales_fit(self) -> bool:
        """Within float16's range, where only a float32 scale is rounded at all."""
        return self.scale_error <= 2**-11

    @property
    def holding_type(self) -> str:
        """The smallest of two bits or more that stock llama.cpp reads, as `-q` names it."""
        return next(TYPES[kind][0].lower() for kind in (TQ2_0, Q2_0, Q4_0, F16) if self.fits(kind))

    def __str__(self) -> str:
        return f"{'1-bit' if self.one_bit else 'ternary'} weights in groups of {self.size}"


def find_grouping(slabs: Iterable[Floats]) -> Grouping | None:
    """What holds for all these rows of one matrix. None, as soon as it shows, for ordinary floats."""
    found = None
    for rows in slabs:
        found = _narrowed(found, np.abs(rows))
        if found is None:
            break
    return found


def sampled_layers(count: int) -> list[int]:
    return sorted({0, count // 2, count - 1})


def sample_groupings(matrices: Iterable[StoredTensor]) -> list[Grouping | None]:
    """A quick judgement of each matrix, but for those that show only zeros."""
    return [find_grouping([rows]) for rows in map(sample_rows, matrices) if rows.any()]


def sample_rows(matrix: StoredTensor) -> Floats:
    """From the first to the last, since a model that was trained in shards has a scale for each."""
    rows = np.unique(np.linspace(0, matrix.shape[0] - 1, _SAMPLED_ROWS).astype(int)).tolist()
    return np.concatenate([matrix.floats(row, row + 1) for row in rows])


def has_several_scales(rows: Floats) -> bool:
    magnitudes = np.abs(rows)
    return bool(((magnitudes != 0) & (magnitudes != magnitudes.max())).any())


def _narrowed(before: Grouping | None, magnitudes: Floats) -> Grouping | None:
    columns = magnitudes.shape[1]
    for size in [size for size in _SIZES if columns % size == 0] or [columns]:
        if before and size > before.size:
            continue
        groups = magnitudes.reshape(-1, size)
        scales = groups.max(axis=1, keepdims=True)
        zeros = groups == 0
        if not (zeros | (groups == scales)).all():
            continue
        block = TYPES[Q1_0][1]
        one_bit = size % block == 0 and (before is None or before.one_bit)
        one_bit = one_bit and not (zeros.reshape(-1, block).sum(axis=1) % block).any()
        return Grouping(size, one_bit, max(_error_in_float16(scales), before.scale_error if before else 0))
    return None


def _error_in_float16(scales: Floats) -> float:
    used = scales[scales != 0]
    with np.errstate(over="ignore"):
        return float((np.abs(used.astype(np.float16) - used) / used).max(initial=0))
