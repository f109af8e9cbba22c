"""The batch ranges that are tuned apart, and the tiles that compete for each."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

from tritforge.kernels.plan import choice_of, register_tiles
from tritforge.shapes.tiles import MOST_TILE_TOKENS, MULTIPLIED, TILE_ROWS, TOKEN_TABLES, Tile
from tritforge.targets import Isa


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
    one, many = (replace(t, from_tokens=batches.from_tokens) for t in register_tiles(layout, isa, shape))
    heights = TILE_ROWS[layout] if thorough else (one.rows,)
    if batches.timed_at == 1:
        job_sizes = (None, 64, 128, 256, 512, 1024)  # the default too, where the incumbent is a listed tile
        rivals = [replace(one, rows=r, job_rows=j) for r, j in product(heights, job_sizes)]
    else:
        rivals = [many, *_other_registers(many, thorough), *_token_tables(many, batches, thorough)]
        rivals += [one] if batches.timed_at <= (24 if layout == "q1_0" else 8) else []

    distinct: dict[object, Tile] = {}
    for tile in (incumbent, *rivals):
        choice = choice_of(tile, isa)
        job = (min(choice.job_rows, shape.m), min(choice.job_tokens, batches.timed_at))
        distinct.setdefault((choice.kernel, job), tile)
    return list(distinct.values())


def _other_registers(default: Tile, thorough: bool) -> list[Tile]:
    multiplies = default.kernel in MULTIPLIED
    shapes = [(default.rows, default.tokens)]
    if thorough:
        low, high = TILE_ROWS[default.kernel]
        area = default.rows * default.tokens
        shapes += [(low, min(area // low + more, MOST_TILE_TOKENS)) for more in (-1, 1)] + [
            (high, area // high + more) for more in (0, 1)
        ]
    job_sizes = (64, 256) if multiplies else (512, 1024, 2048)
    return [
        replace(default, rows=rows, tokens=tokens, job_rows=job_rows)
        for (rows, tokens), job_rows in product(shapes, job_sizes)
        if 2 <= tokens <= MOST_TILE_TOKENS
    ]


def _token_tables(default: Tile, batches: BatchRange, thorough: bool) -> list[Tile]:
    if default.kernel not in MULTIPLIED or batches.timed_at < 16:
        return []
    widths = (16, 32) if thorough and batches.from_tokens >= 32 else (16,)
    return [
        replace(
            default, method=TOKEN_TABLES, rows=16, tokens=tokens, job_rows=job_rows, job_tokens=job_tokens
        )
        for tokens, job_rows, job_tokens in product(
            widths, (512, 1024, 2048), (32, 64, 128) if thorough else (64,)
        )
    ]
