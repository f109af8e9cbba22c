"""Holding a freshly compiled library to the reference, on the machine that will run it."""

import json
import sys
from pathlib import Path

import numpy as np

from tritforge.architectures.dimensions import Matmul
from tritforge.errors import BuildError
from tritforge.host import advice
from tritforge.host.commands import run_logged
from tritforge.host.files import write_if_changed
from tritforge.kernels import reference
from tritforge.kernels.binding import KernelLibrary
from tritforge.kernels.plan import Plan
from tritforge.shapes.tiles import MOST_TILE_TOKENS, ROW_STEP

_ODD_WIDTH = 1372  # for the tiles that take any matrix: ends inside a block, a group and a run


def check_library(library: Path, plan: Plan, log: Path) -> None:
    """Raise BuildError unless every row of the dispatch table gives the reference's sums."""
    cases = library.with_name("self-check.json")
    rows = [(c.kernel.layout, *c.shape, c.from_tokens, c.kernel.tokens) for c in plan.choices]
    write_if_changed(cases, json.dumps(rows))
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
    tokens: int,
    random: np.random.Generator,
) -> None:
    kernel = library.choose(layout, shape, from_tokens)
    k = shape.k or _ODD_WIDTH
    weights = random.integers(-1, 2, (ROW_STEP + 3, k), np.int8)
    weights[0], weights[1] = 1, -1
    q = random.integers(-128, 128, (tokens + 3, k), np.int8)
    q[-1], q[-2], q[-3] = 127, -128, 0
    expected = reference.sums(weights, q)
    # Each count of tokens below the tile's has code of its own.
    for n in (*range(1, min(tokens, MOST_TILE_TOKENS)), len(q)):
        if not np.array_equal(kernel.sums(weights, q[:n]), expected[:n]):
            raise ArithmeticError(f"error: {kernel.name} gives wrong sums for {k} columns and {n} tokens")

    x = random.standard_normal((tokens + 1, k), np.float32)
    if not np.array_equal(kernel.product(weights, 0.3, x, threads=2), reference.product(weights, 0.3, x)):
        raise ArithmeticError(f"error: {kernel.name} gives a wrong product for {k} columns")
    if not np.array_equal(
        kernel.product(weights, 0.3, x[:1], packed=False), reference.product(weights, 0.3, x[:1])
    ):
        raise ArithmeticError(f"error: weights of {k} columns that are not repacked give a wrong product")


def _check_all(library: KernelLibrary, cases: Path) -> None:
    random = np.random.default_rng(0)
    _check_activations(library, random)
    checked = set()
    for layout, m, k, from_tokens, tokens in json.loads(cases.read_bytes()):
        case = (library.choose(layout, Matmul(m, k), from_tokens).name, k)
        if case not in checked:
            checked.add(case)
            _check_choice(library, layout, Matmul(m, k), from_tokens, tokens, random)


if __name__ == "__main__":
    try:
        _check_all(KernelLibrary(Path(sys.argv[1])), Path(sys.argv[2]))
    except (ArithmeticError, OSError) as error:
        sys.exit(str(error))
    except BuildError as error:  # its remedy is the build that this check is part of
        sys.exit(f"error: {error.detail or error.cause}")
