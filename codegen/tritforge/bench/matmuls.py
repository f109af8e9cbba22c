"""Each of a model's matrix products alone, without llama.cpp."""

from collections.abc import Sequence
from dataclasses import dataclass

from tritforge.bench.figures import Figure
from tritforge.bench.llama_bench import Workload
from tritforge.bench.subjects import Subject
from tritforge.bench.traffic import read_bandwidth
from tritforge.host.outputs import Log
from tritforge.host.paths import KERNEL_LIBRARY, Home
from tritforge.host.progress import Reporter
from tritforge.kernels.binding import KernelLibrary
from tritforge.kernels.timing import time_kernels


@dataclass(frozen=True)
class Product:
    shape: str
    tokens: int
    layout: str
    kernel: str
    seconds: Figure
    gmacs_per_second: Figure
    bandwidth_share: Figure | None  # of one token only; against a plain read made just before


@dataclass(frozen=True)
class Products:
    name: str
    read_bytes_per_second: Figure | None  # one reading for each shape
    products: list[Product]


def time_products(
    home: Home, subject: Subject, layouts: Sequence[str], work: Workload, reporter: Reporter
) -> Products:
    """Generation is a batch of one token, and each prompt is one batch."""
    path = home.bin / KERNEL_LIBRARY
    library = KernelLibrary(path)
    batches = sorted({1 if trial.kind == "tg" else trial.tokens for trial in work.trials()})
    jobs = [(shape, tokens) for tokens in batches for shape in subject.matmuls]
    products, bandwidths = [], []
    with reporter.step(f"Timing the matrices of {subject.name}") as advance:
        for done, (shape, tokens) in enumerate(jobs, 1):
            if tokens == 1:
                bandwidths.append(read_bandwidth(home, work.threads, home.log(Log.BENCH)))
            contestants = [(layout, shape) for layout in layouts]
            times = time_kernels(path, shape, tokens, contestants, work.threads, work.rounds)
            for layout, seconds in zip(layouts, times, strict=True):
                rate = Figure.of(1 / each for each in seconds)
                products.append(
                    Product(
                        str(shape),
                        tokens,
                        layout,
                        library.choose(layout, shape, tokens).name,
                        Figure.of(seconds),
                        rate.times(shape.m * shape.k * tokens / 1e9),
                        rate.times(library.packed_size(layout, shape) / bandwidths[-1])
                        if tokens == 1
                        else None,
                    )
                )
            advance(done, len(jobs))
    return Products(subject.name, Figure.of(bandwidths) if bandwidths else None, products)
