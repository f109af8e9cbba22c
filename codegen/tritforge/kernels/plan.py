"""Which kernels to generate, and the table that sends each matrix and batch size to one of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from tritforge.architectures.dimensions import Matmul
from tritforge.shapes.tiles import (
    ALL_LAYOUTS,
    GROUP,
    GROUP_LAYOUTS,
    MOST_JOB_TOKENS,
    MULTIPLIED,
    ROW_STEP,
    TOKEN_TABLES,
    Tile,
)
from tritforge.targets import Isa

ANY_SHAPE = Matmul(0, 0)

# Below this, decoding the weights again for each token costs less than unpacking them once.
_UNPACKING_FROM = {"i2_s": 6, "q2_0": 6, "q1_0": 6, "tq1_0": 10}
_TOKEN_TABLES_LEAST_ROWS = 512  # fewer do not repay building tables of ternary weights

_ONE_TOKEN_JOB_WEIGHTS = 1 << 21  # long enough a stream that starting it costs little


@dataclass(frozen=True, order=True)
class Kernel:
    """One rendering of a template."""

    layout: str
    isa: str
    rows: int
    tokens: int
    token_tables: bool = False

    @property
    def in_groups(self) -> bool:
        return self.layout in GROUP_LAYOUTS

    @property
    def looks_up_nibbles(self) -> bool:
        return self.layout in ("tq1_0", "q1_0") and self.tokens == 1

    @property
    def name(self) -> str:
        """One rendering serves the batches of all layouts in groups, but for the tables of single bits."""
        shared = self.in_groups and self.tokens > 1 and not (self.token_tables and self.layout == "q1_0")
        tile = f"tables{self.tokens}" if self.token_tables else f"{self.rows}x{self.tokens}"
        return f"{'groups' if shared else self.layout}_{tile}__{self.isa}"


@dataclass(frozen=True)
class Choice:
    shape: Matmul
    from_tokens: int
    kernel: Kernel
    job_rows: int
    job_tokens: int


@dataclass(frozen=True)
class Plan:
    isa: Isa
    choices: tuple[Choice, ...]  # the first match wins

    @property
    def kernels(self) -> list[Kernel]:
        return sorted({choice.kernel.name: choice.kernel for choice in self.choices}.values())

    def choices_for(self, layout: str, shape: Matmul) -> list[Choice]:
        """From the smallest batch up."""
        own = [choice for choice in self.choices if (choice.kernel.layout, choice.shape) == (layout, shape)]
        return own[::-1] if own else self.choices_for(layout, ANY_SHAPE)


class Matrices(NamedTuple):
    """A model's matrices, its tiles, and the layouts in which it may be run."""

    matmuls: Sequence[Matmul]
    tiles: Sequence[Tile]
    layouts: Sequence[str] = ALL_LAYOUTS


AnyMatrices = Matrices | tuple[Sequence[Matmul], Sequence[Tile]]


def make_plan(isa: Isa, models: Iterable[AnyMatrices]) -> Plan:
    """Plan for the matrices and tiles of some models. Where two share a matrix, the first has its way.

    A tile only ever reaches the matrix that it names, and any other matrix runs on default tiles.
    """
    listed: dict[str, dict[Matmul, Sequence[Tile]]] = {layout: {} for layout in ALL_LAYOUTS}
    for matmuls, tiles, layouts in (Matrices(*model) for model in models):
        for layout, shape in product(layouts, matmuls):
            listed[layout].setdefault(shape, tiles)

    choices = [
        choice_of(tile, isa)
        for layout, tiles_by_shape in listed.items()
        for shape in [*sorted(tiles_by_shape), ANY_SHAPE]
        for tile in _own_rows(layout, isa, shape, tiles_by_shape.get(shape, ()))[::-1]
    ]
    return Plan(isa, tuple(choices))


def _own_rows(layout: str, isa: Isa, shape: Matmul, tiles: Sequence[Tile]) -> list[Tile]:
    """Kernels for groups treat all widths alike, so most matrices need no rows of their own in the table."""
    own = tiles_in_force(layout, isa, shape, tiles)
    if layout not in GROUP_LAYOUTS or shape == ANY_SHAPE:
        return own
    usual = [replace(tile, shape=shape) for tile in _default_tiles(layout, isa, ANY_SHAPE)]
    return [] if shape.k % GROUP or own == usual else own


def tiles_in_force(layout: str, isa: Isa, shape: Matmul, tiles: Iterable[Tile]) -> list[Tile]:
    """Those of `tiles` that apply, with defaults for the batch sizes that they leave out.

    Smallest first, and each runs until the next begins.
    """
    own = [tile for tile in tiles if tile.subject == (layout, isa.name, shape)]
    endless = [tile for tile in own if not tile.to_tokens]
    first_batched = min(
        (tile.from_tokens for tile in endless if tile.from_tokens > 1), default=MOST_JOB_TOKENS
    )
    defaults = [tile for tile in _default_tiles(layout, isa, shape) if tile.from_tokens < first_batched]
    by_start = {tile.from_tokens: tile for tile in (*defaults, *endless)}

    # Where two with an end overlap, the one that begins later, or else ends sooner, lies on top.
    for tile in sorted(own, key=lambda tile: (tile.from_tokens, -(tile.to_tokens or 0))):
        if tile.to_tokens:
            covered = range(tile.from_tokens, tile.to_tokens + 1)
            resumed = by_start[max(start for start in by_start if start <= covered.stop)]
            by_start = {start: other for start, other in by_start.items() if start not in covered}
            by_start |= {covered.start: tile, covered.stop: resumed}
    return [replace(by_start[start], from_tokens=start, to_tokens=None) for start in sorted(by_start)]


def register_tiles(layout: str, isa: Isa, shape: Matmul) -> tuple[Tile, Tile]:
    """The default tiles for one token and for several."""
    many = isa.template(layout)
    return (
        Tile(layout, isa.name, shape, 1, 32, 1),
        Tile(layout, isa.name, shape, _UNPACKING_FROM.get(layout, 2), many.rows, many.tokens),
    )


def _default_tiles(layout: str, isa: Isa, shape: Matmul) -> list[Tile]:
    one, many = register_tiles(layout, isa, shape)
    # Looking up four bits at a time is faster than multiplying them, but for a dot-product instruction.
    tiles = [one] if layout == "q1_0" and isa.token_tables_from else [one, many]
    tall = shape.m >= _TOKEN_TABLES_LEAST_ROWS or shape == ANY_SHAPE or layout == "q1_0"
    if layout in MULTIPLIED and isa.token_tables_from and tall:
        tiles.append(Tile(layout, isa.name, shape, isa.token_tables_from, 16, 16, TOKEN_TABLES))
    return tiles


def choice_of(tile: Tile, isa: Isa) -> Choice:
    """The tile's kernel, and its job sizes with the defaults filled in."""
    token_tables = tile.method == TOKEN_TABLES
    kernel = Kernel(tile.kernel, isa.name, tile.rows, tile.tokens, token_tables)
    multiplies = tile.kernel in MULTIPLIED and not token_tables and not kernel.looks_up_nibbles
    if not multiplies:
        kernel = replace(kernel, isa=isa.base.name)
    if tile.tokens == 1 and kernel.in_groups:
        job_rows, job_tokens = 1024, 16
    elif tile.tokens == 1:
        steps = _ONE_TOKEN_JOB_WEIGHTS // (tile.shape.k or 4096) // ROW_STEP
        job_rows, job_tokens = min(max(steps, 1), 16) * ROW_STEP, MOST_JOB_TOKENS
    elif multiplies:  # weights are unpacked once a job: many tokens repay it
        job_rows, job_tokens = ROW_STEP, MOST_JOB_TOKENS
    else:  # tables are built once a job: many rows repay it
        job_rows, job_tokens = (3072 if kernel.in_groups else 2048, 64) if token_tables else (1024, 48)
    return Choice(
        tile.shape, tile.from_tokens, kernel, tile.job_rows or job_rows, tile.job_tokens or job_tokens
    )
