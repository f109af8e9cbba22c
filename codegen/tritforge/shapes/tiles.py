"""What a shape file may say about kernels."""

from dataclasses import dataclass

from tritforge.shapes.dimensions import Matmul

ISAS = ("avx2", "neon", "neon_dot", "portable")

# The rows that a tile may hold in registers, for each kernel.
TILE_ROWS = {"i2_s": (16, 32), "tl1": (32, 64), "tl2": (32, 64)}
LAYOUTS = tuple(TILE_ROWS)
MOST_TILE_TOKENS = 8

ROW_STEP = 64  # TF_ROW_STEP
MOST_JOB_ROWS = 4096


@dataclass(frozen=True)
class Tile:
    """How one kernel should run one matrix, on one instruction set, from some batch size up."""

    kernel: str
    isa: str
    shape: Matmul
    rows: int
    tokens: int
    from_tokens: int
    job_rows: int | None
