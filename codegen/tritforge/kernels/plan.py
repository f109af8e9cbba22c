"""Which kernels to generate, and the table that sends each matrix and batch size to one of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from tritforge.architectures.dimensions import Dimensions, Matmul
from tritforge.formats.layouts import LAYOUT_BY_NAME
from tritforge.shapes.tiles import (
    ALL_LAYOUTS,
    DIRECT,
    GROUP,
    GROUP_LAYOUTS,
    MOST_JOB_TOKENS,
    ROW_STEP,
    TILE_ROWS,
    TOKEN_TABLES,
    Tile,
)
from tritforge.targets import Isa

ANY_SHAPE = Matmul(0, 0)
MOST_HEAD_SIZE = 256  # TF_MOST_DEPTH
STATE_STEP = 32  # TF_STATE_STEP

_TOKEN_TABLES_LEAST_ROWS = 512  # fewer do not repay building tables of ternary weights
_ONE_TOKEN_JOB_WEIGHTS = 1 << 21  # long enough a stream that starting it costs little
_PREFETCH = 4096  # bytes; enough to cover a trip to memory


@dataclass(frozen=True, order=True)
class Kernel:
    """One rendering of a template."""

    layout: str
    isa: str
    rows: int
    tokens: int
    method: str = ""
    live_tables: int = 0

    @property
    def in_groups(self) -> bool:
        return self.layout in GROUP_LAYOUTS

    @property
    def token_tables(self) -> bool:
        return self.method == TOKEN_TABLES

    @property
    def looks_up_nibbles(self) -> bool:
        return LAYOUT_BY_NAME[self.layout].code is not None and self.tokens == 1

    @property
    def name(self) -> str:
        """One rendering serves the batches of a family of layouts, but for the tables of single bits."""
        shared = self.tokens > 1 and not (self.token_tables and LAYOUT_BY_NAME[self.layout].binary)
        family = "groups" if self.in_groups else "i2_s"
        tile = (
            f"tables{self.tokens}x{self.live_tables}"
            if self.token_tables
            else f"{self.method}{self.rows}x{self.tokens}"
        )
        return f"{family if shared else self.layout}_{tile}__{self.isa}"


@dataclass(frozen=True)
class Choice:
    shape: Matmul
    from_tokens: int
    kernel: Kernel
    job_rows: int
    job_tokens: int
    prefetch: int = _PREFETCH


@dataclass(frozen=True)
class Plan:
    isa: Isa
    choices: tuple[Choice, ...]  # the first match wins
    # Attention and delta nets of these sizes get code of their own.
    head_sizes: tuple[int, ...] = ()
    state_sizes: tuple[int, ...] = ()

    @property
    def kernels(self) -> list[Kernel]:
        return sorted({choice.kernel.name: choice.kernel for choice in self.choices}.values())

    def choices_for(self, layout: str, shape: Matmul) -> list[Choice]:
        """From the smallest batch up."""
        own = [choice for choice in self.choices if (choice.kernel.layout, choice.shape) == (layout, shape)]
        return own[::-1] if own else self.choices_for(layout, ANY_SHAPE)


class Matrices(NamedTuple):
    """A model's matrices, its tiles, the layouts in which it may be run, and the sizes of its other parts."""

    matmuls: Sequence[Matmul]
    tiles: Sequence[Tile]
    layouts: Sequence[str] = ALL_LAYOUTS
    dimensions: Dimensions | None = None


AnyMatrices = Matrices | tuple[Sequence[Matmul], Sequence[Tile]]


def make_plan(isa: Isa, models: Iterable[AnyMatrices]) -> Plan:
    """Plan for the matrices and tiles of some models. Where two share a matrix, the first has its way.

    A tile only ever reaches the matrix that it names, and any other matrix runs on default tiles.
    """
    listed: dict[str, dict[Matmul, Sequence[Tile]]] = {layout: {} for layout in ALL_LAYOUTS}
    planned = [Matrices(*model) for model in models]
    for matmuls, tiles, layouts, _ in planned:
        for layout, shape in product(layouts, matmuls):
            listed[layout].setdefault(shape, tiles)

    choices = [
        choice_of(tile, isa)
        for layout, tiles_by_shape in listed.items()
        for shape in [*sorted(tiles_by_shape), ANY_SHAPE]
        for tile in _own_rows(layout, isa, shape, tiles_by_shape.get(shape, ()))[::-1]
    ]
    sizes = [model.dimensions for model in planned if model.dimensions]
    heads = {each.head_dim for each in sizes if each.head_dim <= MOST_HEAD_SIZE}
    states = {each.state_size for each in sizes if each.state_size and each.state_size % STATE_STEP == 0}
    return Plan(isa, tuple(choices), tuple(sorted(heads)), tuple(sorted(states)))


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


class Methods(NamedTuple):
    """The default tile of each method. Their batch sizes are left to the caller."""

    one_token: Tile
    direct: Tile
    unpacking: Tile
    token_tables: Tile


def methods_of(layout: str, isa: Isa, shape: Matmul) -> Methods:
    subject = (layout, isa.name, shape)
    return Methods(
        one_token=Tile(*subject, 1, *isa.tiles.one_token),
        direct=Tile(*subject, 1, *isa.tiles.batch, DIRECT),
        unpacking=Tile(*subject, 1, *isa.tiles.batch),
        token_tables=Tile(*subject, 1, *isa.tiles.token_tables, TOKEN_TABLES),
    )


def _default_tiles(name: str, isa: Isa, shape: Matmul) -> list[Tile]:
    layout, methods = LAYOUT_BY_NAME[name], methods_of(name, isa, shape)
    starts = isa.tiles.binary if layout.binary else isa.tiles.ternary
    repays_tables = layout.binary or shape == ANY_SHAPE or shape.m >= _TOKEN_TABLES_LEAST_ROWS
    by_start = {1: methods.one_token}
    for start, tile in (
        (starts.direct, methods.direct),
        (starts.unpacking, methods.unpacking),
        (starts.token_tables if repays_tables else None, methods.token_tables),
    ):
        if start:
            by_start[max(start, layout.one_at_a_time + 1)] = tile
    return [replace(by_start[start], from_tokens=start) for start in sorted(by_start)]


def _kernel_of(tile: Tile, isa: Isa) -> Kernel:
    if tile.method == TOKEN_TABLES:  # about 21 KB of them suit an L1 cache
        live = (11 if tile.tokens == 16 else 6) if LAYOUT_BY_NAME[tile.kernel].binary else 128 // tile.tokens
        return Kernel(
            tile.kernel, isa.base.name, tile.rows, tile.tokens, TOKEN_TABLES, tile.live_tables or live
        )
    method = tile.method if tile.method and tile.tokens > 1 else ""
    kernel = Kernel(tile.kernel, isa.name, min(tile.rows, TILE_ROWS[-1]), tile.tokens, method)
    return replace(kernel, isa=isa.base.name) if kernel.looks_up_nibbles else kernel


def choice_of(tile: Tile, isa: Isa) -> Choice:
    """The tile's kernel, and its job sizes with the defaults filled in."""
    kernel = _kernel_of(tile, isa)
    if kernel.token_tables:  # tables are built once a job: many rows repay it
        job_rows, job_tokens = 3072, 64
    elif tile.tokens > 1:  # weights are decoded once a job: many tokens repay it
        job_rows, job_tokens = 2 * ROW_STEP, 256
    elif kernel.in_groups:
        job_rows, job_tokens = 1024, 16
    else:
        steps = _ONE_TOKEN_JOB_WEIGHTS // (tile.shape.k or 4096) // ROW_STEP
        job_rows, job_tokens = min(max(steps, 2), 16) // 2 * 2 * ROW_STEP, 16
    return Choice(
        tile.shape,
        tile.from_tokens,
        kernel,
        tile.job_rows or job_rows,
        tile.job_tokens or job_tokens,
        tile.prefetch or _PREFETCH,
    )
