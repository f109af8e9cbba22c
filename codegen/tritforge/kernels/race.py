"""Measuring the `Speeds` of this machine: `python -m tritforge.kernels.race THREADS [LIBRARY]`."""

import json
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from statistics import median

import numpy as np

from tritforge.architectures.dimensions import Matmul
from tritforge.formats.layouts import LAYOUT_BY_NAME, RIVALS
from tritforge.kernels.binding import KernelLibrary
from tritforge.kernels.plan import ANY_SHAPE
from tritforge.kernels.speeds import TIME_SHARES, Speeds
from tritforge.kernels.timing import Race, Weights, pool_bytes

_WIDTH = 4096
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 15
_SECONDS = 0.2  # for each batch size


def measure(library: KernelLibrary | None, threads: int) -> Speeds:
    rates: dict[str, float] = {}
    ratios: dict[str, dict[int, float]] = {}
    if library is None:
        return Speeds(_read_rate(threads), rates, ratios)
    for rivals in RIVALS:
        pools: dict[str, Weights] = {}
        ratios[rivals.compact] = {}
        for tokens in TIME_SHARES:
            rounds = _race(library, rivals, tokens, threads, pools)
            ratios[rivals.compact][tokens] = median(wide / compact for wide, compact in rounds)
            if tokens == 1:
                rates |= zip(rivals, map(median, zip(*rounds, strict=True)), strict=True)
    for layout in LAYOUT_BY_NAME.values():
        if layout.binary:
            rates[layout.name] = median(rate for (rate,) in _race(library, [layout.name], 1, threads, {}))
    # The code for a float head reads about as fast as the layout that waits most for memory.
    square = Matmul(_WIDTH, _WIDTH)
    streamed = max(rate * library.packed_size(name, square) / _WIDTH**2 for name, rate in rates.items())
    return Speeds(streamed, rates, ratios)


def _race(
    library: KernelLibrary, layouts: Sequence[str], tokens: int, threads: int, pools: dict[str, Weights]
) -> list[list[float]]:
    """Weights in a second, by round and layout. All run on default tiles, so none has been favoured."""
    shape = Matmul(_WIDTH if tokens <= 16 else min(_WIDTH, 1024 * threads), _WIDTH)
    race = Race(library, shape, tokens, [(layout, ANY_SHAPE) for layout in layouts], threads, pools)
    rounds: list[list[float]] = []
    deadline = time.monotonic() + _SECONDS
    while len(rounds) < _FEWEST_ROUNDS or (len(rounds) < _MOST_ROUNDS and time.monotonic() < deadline):
        seconds = race.round(range(len(layouts)), backwards=bool(len(rounds) % 2))
        rounds.append([shape.m * shape.k / each for each in seconds])
    return rounds


def _read_rate(threads: int) -> float:
    memory = np.ones(pool_bytes() // 8, np.int64)
    shares, rates = np.array_split(memory, threads), []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(_MOST_ROUNDS):
            began = time.perf_counter()
            list(pool.map(np.max, shares))
            rates.append(memory.nbytes / (time.perf_counter() - began))
    return median(rates)


if __name__ == "__main__":
    kernels = KernelLibrary(Path(sys.argv[2])) if sys.argv[2:] else None
    json.dump(asdict(measure(kernels, int(sys.argv[1]))), sys.stdout)
