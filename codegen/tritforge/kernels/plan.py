"""Which kernels to generate, and the table that sends each matrix and batch size to one of them."""

import math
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
from tritforge.targets import ISAS, Isa

ANY_SHAPE = Matmul(0, 0)
MOST_HEAD_SIZE = 256  # TF_MOST_DEPTH
STATE_STEP = 32  # TF_STATE_STEP

_TOKEN_TABLES_LEAST_ROWS = 512  # fewer do not repay building tables of ternary weights
_TABLES_IN_ROWS = 110  # building a token table takes as long as looking up so many rows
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
    def multiplies_triples(self) -> bool:
        """Whether its instruction set has a template that does so without turning them into quads."""
        has_triples = LAYOUT_BY_NAME[self.layout].code == "triples"
        return has_triples and not self.token_tables and ISAS[self.isa].multiply_triples is not None

    @property
    def looks_up_nibbles(self) -> bool:
        has_nibbles = LAYOUT_BY_NAME[self.layout].code is not None
        return has_nibbles and self.tokens == 1 and not self.multiplies_triples

    @property
    def template(self) -> str:
        """A file in templates/matmul/."""
        isa = ISAS[self.isa]
        if self.token_tables:
            return "token_tables.c.j2"
        if self.multiplies_triples:
            return f"multiply/{isa.multiply_triples}"
        return "tl/look_up.c.j2" if self.looks_up_nibbles else f"multiply/{isa.multiply}"

    @property
    def name(self) -> str:
        """A rendering for batches that reads quads or base 3 serves a whole family of layouts."""
        reads_bits = self.token_tables and LAYOUT_BY_NAME[self.layout].binary
        shared = self.tokens > 1 and not reads_bits and not self.multiplies_triples
        family = "groups" if self.in_groups else "i2_s"
        tile = (
            f"tables{self.tokens}x{self.live_tables}"
            if self.token_tables
            else f"{self.method}{self.rows}x{self.tokens}"
        )
        return f"{family if shared else self.layout}_{tile}__{self.isa}"


class Overhead(NamedTuple):
    """What a job does only once, as the rows and tokens that take as long. See matmul/cuts.h."""

    rows: int = 0  # building tables
    tokens: int = 2  # fetching and decoding weights
    token_step: int = 16


@dataclass(frozen=True)
class Choice:
    shape: Matmul
    from_tokens: int
    kernel: Kernel
    job_rows: int
    job_tokens: int
    prefetch: int = _PREFETCH
    job_columns: int = 0  # all
    threads: int = 0  # any

    @property
    def overhead(self) -> Overhead:
        if not self.kernel.token_tables:
            return Overhead()
        return Overhead(rows=_TABLES_IN_ROWS, tokens=4, token_step=self.kernel.tokens)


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

    def choices_for(self, layout: str, shape: Matmul, threads: int = 0) -> list[Choice]:
        """From the smallest batch up."""
        for key in ((shape, threads), (shape, 0), (ANY_SHAPE, 0)):
            if own := [c for c in self.choices if c.kernel.layout == layout and (c.shape, c.threads) == key]:
                break
        return own[::-1]

    def for_few_rows(self, choice: Choice) -> Choice | None:
        """The default that multiplies, for jobs that are too short to repay tables of ternary weights."""
        layout = choice.kernel.layout
        if not choice.kernel.token_tables or LAYOUT_BY_NAME[layout].binary:
            return None
        defaults = (c for c in self.choices if c.shape == ANY_SHAPE and c.kernel.layout == layout)
        return next((c for c in defaults if c.kernel.tokens > 1 and not c.kernel.token_tables), None)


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

    choices = []
    for layout, tiles_by_shape in listed.items():
        for shape in [*sorted(tiles_by_shape), ANY_SHAPE]:
            own = _tiles_for(layout, isa, shape, tiles_by_shape.get(shape, ()))
            for threads in thread_counts(own):
                rows = _own_rows(layout, isa, shape, own, threads)
                choices += [replace(choice_of(tile, isa), threads=threads) for tile in rows[::-1]]
    sizes = [model.dimensions for model in planned if model.dimensions]
    heads = {each.head_dim for each in sizes if each.head_dim <= MOST_HEAD_SIZE}
    states = {each.state_size for each in sizes if each.state_size and each.state_size % STATE_STEP == 0}
    return Plan(isa, tuple(choices), tuple(sorted(heads)), tuple(sorted(states)))


def _tiles_for(layout: str, isa: Isa, shape: Matmul, tiles: Iterable[Tile]) -> list[Tile]:
    """The instruction set's own come last, and so prevail."""
    pairs = product(isa.tile_names, tiles)
    return [replace(tile, isa=isa.name) for name, tile in pairs if tile.subject == (layout, name, shape)]


def thread_counts(tiles: Iterable[Tile]) -> list[int]:
    """Those that some tile is reserved for, and then 0 for all others."""
    return sorted({0, *(tile.threads or 0 for tile in tiles)}, reverse=True)


def _own_rows(layout: str, isa: Isa, shape: Matmul, tiles: Sequence[Tile], threads: int) -> list[Tile]:
    """Kernels for groups treat all widths alike, so most matrices need no rows of their own in the table."""
    own = tiles_in_force(layout, isa, shape, tiles, threads)
    if layout not in GROUP_LAYOUTS or shape == ANY_SHAPE:
        return own
    usual = [replace(tile, shape=shape) for tile in _default_tiles(layout, isa, ANY_SHAPE)]
    return [] if shape.k % GROUP or own == usual else own


def tiles_in_force(
    layout: str, isa: Isa, shape: Matmul, tiles: Iterable[Tile], threads: int = 0
) -> list[Tile]:
    """Those of `tiles` that apply, with defaults for the batch sizes that they leave out.

    Smallest first, and each runs until the next begins.
    """
    own = [tile for tile in _tiles_for(layout, isa, shape, tiles) if tile.threads in (None, threads)]
    endless = [tile for tile in own if not tile.to_tokens and not tile.threads]
    first_batched = min(
        (tile.from_tokens for tile in endless if tile.from_tokens > 1), default=MOST_JOB_TOKENS
    )
    defaults = [tile for tile in _default_tiles(layout, isa, shape) if tile.from_tokens < first_batched]
    by_start = {tile.from_tokens: tile for tile in (*defaults, *endless)}

    # On top lies the one for this number of threads, or else the one that begins later, or else ends sooner.
    for tile in sorted(own, key=lambda t: (bool(t.threads), t.from_tokens, -(t.to_tokens or math.inf))):
        if tile.to_tokens:
            covered = range(tile.from_tokens, tile.to_tokens + 1)
            resumed = by_start[max(start for start in by_start if start <= covered.stop)]
            by_start = {start: other for start, other in by_start.items() if start not in covered}
            by_start |= {covered.start: tile, covered.stop: resumed}
        elif tile.threads:
            by_start = {start: other for start, other in by_start.items() if start < tile.from_tokens}
            by_start[tile.from_tokens] = tile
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
    by_code = {"pairs": isa.tiles.pairs, "triples": isa.tiles.triples, "bits": isa.tiles.binary}
    starts = by_code.get(layout.code or "") or isa.tiles.ternary
    repays_tables = layout.binary or shape == ANY_SHAPE or shape.m >= _TOKEN_TABLES_LEAST_ROWS
    by_start = {1: methods.one_token}
    for start, tile in (
        (starts.direct, methods.direct),
        (starts.unpacking, methods.unpacking),
        (starts.token_tables if repays_tables else None, methods.token_tables),
    ):
        if start:
            by_start[start] = tile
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
    few_tokens = 8 if kernel.looks_up_nibbles else 16  # a thread keeps tables for each
    if kernel.token_tables:  # tables are built once a job: many rows repay it
        job_rows, job_tokens = (3072, 64) if LAYOUT_BY_NAME[kernel.layout].binary else (2048, 128)
    elif tile.tokens > 1:  # weights are decoded once a job: many tokens repay it
        job_rows, job_tokens = 2 * ROW_STEP, 256
    elif kernel.in_groups:
        job_rows, job_tokens = 1024, few_tokens
    else:
        steps = _ONE_TOKEN_JOB_WEIGHTS // (tile.shape.k or 4096) // ROW_STEP
        job_rows, job_tokens = min(max(steps, 2), 16) // 2 * 2 * ROW_STEP, few_tokens
    return Choice(
        tile.shape,
        tile.from_tokens,
        kernel,
        tile.job_rows or job_rows,
        tile.job_tokens or job_tokens,
        tile.prefetch or _PREFETCH,
        tile.job_columns or 0,
    )
