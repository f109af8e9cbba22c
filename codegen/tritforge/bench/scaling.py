"""How a product would scale on more cores than this machine has: each piece is timed alone, and dealt out.

Rounding the tokens and adding up parts count as their slowest thread's share. Every job builds its own
tables, and reads weights that no cache holds. Barriers and the limits of memory are left out.
"""

import heapq
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tritforge.architectures.dimensions import Matmul
from tritforge.bench.figures import Figure, alternating
from tritforge.bench.llama_bench import Workload
from tritforge.bench.matmuls import matrices_to_time
from tritforge.bench.subjects import Subject
from tritforge.host.paths import KERNEL_LIBRARY, Home
from tritforge.host.progress import Reporter
from tritforge.kernels.binding import KernelLibrary, Product
from tritforge.kernels.timing import Weights

_PASSES = 3  # in a round; each piece keeps its least time, or one interruption would decide the slowest job
_OTHER_JOB_ROWS = (512, 1024, 2048)  # one thread may try these too


@dataclass(frozen=True)
class Share:
    threads: int
    jobs: int
    of_perfect: Figure  # the best time on one thread, over the threads times the simulated time


@dataclass(frozen=True)
class Scaling:
    shape: str
    tokens: int
    layout: str
    one_thread_seconds: Figure
    shares: list[Share]


@dataclass(frozen=True)
class Simulation:
    name: str
    products: list[Scaling]


class Pieces(NamedTuple):
    """Seconds for each thread's share of the rounding, for each job, and for each share of the merging."""

    rounding: Sequence[float]
    jobs: Sequence[float]
    merging: Sequence[float]

    def dealt_out(self) -> float:
        """Each job goes to the thread that is free first, as in the engine."""
        free = [0.0] * len(self.rounding)
        for seconds in self.jobs:
            heapq.heapreplace(free, free[0] + seconds)
        return max(self.rounding) + max(free) + max(self.merging, default=0)


def simulate_model(
    home: Home,
    subject: Subject,
    layouts: Sequence[str],
    work: Workload,
    counts: Sequence[int],
    reporter: Reporter,
) -> Simulation:
    library, matrices = KernelLibrary(home.bin / KERNEL_LIBRARY), matrices_to_time(subject, layouts, work)
    products: list[Scaling] = []
    with reporter.step(f"Simulating the matrices of {subject.name}") as advance:
        for layout in layouts:
            weights = Weights(library, layout, 2 * max(library.packed_size(layout, m) for m, _ in matrices))
            for shape, tokens in matrices:
                products.append(simulate(library, weights, layout, shape, tokens, counts, work.rounds))
                advance(len(products), len(layouts) * len(matrices))
    return Simulation(subject.name, sorted(products, key=lambda product: product.tokens))


def simulate(
    library: KernelLibrary,
    weights: Weights,
    layout: str,
    shape: Matmul,
    tokens: int,
    counts: Sequence[int],
    rounds: int,
) -> Scaling:
    x = np.random.default_rng(0).standard_normal((tokens, shape.k), np.float32)
    y = np.zeros((tokens, shape.m), np.float32)
    alone = library.choose(layout, shape, tokens, 1)
    baselines = [alone, *(alone.with_jobs(job_rows=rows) for rows in _OTHER_JOB_ROWS if rows <= shape.m)]
    kernels = [*baselines, *(library.choose(layout, shape, tokens, count) for count in counts)]
    threads = [1] * len(baselines) + list(counts)
    products = [Product(kernel, x, [y], count) for kernel, count in zip(kernels, threads, strict=True)]
    addresses = weights.rotation(alone.packed_size(shape))

    seconds: list[list[float]] = [[] for _ in products]
    for _ in range(rounds):
        passes: list[list[Pieces]] = [[] for _ in products]
        for index in alternating(range(len(products)), _PASSES):
            passes[index].append(_time_pieces(products[index], threads[index], addresses))
        for own, timed in zip(seconds, passes, strict=True):
            own.append(
                Pieces(*(np.min(phase, axis=0).tolist() for phase in zip(*timed, strict=True))).dealt_out()
            )

    figures = [Figure.of(own) for own in seconds]
    best = min(figures[: len(baselines)], key=lambda figure: figure.median)
    shares = [
        Share(threads[i], products[i].prepare_share(0), best.over(figures[i].times(threads[i])))
        for i in range(len(baselines), len(products))
    ]
    return Scaling(str(shape), tokens, layout, best, shares)


def _time_pieces(product: Product, threads: int, addresses: Iterator[int]) -> Pieces:
    """All jobs use one thread's scratch memory, which a core has in its caches from the product before."""
    product.set_weights(next(addresses))
    count, *_ = [product.prepare_share(thread) for thread in range(threads)]
    product.run_job(0, 0)

    rounding = [_seconds(product.prepare_share, thread) for thread in range(threads)]
    jobs = []
    for job in range(count):
        if job < threads:  # a thread's first job finds no tables that an earlier one has left
            product.prepare_share(0)
        product.set_weights(next(addresses))
        jobs.append(_seconds(product.run_job, job, 0))
    merging = [_seconds(product.merge_share, thread) for thread in range(threads)] if product.merges else []
    return Pieces(rounding, jobs, merging)


def _seconds(function: Callable[..., object], *arguments: int) -> float:
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began
