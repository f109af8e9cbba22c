"""What a shape file may say about kernels."""

from dataclasses import dataclass, field

from tritforge.architectures.dimensions import Matmul

LAYOUTS = ("i2_s", "tl1", "tl2")  # for I2_S, which has one scale for a matrix
GROUP_LAYOUTS = ("q2_0", "tq1_0", "q1_0")  # for weights with a scale for each group
ALL_LAYOUTS = (*LAYOUTS, *GROUP_LAYOUTS)
GROUP = 128  # TF_GROUP

# The layouts whose batches go to multiply-adds or to token tables.
MULTIPLIED = ("i2_s", *GROUP_LAYOUTS)

# The rows that a tile may hold in registers, for each kernel.
TILE_ROWS = {layout: (16, 32) if layout in MULTIPLIED else (32, 64) for layout in ALL_LAYOUTS}
MOST_TILE_TOKENS = 8

# A second way to run a batch, which takes one panel of rows and whole vectors of tokens.
TOKEN_TABLES = "token_tables"
TOKEN_TABLE_ROWS = (16,)
TOKEN_TABLE_TOKENS = (16, 32)

ROW_STEP = 64  # TF_ROW_STEP
MOST_JOB_ROWS = 4096
MOST_JOB_TOKENS = 4096


@dataclass(frozen=True)
class Tile:
    """How one kernel should run one matrix, on one instruction set, from some batch size up."""

    kernel: str
    isa: str
    shape: Matmul
    from_tokens: int
    # With an end, a tile lies over the others and the defaults, and displaces none of them.
    to_tokens: int | None = field(default=None, kw_only=True)
    rows: int
    tokens: int
    method: str | None = None
    job_rows: int | None = None
    job_tokens: int | None = None
    tuned_on: str | None = None  # absent from a tile that a person chose, which set-up then leaves alone

    @property
    def subject(self) -> tuple[str, str, Matmul]:
        """Tiles with the same subject divide the batch sizes among them."""
        return self.kernel, self.isa, self.shape
