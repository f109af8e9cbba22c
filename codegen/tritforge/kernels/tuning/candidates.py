"""The batch ranges that are tuned apart, and the tiles that compete for each."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from tritforge.architectures.base import Architecture
from tritforge.architectures.dimensions import Dimensions, Matmul
from tritforge.formats.layouts import LAYOUT_BY_NAME
from tritforge.kernels.plan import choice_of, methods_of
from tritforge.shapes.tiles import (
    GROUP,
    GROUP_LAYOUTS,
    MOST_JOB_ROWS,
    MOST_TILE_TOKENS,
    ROW_STEP,
    TILE_ROWS,
    TOKEN_TABLE_TOKENS,
    Tile,
    live_table_counts,
)
from tritforge.targets import Isa

_PREFETCH_DISTANCES = (1024, 2048, 4096, 8192)
_STACKED = ("attn_k.weight", "attn_v.weight")
_MOST_TABLE_LANES = 256  # live tables times their tokens; more than these 41 KB fit no L1 cache


class BatchRange(NamedTuple):
    from_tokens: int
    timed_at: int


RANGES = (BatchRange(1, 1), BatchRange(2, 3), BatchRange(6, 8), BatchRange(16, 24), BatchRange(64, 128))


def leading_matmuls(architecture: Architecture, sizes: Dimensions, matmuls: Sequence[Matmul]) -> list[Matmul]:
    """Keys and values run in one stack with the queries, on their tile, so their own would go unused."""
    if architecture.embeds:  # each projection has its own norm, so none is stacked
        return list(matmuls)
    tensors = [t for layer in range(sizes.num_hidden_layers) for t in architecture.tensors(sizes, layer)]
    stacked = {t.shape for t in tensors if t.gguf_name in _STACKED}
    stacked -= {t.shape[-2:] for t in tensors if t.gguf_name not in _STACKED}
    return [shape for shape in matmuls if shape not in stacked]


def tile_for(tiles: list[Tile], batches: BatchRange) -> Tile:
    """Of the tiles in force, the one that runs this range."""
    return replace(
        [t for t in tiles if t.from_tokens <= batches.timed_at][-1], from_tokens=batches.from_tokens
    )


def span_of(tiles: list[Tile], batches: BatchRange) -> tuple[int, int | None]:
    """The first and last batch size that a winner takes: where its range and the beaten tile's overlap."""
    starts = [each.from_tokens for each in tiles] + [each.from_tokens for each in RANGES]
    return (
        max(start for start in starts if start <= batches.timed_at),
        min((start - 1 for start in starts if start > batches.timed_at), default=None),
    )


def candidates(incumbent: Tile, isa: Isa, batches: BatchRange, threads: int, thorough: bool) -> list[Tile]:
    """The incumbent, then its distinct rivals. Those of a quick search need few kernels compiled."""
    layout, shape, tokens = incumbent.kernel, incumbent.shape, batches.timed_at
    one, direct, unpacked, tables = methods_of(layout, isa, shape)
    if tokens == 1:
        rivals = _single_tokens(one, thorough)
    else:
        rivals = _registers(unpacked, thorough)
        rivals += _registers(direct, thorough) if tokens <= 24 else []
        rivals += _token_tables(tables, thorough) if tokens >= 8 else []
        rivals += [one] if tokens <= (24 if LAYOUT_BY_NAME[layout].binary else 8) else []
    uncut = replace(incumbent, job_rows=None, job_tokens=None, job_columns=None)
    rivals += _cuts(uncut, isa, tokens, threads)
    if thorough and not choice_of(incumbent, isa).kernel.token_tables:
        rivals += [replace(incumbent, prefetch=far) for far in _PREFETCH_DISTANCES]

    distinct = {_behaviour(incumbent, isa, tokens, threads): incumbent}
    for tile in rivals:
        rival = replace(tile, from_tokens=batches.from_tokens, threads=threads)
        distinct.setdefault(_behaviour(tile, isa, tokens, threads), rival)
    return list(distinct.values())


def _steps(count: int, step: int) -> int:
    return -(-count // step)


def _behaviour(tile: Tile, isa: Isa, tokens: int, threads: int) -> object:
    """Tiles that agree in this give the same jobs to the same kernel."""
    choice, (m, k) = choice_of(tile, isa), tile.shape
    batches, parts = _steps(tokens, choice.job_tokens), _steps(k, choice.job_columns or k)
    ranges = max(_steps(m, choice.job_rows), _steps(threads, batches * parts))
    return choice.kernel, ranges, batches, parts, choice.prefetch


def _cuts(tile: Tile, isa: Isa, tokens: int, threads: int) -> list[Tile]:
    """The tile with other jobs: by rows, by tokens, and by columns so that each thread has one."""
    choice, (m, k) = choice_of(tile, isa), tile.shape
    tables, step = choice.kernel.token_tables, choice.overhead.token_step
    heights = (512, 1024, 2048, MOST_JOB_ROWS) if tables else (ROW_STEP, 128, 256, 512, 1024)
    cuts = [tile, *(replace(tile, job_rows=rows) for rows in heights)]
    cuts += [replace(tile, job_tokens=step * count) for count in (1, 2, 4, 8) if step * count <= tokens]

    # Parts cost a barrier, which only tables or a lack of rows can repay.
    if tile.kernel not in GROUP_LAYOUTS and (tables or m < 4 * threads * ROW_STEP):
        for parts in (2, 4, 8):
            rows = _steps(m, _steps(threads, parts) * ROW_STEP) * ROW_STEP
            if parts <= threads and rows <= MOST_JOB_ROWS:
                cuts.append(replace(tile, job_rows=rows, job_columns=_steps(k, parts * GROUP) * GROUP))
    return cuts


def _single_tokens(default: Tile, thorough: bool) -> list[Tile]:
    return [default, *(replace(default, rows=rows) for rows in TILE_ROWS if thorough)]


def _registers(default: Tile, thorough: bool) -> list[Tile]:
    if not thorough:
        return [default]
    (low, high), area = TILE_ROWS, default.rows * default.tokens
    shapes = [(low, min(area // low + more, MOST_TILE_TOKENS)) for more in (-2, 0)] + [(high, area // high)]
    return [default, *(replace(default, rows=rows, tokens=tokens) for rows, tokens in shapes if tokens >= 2)]


def _token_tables(default: Tile, thorough: bool) -> list[Tile]:
    """On AVX-512, 16 tokens take vectors of 256 bits, and 32 take 512."""
    counts = live_table_counts(default.kernel)
    if not thorough:
        return [default, replace(default, live_tables=counts[0])]
    return [
        default,
        *(
            replace(default, tokens=tokens, live_tables=live)
            for tokens, live in product(TOKEN_TABLE_TOKENS, counts)
            if tokens * live <= _MOST_TABLE_LANES
        ),
    ]
