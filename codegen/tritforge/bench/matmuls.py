"""Each of a model's matrix products alone, without llama.cpp."""

from collections.abc import Sequence
from dataclasses import dataclass

from tritforge.architectures.base import Kind
from tritforge.architectures.dimensions import Matmul
from tritforge.architectures.maple import ExpertDimensions
from tritforge.bench.errors import BenchError
from tritforge.bench.figures import Figure
from tritforge.bench.llama_bench import Workload
from tritforge.bench.subjects import STOCK_TYPE, Subject
from tritforge.bench.synth_gguf import Blueprint
from tritforge.bench.traffic import read_bandwidth
from tritforge.formats.weight_formats import FORMATS
from tritforge.host.outputs import Log
from tritforge.host.paths import KERNEL_LIBRARY, Home
from tritforge.host.progress import Reporter
from tritforge.kernels.binding import KernelLibrary
from tritforge.kernels.timing import time_kernels
from tritforge.shapes.tiles import GROUP, GROUP_LAYOUTS, LAYOUTS

BASELINE = "i2_s"


@dataclass(frozen=True)
class Product:
    shape: str
    tokens: int
    layout: str
    kernel: str
    seconds: Figure
    gmacs_per_second: Figure
    bandwidth_share: Figure | None  # of one token only; against a plain read made just before
    to_baseline: Figure | None


@dataclass(frozen=True)
class Products:
    name: str
    read_bytes_per_second: Figure | None  # one reading for each shape
    products: list[Product]


def layouts_of(subject: Subject, asked: Sequence[str] | None) -> list[str]:
    """Any type can be timed on any model's matrices. Beside I2_S, TQ2_0 stands for llama.cpp's kernel."""
    quants = asked or ([*subject.encodings, BASELINE] if subject.encodings else LAYOUTS)
    ours = [quant for quant in quants if subject.encodings or quant != STOCK_TYPE]
    wanted = {FORMATS[quant].layout if quant in FORMATS else quant for quant in ours}
    if wanted & set(GROUP_LAYOUTS) and not subject.encodings:
        for shape, _ in jobs_of(subject.model, [1]):
            if shape.k % GROUP:
                raise BenchError(
                    f"{subject.name} has the matrix {shape}, and groups need rows of a multiple of {GROUP}",
                    remedy=f"choose from {', '.join(LAYOUTS)}",
                )
    return [layout for layout in (*GROUP_LAYOUTS, *LAYOUTS) if layout in wanted]


def jobs_of(model: Blueprint, batches: Sequence[int]) -> list[tuple[Matmul, int]]:
    """Each matrix with the tokens that it meets: an expert only its share, and a low-bit head the last."""
    sizes, jobs = model.dimensions, []
    share = sizes.num_experts_per_tok / sizes.num_experts if isinstance(sizes, ExpertDimensions) else 1
    tensors = [
        t for layer in range(sizes.num_hidden_layers) for t in model.architecture.tensors(sizes, layer)
    ]
    for tokens in batches:
        meets = {Kind.MATRIX: tokens, Kind.EXPERTS: max(1, round(tokens * share))}
        jobs += [(Matmul(*t.shape[-2:]), meets[t.kind]) for t in tensors if t.kind in meets]
        if tokens == 1 and model.published.low_bit_head:
            jobs.append((Matmul(sizes.vocab_size, sizes.hidden_size), 1))
    return sorted(dict.fromkeys(jobs), key=lambda job: job[1])


def matrices_to_time(subject: Subject, layouts: Sequence[str], work: Workload) -> list[tuple[Matmul, int]]:
    """Generation is a batch of one token, and each prompt is one batch."""
    batches = sorted({1 if trial.kind == "tg" else trial.tokens for trial in work.trials()})
    jobs = jobs_of(subject.model, batches)
    if set(layouts) & set(GROUP_LAYOUTS):  # a file of groups leaves other rows to llama.cpp
        jobs = [job for job in jobs if job[0].k % GROUP == 0]
    return jobs


def time_products(
    home: Home, subject: Subject, layouts: Sequence[str], work: Workload, reporter: Reporter
) -> Products:
    path = home.bin / KERNEL_LIBRARY
    library, jobs = KernelLibrary(path), matrices_to_time(subject, layouts, work)
    products, bandwidths = [], []
    with reporter.step(f"Timing the matrices of {subject.name}") as advance:
        for done, (shape, tokens) in enumerate(jobs, 1):
            if tokens == 1:
                bandwidths.append(read_bandwidth(home, work.threads, home.log(Log.BENCH)))
            contestants = [(layout, shape) for layout in layouts]
            times = time_kernels(path, shape, tokens, contestants, work.threads, work.rounds)
            rates = {
                layout: Figure.of(1 / each for each in seconds)
                for layout, seconds in zip(layouts, times, strict=True)
            }
            for (layout, rate), seconds in zip(rates.items(), times, strict=True):
                products.append(
                    Product(
                        str(shape),
                        tokens,
                        layout,
                        library.choose(layout, shape, tokens, work.threads).name,
                        Figure.of(seconds),
                        rate.times(shape.m * shape.k * tokens / 1e9),
                        rate.times(library.packed_size(layout, shape) / bandwidths[-1])
                        if tokens == 1
                        else None,
                        rate.over(rates[BASELINE]) if BASELINE in rates else None,
                    )
                )
            advance(done, len(jobs))
    return Products(subject.name, Figure.of(bandwidths) if bandwidths else None, products)
