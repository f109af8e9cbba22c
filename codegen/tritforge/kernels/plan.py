"""Which kernels to generate, and the table that sends each matrix and batch size to one of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tritforge.kernels.isa import Isa
from tritforge.shapes.dimensions import Dimensions, Matmul
from tritforge.shapes.tiles import LAYOUTS, ROW_STEP, Tile

ANY_SHAPE = Matmul(0, 0)

# Rows by tokens of the many-token tile: the most that each instruction set's registers hold.
_DEFAULT_TILES = {
    "i2_s": {"avx2": (16, 5), "neon_dot": (16, 4), "neon": (16, 3), "portable": (16, 4)},
    "tl1": {"avx2": (64, 2), "neon_dot": (32, 3), "neon": (32, 3), "portable": (32, 4)},
    "tl2": {"avx2": (32, 3), "neon_dot": (32, 3), "neon": (32, 3), "portable": (32, 4)},
}
_ONE_TOKEN_ROWS = {"i2_s": 16, "tl1": 32, "tl2": 32}
_ONE_TOKEN_JOB_WEIGHTS = 1 << 20  # long enough a stream that starting it costs little


@dataclass(frozen=True, order=True)
class Kernel:
    """One rendering of a template."""

    layout: str
    isa: str
    rows: int
    tokens: int

    @property
    def name(self) -> str:
        return f"{self.layout}_{self.rows}x{self.tokens}__{self.isa}"


@dataclass(frozen=True)
class Choice:
    shape: Matmul
    from_tokens: int
    kernel: Kernel
    job_rows: int


@dataclass(frozen=True)
class Plan:
    isa: Isa
    choices: tuple[Choice, ...]  # the first match wins

    @property
    def kernels(self) -> list[Kernel]:
        return sorted({choice.kernel for choice in self.choices})

    def choices_for(self, layout: str, shape: Matmul) -> list[Choice]:
        """From the smallest batch up."""
        own = [choice for choice in self.choices if (choice.kernel.layout, choice.shape) == (layout, shape)]
        return own[::-1] if own else self.choices_for(layout, ANY_SHAPE)


def make_plan(isa: Isa, models: Iterable[tuple[Dimensions, Sequence[Tile]]]) -> Plan:
    """Plan for the matrices and tiles of some models. Where two share a matrix, the first has its way.

    A tile only ever reaches the matrix that it names, and any other matrix runs on default tiles.
    """
    tiles_by_shape: dict[Matmul, list[Tile]] = {}
    for dimensions, tiles in models:
        for shape in dimensions.matmuls():
            tiles_by_shape.setdefault(
                shape, [tile for tile in tiles if (tile.shape, tile.isa) == (shape, isa.name)]
            )

    choices: list[Choice] = []
    for layout in LAYOUTS:
        for shape in [*sorted(tiles_by_shape), ANY_SHAPE]:
            own = [tile for tile in tiles_by_shape.get(shape, ()) if tile.kernel == layout]
            choices += _choices(layout, isa, shape, own)
    return Plan(isa, tuple(choices))


def _choices(layout: str, isa: Isa, shape: Matmul, tiles: list[Tile]) -> list[Choice]:
    # Table look-ups have no use for the dot-product extension.
    template = "neon" if isa.name == "neon_dot" and layout != "i2_s" else isa.name

    def choice(from_tokens: int, rows: int, tokens: int, job_rows: int | None = None) -> Choice:
        kernel = Kernel(layout, template, rows, tokens)
        return Choice(shape, from_tokens, kernel, job_rows or _default_job_rows(kernel, shape))

    by_batch = {1: choice(1, _ONE_TOKEN_ROWS[layout], 1), 2: choice(2, *_DEFAULT_TILES[layout][isa.name])}
    for tile in tiles:
        by_batch[tile.from_tokens] = choice(tile.from_tokens, tile.rows, tile.tokens, tile.job_rows)
    return [by_batch[from_tokens] for from_tokens in sorted(by_batch, reverse=True)]


def _default_job_rows(kernel: Kernel, shape: Matmul) -> int:
    if kernel.tokens == 1:
        rows = _ONE_TOKEN_JOB_WEIGHTS // (shape.k or 4096)
        return min(max(rows // ROW_STEP, 1), 16) * ROW_STEP
    # A table kernel builds its tables once a job, so it wants many rows to repay them.
    return ROW_STEP if kernel.layout == "i2_s" else 1024
