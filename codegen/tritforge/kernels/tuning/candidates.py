"""The batch ranges that are tuned apart, and the tiles that compete for each."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

from tritforge.formats.layouts import LAYOUT_BY_NAME
from tritforge.kernels.plan import choice_of, methods_of
from tritforge.shapes.tiles import MOST_TILE_TOKENS, TILE_ROWS, TOKEN_TABLE_TOKENS, Tile, live_table_counts
from tritforge.targets import Isa

_PREFETCH_DISTANCES = (512, 1024, 2048, 4096, 8192)
_MOST_TABLE_LANES = 256  # live tables times their tokens; more than these 41 KB fit no L1 cache


class BatchRange(NamedTuple):
    from_tokens: int
    timed_at: int


RANGES = (BatchRange(1, 1), BatchRange(2, 3), BatchRange(6, 8), BatchRange(16, 24), BatchRange(64, 128))


def tile_for(tiles: list[Tile], batches: BatchRange) -> Tile:
    """Of the tiles in force, the one that runs this range."""
    return replace(
        [t for t in tiles if t.from_tokens <= batches.timed_at][-1], from_tokens=batches.from_tokens
    )


def candidates(incumbent: Tile, isa: Isa, batches: BatchRange, thorough: bool) -> list[Tile]:
    """The incumbent, then its distinct rivals. Those of a quick search need few kernels compiled."""
    layout, shape = incumbent.kernel, incumbent.shape
    one, direct, unpacked, tables = methods_of(layout, isa, shape)
    if batches.timed_at == 1:
        rivals = _single_tokens(one, thorough)
    else:
        rivals = _registers(unpacked, thorough)
        rivals += _registers(direct, thorough) if batches.timed_at <= 24 else []
        rivals += _token_tables(tables, thorough) if batches.timed_at >= 8 else []
        rivals += [one] if batches.timed_at <= (24 if LAYOUT_BY_NAME[layout].binary else 8) else []
    rivals = [replace(tile, from_tokens=batches.from_tokens) for tile in rivals]

    distinct: dict[object, Tile] = {}
    for tile in (incumbent, *rivals):
        choice = choice_of(tile, isa)
        job = (min(choice.job_rows, shape.m), min(choice.job_tokens, batches.timed_at))
        distinct.setdefault((choice.kernel, job, choice.prefetch), tile)
    return list(distinct.values())


def _single_tokens(default: Tile, thorough: bool) -> list[Tile]:
    heights = TILE_ROWS if thorough else (default.rows,)
    # None is the default, which competes too where the incumbent is a listed tile.
    job_sizes = (None, 128, 256, 512, 1024)
    return [
        *(replace(default, rows=rows, job_rows=size) for rows, size in product(heights, job_sizes)),
        *(replace(default, rows=rows, prefetch=far) for rows, far in product(heights, _PREFETCH_DISTANCES)),
    ]


def _registers(default: Tile, thorough: bool) -> list[Tile]:
    if not thorough:
        return [default]
    (low, high), area = TILE_ROWS, default.rows * default.tokens
    shapes = [(low, min(area // low + more, MOST_TILE_TOKENS)) for more in (-2, 0)] + [(high, area // high)]
    return [
        default,
        *(replace(default, rows=rows, tokens=tokens) for rows, tokens in shapes if tokens >= 2),
        *(replace(default, prefetch=far) for far in _PREFETCH_DISTANCES[1:]),
        replace(default, job_rows=512),
    ]


def _token_tables(default: Tile, thorough: bool) -> list[Tile]:
    """On AVX-512, 16 tokens take vectors of 256 bits, and 32 take 512."""
    counts = live_table_counts(default.kernel)
    if not thorough:
        return [default, replace(default, job_rows=1024), replace(default, live_tables=counts[0])]
    return [
        default,
        *(
            replace(default, tokens=tokens, live_tables=live, job_rows=job_rows, job_tokens=job_tokens)
            for tokens, live in product(TOKEN_TABLE_TOKENS, counts)
            if tokens * live <= _MOST_TABLE_LANES
            for job_rows, job_tokens in product((1024, 2048, 4096), (32, 64, 128))
        ),
    ]
