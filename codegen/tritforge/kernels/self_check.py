"""Holding a freshly compiled library to the reference, on the machine that will run it."""

import json
import sys
from pathlib import Path

import numpy as np

from tritforge.architectures.dimensions import Matmul
from tritforge.errors import BuildError
from tritforge.formats.groups import ENCODINGS
from tritforge.host import advice
from tritforge.host.commands import run_logged
from tritforge.host.files import write_if_changed
from tritforge.kernels import reference
from tritforge.kernels.binding import KernelLibrary
from tritforge.kernels.plan import Plan
from tritforge.shapes.tiles import GROUP, GROUP_LAYOUTS, MOST_TILE_TOKENS, ROW_STEP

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


def _check_groups(
    library: KernelLibrary,
    layout: str,
    shape: Matmul,
    from_tokens: int,
    tokens: int,
    random: np.random.Generator,
) -> None:
    m, k = 2 * ROW_STEP + 3, 4 * GROUP  # no code depends on the width
    x = random.standard_normal((tokens + 3, k), np.float32)
    x[-1], x[-2], x[-3] = 1, -1, 0
    for encoding in (encoding for encoding in ENCODINGS.values() if encoding.layout == layout):
        kernel = library.choose_for_file(encoding.name, shape, from_tokens)
        file, codes, scales = reference.random_groups(encoding, m, k, random)
        expected = reference.group_product(codes, scales, x)
        for n in (*range(1, min(tokens, MOST_TILE_TOKENS)), len(x)):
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


def _check_rotation(library: KernelLibrary, random: np.random.Generator) -> None:
    x, signs = random.standard_normal(2048, np.float32), random.choice(np.array([-1, 1], np.float32), 2048)
    for block in (4, 128, 512, 1024):
        if not np.array_equal(library.rotate(block, x, signs), reference.rotate(block, x, signs)):
            raise ArithmeticError(f"error: blocks of {block} values are rotated wrongly")


def _check_all(library: KernelLibrary, cases: Path) -> None:
    random = np.random.default_rng(0)
    _check_activations(library, random)
    _check_rotation(library, random)
    checked = set()
    for layout, m, k, from_tokens, tokens in json.loads(cases.read_bytes()):
        in_groups = layout in GROUP_LAYOUTS
        case = (layout, library.choose(layout, Matmul(m, k), from_tokens).name, in_groups or k)
        if case not in checked:
            checked.add(case)
            (_check_groups if in_groups else _check_choice)(
                library, layout, Matmul(m, k), from_tokens, tokens, random
            )


if __name__ == "__main__":
    try:
        _check_all(KernelLibrary(Path(sys.argv[1])), Path(sys.argv[2]))
    except (ArithmeticError, OSError) as error:
        sys.exit(str(error))
    except BuildError as error:  # its remedy is the build that this check is part of
        sys.exit(f"error: {error.detail or error.cause}")
