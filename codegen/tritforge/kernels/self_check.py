"""Holding a freshly compiled library to the reference, on the machine that will run it."""

import json
import sys
from pathlib import Path

import numpy as np

from tritforge.architectures.dimensions import Matmul
from tritforge.errors import BuildError
from tritforge.formats.groups import ENCODINGS, KERNEL_ENCODINGS
from tritforge.host import advice
from tritforge.host.commands import run_logged
from tritforge.host.files import write_if_changed
from tritforge.kernels import layer_reference, reference
from tritforge.kernels.attention_reference import Arithmetic
from tritforge.kernels.binding import KernelLibrary, Product
from tritforge.kernels.layer_binding import Layer
from tritforge.kernels.layer_check import check_layer
from tritforge.kernels.plan import Plan
from tritforge.shapes.tiles import GROUP, GROUP_LAYOUTS, MOST_TILE_TOKENS, ROW_STEP
from tritforge.targets import ISAS

_ODD_WIDTH = 1372  # for the tiles that take any matrix: ends inside a block, a group and a run


def check_library(library: Path, plan: Plan, log: Path) -> None:
    """Raise BuildError unless every product, and the rest of a layer, gives the reference's results."""
    cases = library.with_name("self-check.json")
    rows = [(c.kernel.layout, *c.shape, c.from_tokens, c.threads, c.kernel.tokens) for c in plan.choices]
    write_if_changed(cases, json.dumps([rows, plan.head_sizes, plan.state_sizes]))
    # In a process of its own: a miscompiled kernel may crash rather than miscount.
    run_logged(
        [sys.executable, "-m", __name__, library, cases],
        log,
        "the compiled kernels failed their self-check",
        remedy=f"try another compiler with CC, or {advice.option('--isa', 'portable')}",
        cwd=Path(__file__).parents[2],
    )


def _check_activations(library: KernelLibrary, random: np.random.Generator) -> None:
    x = random.standard_normal((64, _ODD_WIDTH), np.float32)
    x[0] = 0
    x[1] = np.arange(_ODD_WIDTH) % 509 / 2 - 127  # the scale is 1, so every other value is a tie
    (q, scales), (expected_q, expected_scales) = library.quantize(x), reference.quantize(x)
    if not (np.array_equal(q, expected_q) and np.array_equal(scales, expected_scales)):
        raise ArithmeticError("error: activations are quantised wrongly")


def _check_choice(
    library: KernelLibrary,
    layout: str,
    shape: Matmul,
    from_tokens: int,
    threads: int,
    tokens: int,
    random: np.random.Generator,
) -> None:
    kernel = library.choose(layout, shape, from_tokens, threads)
    k = shape.k or _ODD_WIDTH
    weights = random.integers(-1, 2, (ROW_STEP + 3, k), np.int8)
    weights[0], weights[1] = 1, -1
    x = random.standard_normal((tokens + 3, k), np.float32)
    x[-1], x[-2], x[-3] = 1, -1, 0
    expected = reference.product(weights, 0.3, x)
    # Each count of tokens up to the tile's has code of its own.
    for n in (*range(1, min(tokens, MOST_TILE_TOKENS) + 1), len(x)):
        if not np.array_equal(kernel.product(weights, 0.3, x[:n], threads=2), expected[:n]):
            raise ArithmeticError(f"error: {kernel.name} gives wrong sums for {k} columns and {n} tokens")
    if not np.array_equal(kernel.with_jobs(job_columns=4 * GROUP).product(weights, 0.3, x, 3), expected):
        raise ArithmeticError(f"error: {kernel.name} gives wrong sums for parts of {k} columns")
    if not np.array_equal(kernel.product(weights, 0.3, x[:1], packed=False), expected[:1]):
        raise ArithmeticError(f"error: weights of {k} columns that are not repacked give a wrong product")


def _check_groups(
    library: KernelLibrary,
    layout: str,
    shape: Matmul,
    from_tokens: int,
    threads: int,
    tokens: int,
    random: np.random.Generator,
) -> None:
    m, k = 2 * ROW_STEP + 3, 4 * GROUP  # no code depends on the width
    x = random.standard_normal((tokens + 3, k), np.float32)
    x[-1], x[-2], x[-3] = 1, -1, 0
    for encoding in (encoding for encoding in KERNEL_ENCODINGS.values() if encoding.layout == layout):
        kernel = library.choose_for_file(encoding.name, shape, from_tokens, threads=threads)
        file, codes, scales = reference.random_groups(encoding, m, k, random)
        expected = reference.group_product(codes, scales, x)
        for n in (*range(1, min(tokens, MOST_TILE_TOKENS) + 1), len(x)):
            if not np.array_equal(kernel.product_of_file(file, x[:n], 2, packed=n != 2), expected[:n]):
                raise ArithmeticError(
                    f"error: {kernel.name} multiplies {encoding.name} by {n} tokens wrongly"
                )
        if not np.array_equal(kernel.read_rows(file[:20]), encoding.decode(file[:20], k)):
            raise ArithmeticError(f"error: rows of {encoding.name} are looked up wrongly")

        ids = (random.random((len(x), 2)) < 0.2).astype(np.int32)
        by_expert = np.stack([expected, expected[:, ::-1]], axis=1)
        mixed = kernel.product_of_file(np.stack([file, file[::-1]]), x[:, None], 2, ids=ids)
        if not np.array_equal(mixed, np.take_along_axis(by_expert, ids[..., None], axis=1)):
            raise ArithmeticError(f"error: experts of {encoding.name} give a wrong product")


def _check_twos(library: KernelLibrary, random: np.random.Generator) -> None:
    x = random.standard_normal((40, 2 * GROUP), np.float32)
    x[0] = 1
    file, codes, scales = reference.random_groups(
        ENCODINGS["pq2_0"], ROW_STEP + 3, 2 * GROUP, random, highest=2
    )
    expected = reference.group_product(codes, scales, x)
    for n in (1, 5, len(x)):
        kernel = library.choose_for_file("pq2_0", Matmul(0, 0), n, twos=True)
        if not (kernel.has_twos(file) and np.array_equal(kernel.product_of_file(file, x[:n]), expected[:n])):
            raise ArithmeticError(f"error: {kernel.name} multiplies weights of 2 wrongly")


def _check_fusion(library: KernelLibrary, random: np.random.Generator) -> None:
    weights = random.integers(-1, 2, (2, ROW_STEP + 3, _ODD_WIDTH), np.int8)
    x, norm = random.standard_normal((3, _ODD_WIDTH), np.float32), random.random(_ODD_WIDTH, np.float32)
    first, second = (reference.product(w, 0.1, layer_reference.normalize(x, norm, 1e-5)) for w in weights)
    kernel, y = library.choose("i2_s", Matmul(0, 0), len(x)), np.empty_like(first)
    packed = [kernel.pack(matrix) for matrix in weights]
    Product(kernel, x, [y, y], 2, 0.1, norm=(norm, 1e-5), gate="silu").run(*packed)
    Product(kernel, x, [y], 2, 0.1, norm=(norm, 1e-5), residual=y).run(packed[0])
    if not np.array_equal(y, first + layer_reference.gate("silu", first, second)):
        raise ArithmeticError("error: a product is wrong with its norm, gate and residual")


def _check_all(library: KernelLibrary, cases: Path) -> None:
    random = np.random.default_rng(0)
    _check_activations(library, random)
    rows, head_sizes, state_sizes = json.loads(cases.read_bytes())
    check_layer(
        Layer(library), Arithmetic.of(ISAS[library.functions.isa.decode()]), head_sizes, state_sizes, random
    )
    checked = set()
    for layout, m, k, from_tokens, threads, tokens in rows:
        in_groups = layout in GROUP_LAYOUTS
        case = (layout, library.choose(layout, Matmul(m, k), from_tokens, threads).name, in_groups or k)
        if case not in checked:
            checked.add(case)
            (_check_groups if in_groups else _check_choice)(
                library, layout, Matmul(m, k), from_tokens, threads, tokens, random
            )
    _check_twos(library, random)
    _check_fusion(library, random)


if __name__ == "__main__":
    try:
        _check_all(KernelLibrary(Path(sys.argv[1])), Path(sys.argv[2]))
    except (ArithmeticError, OSError) as error:
        sys.exit(str(error))
    except BuildError as error:  # its remedy is the build that this check is part of
        sys.exit(f"error: {error.detail or error.cause}")
