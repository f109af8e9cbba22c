"""A tensor that lies in a file, read a range of rows at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tritforge.architectures.operations import Floats
from tritforge.errors import ModelError

# NumPy has no bfloat16, so its bits are read as integers.
DTYPES = {"U8": "u1", "I8": "i1", "BF16": "<u2", "F16": "<f2", "F32": "<f4", "F64": "<f8"}
FLOAT_DTYPES = ("BF16", "F16", "F32", "F64")

SLAB_WEIGHTS = 1 << 20


def slabs(rows: int, columns: int) -> Iterator[tuple[int, int]]:
    """Row ranges small enough for their temporaries to cost nothing."""
    step = max(1, SLAB_WEIGHTS // columns)
    return ((start, min(start + step, rows)) for start in range(0, rows, step))


@dataclass(frozen=True)
class StoredTensor:
    """Rows are read, not mapped: memory stays small, and a file that shrinks is an error, not a signal."""

    path: Path
    name: str
    dtype: str
    shape: tuple[int, ...]
    offset: int

    def __str__(self) -> str:
        return f"{self.name} in {self.path}"

    def raw(self, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        start, stop, _ = slice(start, stop).indices(self.shape[0])
        rows = np.empty((stop - start, *self.shape[1:]), DTYPES[self.dtype])
        try:
            with self.path.open("rb") as file:
                file.seek(self.offset + start * math.prod(self.shape[1:]) * rows.itemsize)
                size = file.readinto(rows.reshape(-1).view(np.uint8).data)
        except OSError as error:
            raise ModelError(
                f"cannot read {self}: {error.strerror}", remedy="check the file and its disk"
            ) from error
        if size != rows.nbytes:
            raise ModelError(f"{self} is truncated", remedy="delete the file and download it again")
        return rows

    def float_slabs(self) -> Iterator[Floats]:
        return (self.floats(*rows) for rows in slabs(*self.shape))

    def floats(self, start: int = 0, stop: int | None = None) -> Floats:
        """Rows `start` to `stop` (by default all) as float32."""
        raw = self.raw(start, stop)
        if self.dtype == "BF16":
            values: Floats = np.left_shift(raw, 16, dtype=np.uint32).view(np.float32)
        else:
            with np.errstate(over="ignore", invalid="ignore"):
                values = raw.astype(np.float32, copy=False)
        if not np.isfinite(values).all():
            raise ModelError(
                f"{self} holds NaN or infinity", remedy="download it again, or use an earlier checkpoint"
            )
        return values
