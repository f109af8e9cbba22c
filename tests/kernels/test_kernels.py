"""Kernels give NumPy's sums: under GCC and Clang, sanitized, and emulated where this CPU lacks it."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolchains import EMULATED_CPU, HOST, Driver, Toolchain
from tritforge.formats import i2s
from tritforge.kernels import reference
from tritforge.kernels.plan import make_plan
from tritforge.shapes.tiles import MOST_TILE_TOKENS, TILE_ROWS, TOKEN_TABLE_TOKENS
from tritforge.targets import ISAS

TOOLCHAINS = [
    Toolchain(compiler, machine, isa, sanitized)
    for (machine, isa), cpu in EMULATED_CPU.items()
    for compiler in ("gcc", "clang")
    for sanitized in (False, True)
    if not sanitized or (cpu is not None and (machine == HOST or isa != "portable"))
]


@pytest.fixture(scope="module", params=TOOLCHAINS, ids=str)
def driver(request, tmp_path_factory):
    """The default tiles, and the taller and wider ones that a shape file may ask for."""
    toolchain = request.param
    isa = ISAS[toolchain.isa]
    # A template that serves several instruction sets is tested with the one that it is named for.
    kernels = {
        kernel for kernel in make_plan(isa, []).kernels if kernel.isa == isa.name and not kernel.in_groups
    }
    for kernel in list(kernels):
        if kernel.token_tables:
            kernels.add(replace(kernel, tokens=TOKEN_TABLE_TOKENS[-1]))
            continue
        kernels.add(replace(kernel, rows=TILE_ROWS[kernel.layout][-1], tokens=min(kernel.tokens, 2)))
        if not (toolchain.sanitized or toolchain.foreign) and toolchain.compiler == "gcc":
            kernels.add(replace(kernel, tokens=MOST_TILE_TOKENS))
    driver = Driver(toolchain, isa, sorted(kernels), tmp_path_factory.mktemp(str(toolchain)))
    yield driver
    driver.close()


def assert_exact(driver, weights, q, job_rows=128):
    expected = reference.sums(weights, q)
    for kernel in driver.kernels:
        np.testing.assert_array_equal(driver.sums(kernel, weights, q, job_rows), expected, kernel.name)


@settings(max_examples=25)
@given(
    m=st.integers(1, 200),
    k=st.integers(1, 800) | st.sampled_from([127, 128, 129, 224, 225, 240, 241, 256, 257, 384, 385]),
    n=st.integers(1, 35),
    job_rows=st.sampled_from([64, 128, 256]),
    seed=st.integers(0, 2**32),
)
def test_any_shape(driver, m, k, n, job_rows, seed):
    random = np.random.default_rng(seed)
    weights = random.integers(-1, 2, (m, k), np.int8)
    assert_exact(driver, weights, random.integers(-128, 128, (n, k), np.int8), job_rows)


def test_every_partial_tile_of_tokens(driver):
    random = np.random.default_rng(1)
    weights = random.integers(-1, 2, (64, 300), np.int8)
    for kernel in driver.kernels:
        for n in range(1, kernel.tokens + 2):
            q = random.integers(-128, 128, (n, 300), np.int8)
            np.testing.assert_array_equal(
                driver.sums(kernel, weights, q), reference.sums(weights, q), kernel.name
            )


@pytest.mark.parametrize("k", [172, 576, 3200, 5460, 8192, 8640, 23040])
def test_real_widths_at_the_extremes(driver, k):
    random = np.random.default_rng(k)
    weights = random.integers(-1, 2, (7, k), np.int8)
    weights[0], weights[1], weights[2] = 1, -1, 0
    weights[2, -1] = 1
    # 120 and -121 have the largest digits of one sign, which is what could overflow a table kernel.
    q = np.array([[value] * k for value in (127, -128, 0, 5, 120, -121, 0)], np.int8)
    q[-1] = random.integers(-128, 128, k)
    expected = reference.sums(weights, q)
    assert expected[0, :2].tolist() == [127 * k, -127 * k]
    assert (expected[3, 2], expected[2].any()) == (5, False)
    assert_exact(driver, weights, q)


@pytest.mark.parametrize(("m", "k"), [(1, 128), (67, 384), (5, 1024), (131, 1152), (4, 8192), (6, 576)])
def test_weights_that_are_not_repacked(driver, m, k):
    random = np.random.default_rng(k)
    weights = random.integers(-1, 2, (m, k), np.int8)
    weights[0], weights[-1] = -1, 1
    x = random.standard_normal((5, k), np.float32)
    x[1], x[2] = 1, -1
    for n in range(1, 6):  # read in place, and then packed by each job
        np.testing.assert_array_equal(
            driver.product_of_file_bytes(driver.kernels[0], weights, x[:n]),
            reference.product(weights, 1, x[:n]),
        )


def test_known_block(driver):
    weights = np.repeat(np.array([[1, 0, -1, 1]], np.int8), 32, axis=1)
    assert i2s.pack(weights).tobytes() == b"\x92" * 32
    for kernel in driver.kernels:
        assert driver.sums(kernel, weights, np.arange(128).astype(np.int8)[None]).tolist() == [[1520]]


@settings(max_examples=25)
@given(k=st.integers(1, 700), exponent=st.integers(-12, 30), seed=st.integers(0, 2**32))
def test_activations_are_quantised_as_in_training(driver, k, exponent, seed):
    x = np.random.default_rng(seed).standard_normal((8, k), np.float32) * np.float32(10.0**exponent)
    for actual, expected in zip(driver.quantize(x), reference.quantize(x), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_ties_go_to_even_and_zeros_stay_finite(driver):
    q, scales = driver.quantize(np.array([[-127, 0.5, 1.5, 2.5, -0.5, -1.5], [0] * 6], np.float32))
    assert q.tolist() == [[-127, 0, 2, 2, 0, -2], [0] * 6]
    assert scales.tolist() == [1, pytest.approx(1.27e7)]
