"""Timing products as a model runs them: on several threads, with weights that come from memory."""

import math
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from threading import Barrier

import numpy as np

from tritforge.architectures.dimensions import Matmul
from tritforge.host.cpu import available_memory, cache_bytes
from tritforge.kernels.binding import KernelLibrary, Product, aligned
from tritforge.kernels.plan import ANY_SHAPE

_LEAST_POOL = 256 << 20
_SAMPLE_SECONDS = 0.004  # long enough that waking the threads does not count


def pool_bytes() -> int:
    # A container may see a large server's caches and have little memory of its own.
    return min(max(_LEAST_POOL, 4 * cache_bytes()), available_memory() // 2)


class Weights:
    """Random packed weights, several times what the caches hold. Any part of them is a valid matrix."""

    def __init__(self, library: KernelLibrary, layout: str, least_bytes: int) -> None:
        kernel = library.choose(layout, ANY_SHAPE, 1)
        block = kernel.pack(np.random.default_rng(0).integers(-1, 2, (64, 6144), np.int8))
        self._pool = aligned(math.ceil(max(pool_bytes(), least_bytes) / block.size) * block.size)
        self._pool.reshape(-1, block.size)[:] = block

    def rotation(self, matrix_bytes: int) -> "cycle[int]":
        """The addresses of one matrix after another, for ever."""
        return cycle(
            range(
                self._pool.ctypes.data,
                self._pool.ctypes.data + self._pool.size - matrix_bytes + 1,
                matrix_bytes,
            )
        )


class Race:
    """Some rows of a library's dispatch table, set to multiply one shape by one batch size."""

    def __init__(
        self,
        library: KernelLibrary,
        shape: Matmul,
        tokens: int,
        contestants: Sequence[tuple[str, Matmul]],
        threads: int,
        weights: dict[str, Weights],
    ) -> None:
        """A contestant is a layout and the shape that it is listed under. `weights` gains what it lacks."""
        self._threads = threads
        self._weights = weights  # kept alive: the rotations are bare addresses into them
        x = np.random.default_rng(0).standard_normal((tokens, shape.k), np.float32)
        y = np.zeros((tokens, shape.m), np.float32)
        kernels = [library.choose(layout, key, tokens, threads) for layout, key in contestants]
        self._layouts = [layout for layout, _ in contestants]
        self._rotations = {}
        for layout, kernel in zip(self._layouts, kernels, strict=True):
            size = kernel.packed_size(shape)
            if layout not in weights:
                weights[layout] = Weights(library, layout, 4 * size)
            self._rotations[layout] = weights[layout].rotation(size)
        self._products = [Product(kernel, x, [y], threads) for kernel in kernels]
        self._repeats = 1
        with ThreadPoolExecutor(threads) as pool:
            self._repeats = math.ceil(_SAMPLE_SECONDS / min(self._time(0, pool) for _ in range(3)))

    def round(self, indices: Sequence[int], backwards: bool) -> list[float]:
        """Seconds for one product, for each of these contestants."""
        with ThreadPoolExecutor(self._threads) as pool:
            seconds = {index: self._time(index, pool) for index in (indices[::-1] if backwards else indices)}
        return [seconds[index] for index in indices]

    def _time(self, index: int, pool: ThreadPoolExecutor) -> float:
        product = self._products[index]
        addresses = list(islice(self._rotations[self._layouts[index]], self._repeats))
        counters, start = np.zeros(4 * self._repeats, np.int32), Barrier(self._threads)

        def share(thread: int) -> float:
            start.wait(timeout=10)  # after Ctrl-C, another thread may never come, and C would wait for ever
            began = time.perf_counter()
            product.repeat_share(thread, addresses, counters)
            return time.perf_counter() - began

        # All end together, so the one that started last has not counted a wait for the others.
        return min(pool.map(share, range(self._threads))) / self._repeats


def time_kernels(
    library_path: Path,
    shape: Matmul,
    tokens: int,
    contestants: Sequence[tuple[str, Matmul]],
    threads: int,
    rounds: int,
) -> list[list[float]]:
    """Seconds for one product, by contestant and round. Contestants take turns, in alternating order."""
    race = Race(KernelLibrary(library_path), shape, tokens, contestants, threads, {})
    by_round = [race.round(range(len(contestants)), backwards=bool(number % 2)) for number in range(rounds)]
    return [list(seconds) for seconds in zip(*by_round, strict=True)]
