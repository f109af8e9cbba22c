"""The types that store ternary or 1-bit weights with a float16 scale for each block of a row.

A block's code bytes come in runs. Byte m of a run of w bytes holds that run's weights m, m + w, m + 2w and
so on, so a run of one byte holds neighbours. A ternary weight is stored as weight + 1.

Every run reads this table, so the packing, which needs NumPy, is in groups.py.
"""

from dataclasses import dataclass
from typing import NamedTuple

SCALE_BYTES = 2


class Runs(NamedTuple):
    repeats: int
    width: int  # in bytes
    digits: int  # in a byte


@dataclass(frozen=True, kw_only=True)
class WeightFormat:
    name: str  # as -q and shape files spell it
    type_id: int
    file_type: int  # general.file_type, as in the published files
    base: int  # of a byte's digits: 2 and 4 count from the lowest bits, 3 from the highest digit
    runs: tuple[Runs, ...]
    scale_first: bool
    layout: str  # of layouts.py, in which our kernels run it
    narrower: str  # the type for rows that do not divide into its blocks
    in_ollama: bool = False  # as of 0.33
    on_every_gpu: bool = False  # CUDA, Metal and Vulkan all multiply it

    @property
    def block_weights(self) -> int:
        return sum(run.repeats * run.width * run.digits for run in self.runs)

    @property
    def block_bytes(self) -> int:
        return sum(run.repeats * run.width for run in self.runs) + SCALE_BYTES

    @property
    def binary(self) -> bool:
        return self.base == 2


_ROWS = (
    WeightFormat(
        name="q2_0",
        type_id=42,
        file_type=41,
        base=4,
        runs=(Runs(16, 1, 4),),
        scale_first=True,
        layout="q2_0",
        narrower="q4_0",
        on_every_gpu=True,
    ),
    WeightFormat(
        name="pq2_0",
        type_id=142,
        file_type=141,
        base=4,
        runs=(Runs(32, 1, 4),),
        scale_first=True,
        layout="q2_0",
        narrower="q2_0",
    ),
    WeightFormat(
        name="tq2_0",
        type_id=35,
        file_type=37,
        base=4,
        runs=(Runs(2, 32, 4),),
        scale_first=False,
        layout="q2_0",
        narrower="q4_0",
    ),
    WeightFormat(
        name="ptq1_0",
        type_id=143,
        file_type=143,
        base=3,
        runs=(Runs(1, 16, 5), Runs(1, 8, 5), Runs(1, 2, 4)),
        scale_first=False,
        layout="tq1_0",
        narrower="q2_0",
    ),
    WeightFormat(
        name="tq1_0",
        type_id=34,
        file_type=36,
        base=3,
        runs=(Runs(1, 32, 5), Runs(1, 16, 5), Runs(1, 4, 4)),
        scale_first=False,
        layout="tq1_0",
        narrower="q2_0",
    ),
    WeightFormat(
        name="q1_0",
        type_id=41,
        file_type=40,
        base=2,
        runs=(Runs(16, 1, 8),),
        scale_first=True,
        layout="q1_0",
        narrower="q2_0",
        in_ollama=True,
        on_every_gpu=True,
    ),
)
FORMATS = {row.name: row for row in _ROWS}


def format_of(type_id: int | None) -> WeightFormat | None:
    return next((row for row in FORMATS.values() if row.type_id == type_id), None)


def is_binary(name: str) -> bool:
    return name in FORMATS and FORMATS[name].binary
