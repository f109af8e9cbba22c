"""What a shape file may say about kernels."""

from dataclasses import dataclass, field

from tritforge.architectures.dimensions import Matmul
from tritforge.formats.ggml_types import KERNEL_GROUP
from tritforge.formats.layouts import LAYOUT_BY_NAME

ALL_LAYOUTS = tuple(LAYOUT_BY_NAME)
GROUP_LAYOUTS = tuple(name for name in ALL_LAYOUTS if LAYOUT_BY_NAME[name].group_bytes)
LAYOUTS = tuple(name for name in ALL_LAYOUTS if name not in GROUP_LAYOUTS)  # those of I2_S
GROUP = KERNEL_GROUP

TILE_ROWS = (16, 32)  # that a tile may hold in registers
OLD_TL_ROWS = 64  # in files of version 0.1.0; they run as 32
MOST_TILE_TOKENS = 8

# A batch is multiplied by unpacked weights, unless its tile names one of these methods.
DIRECT = "direct"  # decodes the weights in registers, again for each tile of tokens
TOKEN_TABLES = "token_tables"  # takes one panel of rows and whole vectors of tokens
TOKEN_TABLE_ROWS = (16,)
TOKEN_TABLE_TOKENS = (16, 32)

MOST_PREFETCH = 1 << 14
ROW_STEP = 64  # TF_ROW_STEP
MOST_JOB_ROWS = 4096
MOST_JOB_TOKENS = 4096
MOST_THREADS = 4096


def live_table_counts(layout: str) -> tuple[int, ...]:
    """How many token tables may be in the cache at once. A block has 32 of them, or 22 for single bits."""
    return (4, 6, 8, 11) if LAYOUT_BY_NAME[layout].binary else (4, 8, 16)


@dataclass(frozen=True)
class Tile:
    """How one kernel should run one matrix, on one instruction set, from some batch size up."""

    kernel: str
    isa: str
    shape: Matmul
    from_tokens: int
    # With an end, a tile lies over the others and the defaults, and displaces none of them.
    to_tokens: int | None = field(default=None, kw_only=True)
    # A tile for one number of threads lies over all others there, and does not exist for another number.
    threads: int | None = field(default=None, kw_only=True)
    rows: int
    tokens: int
    method: str | None = None
    live_tables: int | None = field(default=None, kw_only=True)
    job_rows: int | None = None
    job_tokens: int | None = None
    job_columns: int | None = field(default=None, kw_only=True)
    prefetch: int | None = field(default=None, kw_only=True)
    tuned_on: str | None = None  # absent from a tile that a person chose, which set-up then leaves alone

    @property
    def subject(self) -> tuple[str, str, Matmul]:
        """Tiles with the same subject divide the batch sizes among them."""
        return self.kernel, self.isa, self.shape
