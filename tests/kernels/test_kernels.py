"""Kernels give NumPy's sums: under GCC and Clang, sanitized, and emulated where this CPU lacks it."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distances import ROUNDING_BOUND, distance
from toolchains import TOOLCHAINS, Driver
from tritforge.formats import i2s
from tritforge.formats.groups import ENCODINGS, KERNEL_ENCODINGS
from tritforge.kernels import abi, attention_reference, layer_reference, reference
from tritforge.kernels.layer_check import (
    LINEAR_TOLERANCE,
    LINEAR_TYPES,
    TOLERANCE,
    block_of,
    check_layer,
    random_head,
    stored_as,
)
from tritforge.kernels.plan import make_plan
from tritforge.shapes.tiles import MOST_TILE_TOKENS, live_table_counts
from tritforge.targets import ISAS


def _other_tiles(kernel):
    if kernel.token_tables:
        counts = live_table_counts(kernel.layout)
        return {
            replace(kernel, tokens=48 - kernel.tokens, live_tables=counts[-1 if kernel.tokens == 32 else 0])
        }
    return {replace(kernel, rows=48 - kernel.rows, tokens=min(kernel.tokens, 2))}


@pytest.fixture(scope="module", params=TOOLCHAINS)
def driver(request, tmp_path_factory):
    """The default tiles, and the taller and wider ones that a shape file may ask for."""
    toolchain = request.param
    isa, plain_gcc = ISAS[toolchain.isa], toolchain.compiler == "gcc" and not toolchain.sanitized
    # A template that serves several instruction sets is tested with the one that it is named for.
    kernels = {choice.kernel for choice in make_plan(isa, []).choices if choice.kernel.isa == isa.name}
    for kernel in list(kernels):
        if plain_gcc or not kernel.in_groups:
            kernels |= _other_tiles(kernel)
        if plain_gcc and not (
            toolchain.foreign or kernel.in_groups or kernel.token_tables or kernel.tokens == 1
        ):
            kernels.add(replace(kernel, tokens=MOST_TILE_TOKENS))
    folder = tmp_path_factory.mktemp(str(toolchain))
    driver = Driver(toolchain, isa, sorted(kernels), folder, sizes=(64,) * plain_gcc)
    yield driver
    driver.close()


def whole_numbers(random, n, k):
    """Activations that are rounded to themselves, so that a product is its exact sums."""
    x = random.integers(-127, 128, (n, k)).astype(np.float32)
    x[range(n), random.integers(0, k, n)] = random.choice([-127, 127], n)
    return x


def assert_exact(driver, weights, x, **options):
    expected = reference.product(weights, 1, x)
    for kernel in driver.kernels:
        np.testing.assert_array_equal(driver.product(kernel, weights, x, **options), expected, kernel.name)


@settings(max_examples=25)
@given(
    m=st.integers(1, 200),
    k=st.integers(1, 800) | st.sampled_from([127, 128, 129, 224, 225, 240, 241, 256, 257, 384, 385]),
    n=st.integers(1, 35),
    threads=st.integers(1, 4),
    seed=st.integers(0, 2**32),
)
def test_any_shape(driver, m, k, n, threads, seed):
    random = np.random.default_rng(seed)
    weights = random.integers(-1, 2, (m, k), np.int8)
    assert_exact(driver, weights, whole_numbers(random, n, k), threads=threads)


def test_every_partial_tile_of_tokens(driver):
    random = np.random.default_rng(1)
    weights = random.integers(-1, 2, (64, 300), np.int8)
    for kernel in driver.kernels:
        for n in range(1, kernel.tokens + 2):
            x = whole_numbers(random, n, 300)
            np.testing.assert_array_equal(driver.product(kernel, weights, x), x @ weights.T, kernel.name)


@pytest.mark.parametrize("k", [172, 576, 3200, 5460, 8192, 8640, 23040])
def test_real_widths_at_the_extremes(driver, k):
    random = np.random.default_rng(k)
    weights = random.integers(-1, 2, (7, k), np.int8)
    weights[0], weights[1], weights[2] = 1, -1, 0
    weights[2, -1] = 1
    # Pairs of 116 and triples of 118 have the largest digits of one sign, which could overflow a look-up.
    x = np.array([[value] * k for value in (127, -127, 0, 5, 116, -118, 0)], np.float32)
    x[3:, 0], x[-1] = 127, whole_numbers(random, 1, k)
    expected = reference.product(weights, 1, x)
    assert expected[0, :2].tolist() == [127 * k, -127 * k]
    assert (expected[3, 2], expected[2].any()) == (5, False)
    assert_exact(driver, weights, x)


@pytest.mark.parametrize(("m", "k"), [(1, 128), (67, 384), (5, 1024), (131, 1152), (4, 8192), (6, 576)])
def test_weights_that_are_not_repacked(driver, m, k):
    random = np.random.default_rng(k)
    weights = random.integers(-1, 2, (m, k), np.int8)
    weights[0], weights[-1] = -1, 1
    x = random.standard_normal((5, k), np.float32)
    x[1], x[2] = 1, -1
    for n in range(1, 6):  # read in place, and then packed by each job
        np.testing.assert_array_equal(
            driver.product(driver.kernels[0], weights, x[:n], packed=False),
            reference.product(weights, 1, x[:n]),
        )


def test_known_block(driver):
    weights = np.repeat(np.array([[1, 0, -1, 1]], np.int8), 32, axis=1)
    assert i2s.pack(weights).tobytes() == b"\x92" * 32
    for kernel in driver.kernels:
        assert driver.product(kernel, weights, np.arange(128, dtype=np.float32)[None]).tolist() == [[1520]]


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


def group_cases(driver):
    return [(k, e) for k in driver.group_kernels for e in KERNEL_ENCODINGS.values() if e.layout == k.layout]


@settings(max_examples=8)
@given(
    m=st.integers(1, 400),
    blocks=st.integers(1, 3),
    n=st.integers(1, 45),
    threads=st.integers(1, 5),
    packed=st.booleans(),
    seed=st.integers(0, 2**32),
)
def test_groups_of_any_shape(driver, m, blocks, n, threads, packed, seed):
    random = np.random.default_rng(seed)
    for kernel, encoding in group_cases(driver):
        k = blocks * max(128, encoding.block_weights)
        file, codes, scales = reference.random_groups(encoding, m, k, random)
        x = random.standard_normal((n if kernel.tokens > 1 else n % 3 + 1, k), np.float32)
        got = driver.groups(kernel, encoding, file, x, packed=packed, threads=threads)
        assert (got.regular, got.has_twos) == (True, False)
        np.testing.assert_array_equal(got.y, reference.group_product(codes, scales, x), kernel.name)
        np.testing.assert_array_equal(got.last_row, encoding.decode(file[-1:], k)[0], encoding.name)


def test_groups_at_the_extremes_and_in_every_partial_tile(driver):
    random = np.random.default_rng(2)
    # Every size of one sign, as the largest digits of a table's entries could overflow anywhere.
    x = np.repeat(np.arange(-127, 128, dtype=np.float32), 256).reshape(255, 256)
    x[:, ::128] = 127
    x[0] = -127
    for kernel, encoding in group_cases(driver):
        file, codes, scales = reference.random_groups(encoding, 19, 256, random)
        expected = reference.group_product(codes, scales, x)
        for n in (*range(1, min(kernel.tokens, 8) + 1), *[len(x)] * (encoding.name == kernel.layout)):
            np.testing.assert_array_equal(
                driver.groups(kernel, encoding, file, x[:n]).y, expected[:n], kernel.name
            )


@settings(max_examples=6)
@given(
    heights=st.lists(st.integers(1, 300), min_size=3, max_size=3),
    n=st.integers(1, 45),
    threads=st.integers(1, 5),
    packed=st.booleans(),
    gate=st.sampled_from(["silu", "relu2"]),
)
def test_a_fused_product_is_its_steps_one_after_another(driver, heights, n, threads, packed, gate):
    random, heights = np.random.default_rng([n, *heights]), [heights[0], *heights]
    norm, residual = random.random(256, np.float32), random.standard_normal((n, heights[0]), np.float32)
    for kernel in (*driver.kernels, *driver.group_kernels):
        x = random.standard_normal((n if kernel.tokens > 1 else min(n, 2), 256), np.float32)
        normed, options = layer_reference.normalize(x, norm, 1e-5), {"threads": threads, "packed": packed}
        if kernel.in_groups:
            options["encoding"] = ENCODINGS[kernel.layout]
            groups = [reference.random_groups(options["encoding"], m, 256, random) for m in heights]
            matrices, ys = [g[0] for g in groups], [reference.group_product(*g[1:], normed) for g in groups]
        else:
            matrices = [random.integers(-1, 2, (m, 256), np.int8) for m in heights]
            ys = [reference.product(weights, 1, normed) for weights in matrices]

        np.testing.assert_equal(driver.products(kernel, matrices, x, norm=norm, **options), ys, kernel.name)
        gated = driver.products(kernel, matrices[:2], x, norm=norm, gate=gate, **options)[0]
        np.testing.assert_array_equal(gated, layer_reference.gate(gate, *ys[:2]), kernel.name)
        added = driver.product(kernel, matrices[0], normed, residual=residual[: len(x)], **options)
        np.testing.assert_array_equal(added, ys[0] + residual[: len(x)], kernel.name)


def test_the_rest_of_a_layer_passes_the_self_check(driver):
    check_layer(driver, driver.arithmetic, [64], [64], np.random.default_rng(3))


@settings(max_examples=12)
@given(
    sequences=st.integers(1, 2),
    kv_heads=st.integers(1, 2),
    group=st.sampled_from([1, 2, 5, 6, 8]),
    tokens=st.sampled_from([1, 2, 13]),
    keys=st.sampled_from([13, 128, 256, 401]),
    cache=st.sampled_from([(4, "F16"), (64, "F16"), (100, "F16"), (96, "Q8_0"), (256, "F16")]),
    window=st.sampled_from([1000, 40]),
)
def test_attention_gives_a_token_the_same_bits_in_any_batch(
    driver, sequences, kv_heads, group, tokens, keys, cache, window
):
    random, (depth, type_name) = np.random.default_rng([tokens, keys, group]), cache
    q = random.standard_normal((sequences, tokens, kv_heads * group, depth), np.float32)
    k, v = random.standard_normal((2, sequences, keys, kv_heads, depth), np.float32)
    (k, k_floats), (v, v_floats) = stored_as("F16", k), stored_as(type_name, v)
    age = (
        np.arange(tokens)[:, None]
        + random.integers(0, keys - tokens + 1, (sequences, 1, 1))
        - np.arange(keys)
    )
    mask = np.where((age >= 0) & (age < window), 0, -np.inf).astype(np.float16)

    batch = driver.attention(q, k, v, mask, 0.1, 1)
    expected = attention_reference.attention(q, k, v, mask, 0.1, driver.arithmetic)
    np.testing.assert_allclose(batch, expected, atol=TOLERANCE)
    assert distance(batch, layer_reference.attention(q, k_floats, v_floats, mask, 0.1)) < ROUNDING_BOUND
    np.testing.assert_array_equal(driver.attention(q, k, v, mask, 0.1, 5), batch)
    np.testing.assert_array_equal(driver.attention(q[:, -1:], k, v, mask[:, -1:], 0.1, 3), batch[:, -1:])
    packed = driver.pack(k, False, depth), driver.pack(v, True, depth)
    np.testing.assert_array_equal(driver.attention(q, *packed, mask, 0.1, 2), batch)


@pytest.mark.parametrize("type_name", ["F16", "Q8_0"])
@pytest.mark.parametrize("case", ["normal", "outliers", "sink"])
def test_the_roundings_of_attention_leave_it_near_double_precision(driver, case, type_name):
    random, keys = np.random.default_rng(7), 4096 if case == "sink" else 300
    q = random.standard_normal((1, 1, 4, 128), np.float32)
    k, v = random.standard_normal((2, 1, keys, 1, 128), np.float32)
    if case == "outliers":  # a few channels of every key are large, and set the scale of the others
        k[..., [5, 70, 101]] += [60, -40, 25]
    if case == "sink":  # the first key has a small value, and takes as much weight as all the rest
        q *= 0.1
        q[..., 0], k[..., 0] = 4, 0
        k[0, 0, 0, 0] = np.log(keys) * 128**0.5 / 4
        v[0, 0] *= 0.01
    (k, k_floats), (v, v_floats) = stored_as(type_name, k), stored_as(type_name, v)
    mask = np.zeros((1, 1, keys), np.float16)

    found = driver.attention(q, k, v, mask, 128**-0.5, 1)
    expected = attention_reference.attention(q, k, v, mask, 128**-0.5, driver.arithmetic)
    np.testing.assert_allclose(found, expected, atol=TOLERANCE)
    exact = layer_reference.attention(q, k_floats, v_floats, mask, 128**-0.5)
    assert distance(found, exact) < ROUNDING_BOUND


def test_a_long_context_gives_the_same_bits_however_it_is_shared(driver):
    random, keys = np.random.default_rng(6), 66 * 128 + 5
    q = random.standard_normal((1, 1, 3, 32), np.float32)
    (k, k_floats), (v, v_floats) = (
        stored_as("F16", each) for each in random.standard_normal((2, 1, keys, 1, 32), np.float32)
    )
    mask = np.zeros((1, 1, keys), np.float16)
    mask[..., :1100] = mask[..., 3000:7000] = -np.inf
    alone = driver.attention(q, k, v, mask, 0.5, 1)
    expected = attention_reference.attention(q, k, v, mask, 0.5, driver.arithmetic)
    np.testing.assert_allclose(alone, expected, atol=TOLERANCE)
    assert distance(alone, layer_reference.attention(q, k_floats, v_floats, mask, 0.5)) < ROUNDING_BOUND
    for threads in (2, 5):  # whose jobs are whole spans, and a few chunks
        np.testing.assert_array_equal(driver.attention(q, k, v, mask, 0.5, threads), alone)


@pytest.mark.parametrize("has_values", [False, True])
def test_a_row_that_was_read_from_the_cache_is_written_unchanged(driver, has_values):
    random = np.random.default_rng(5)
    rows = random.standard_normal((1, 400, 1, 96))
    rows /= np.linalg.norm(rows, axis=3, keepdims=True)
    # Keys about as long as fits, which rounding makes longer; then every size that F16 has.
    rows[0, :200, 0] = [32752] * 4 + [200.75] * 90 + [0, 0]
    rows[0, :200, 0, -1] = np.linspace(600, 700, 200)
    rows[0, 200:] *= 2 ** np.linspace(-25, 16.9, 200)[:, None, None]
    rows[0, 200], rows[0, 300, 0, 5] = 0, -900
    rows = rows.clip(-65504, 65504).astype(np.float16)

    def through_the_cache(rows):
        return driver.unpack(driver.pack(("F16", rows), has_values, 96), rows)

    once, exact = through_the_cache(rows), rows.astype(np.float64)
    assert (np.abs(once - exact) <= np.abs(exact).max(axis=3, keepdims=True) / 2**12).all()
    np.testing.assert_array_equal(through_the_cache(once), once)


@pytest.mark.parametrize("type_name", ["F16", "Q8_0"])
@pytest.mark.parametrize("size", [1, 1.999, 60000])
def test_the_largest_sums_of_attention_do_not_overflow(driver, type_name, size):
    k, v = np.zeros((1, 128, 1, 256), np.float32), np.full((1, 128, 1, 256), size, np.float32)
    k[0, 0], v[0, 0] = size, -size
    q = np.ones((1, 1, 2, 256), np.float32)
    q[0, 0, 1] = 0  # the first query lies along the first key, and the second weighs all values alike
    (k, k_floats), (v, v_floats) = stored_as(type_name, k), stored_as(type_name, v)
    mask = np.zeros((1, 1, 128), np.float16)
    expected = layer_reference.attention(q, k_floats, v_floats, mask, 1)
    assert distance(driver.attention(q, k, v, mask, 1.0, 1), expected) < ROUNDING_BOUND


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_attention_hides_no_value_that_is_not_finite(driver, side, value):
    caches = np.ones((2, 1, 3, 1, 64), np.float16)
    caches[side, 0, 1, 0, 9] = value
    q, mask = np.ones((1, 1, 1, 64), np.float32), np.zeros((1, 1, 3), np.float16)
    assert not np.isfinite(driver.attention(q, ("F16", caches[0]), ("F16", caches[1]), mask, 1, 1)).any()


@settings(max_examples=10)
@given(
    type_name=st.sampled_from(abi.TYPES),
    m=st.integers(1, 600),
    blocks=st.sampled_from([1, 3, 4, 16, 203]),
    n=st.integers(1, 60),
    threads=st.integers(1, 4),
)
def test_the_head_gives_a_token_the_same_bits_in_any_batch(driver, type_name, m, blocks, n, threads):
    random, block = np.random.default_rng([m, n]), block_of(type_name)
    k = min(blocks * block, 768)
    x, (stored, weights) = random.standard_normal((n, k), np.float32), random_head(type_name, m, k, random)
    batch = driver.head(stored, x, threads)
    np.testing.assert_allclose(batch, layer_reference.head(weights, x, block), atol=TOLERANCE)
    np.testing.assert_array_equal(driver.head(stored, x[-1:], 1), batch[-1:])


@pytest.mark.parametrize(
    ("n", "x_rows", "packed"), [(1, 1, True), (2, 3, False), (70, 1, True), (9, 3, True)]
)
def test_experts(driver, n, x_rows, packed):
    random = np.random.default_rng(n)
    ids = random.choice(np.array([0, 1, 3, 4], np.int32), (n, 3))
    ids[:, 1] = 4  # one expert has more than a batch, and one has nothing
    x = random.standard_normal((n, x_rows, 256), np.float32)
    for kernel in {kernel.layout: kernel for kernel in driver.group_kernels}.values():
        encoding = ENCODINGS[kernel.layout]
        experts = [reference.random_groups(encoding, 131, 256, random) for _ in range(5)]
        products = np.array([reference.group_product(*e[1:], x.reshape(-1, 256)) for e in experts])
        expected = products[ids, np.arange(n * x_rows).reshape(n, x_rows)]
        file = np.stack([e[0] for e in experts])
        got = driver.groups(kernel, encoding, file, x, packed=packed, threads=3, ids=ids)
        np.testing.assert_array_equal(got.y, expected, kernel.layout)


def test_a_second_scale_and_a_weight_of_2_are_found(driver):
    kernel = next(kernel for kernel in driver.group_kernels if kernel.layout == "q2_0")
    x, codes = np.full((1, 256), 127, np.float32), np.ones((2, 256), np.int8)

    def run(name, codes, last_scales):
        encoding = ENCODINGS[name]
        scales = np.ones((2, 256 // encoding.block_weights), np.float16)
        scales[1, scales.shape[1] - len(last_scales) :] = last_scales
        return driver.groups(kernel, encoding, encoding.pack(codes, scales), x)

    for pair, total in (([0, 2], 256), ([3, -0.0], 320)):  # llama-quantize gives a half of zeros the scale 0
        got = run("q2_0", codes, pair)
        assert (got.regular, got.y[0, 1]) == (True, 127 * total)
    assert not run("q2_0", codes, [1, 2]).regular
    for column in (0, 100, 255):
        with_a_two = codes.copy()
        with_a_two[1, column] = 2
        for name in ("q2_0", "pq2_0", "tq2_0"):
            got = run(name, with_a_two, [])
            assert (got.regular, got.has_twos) == (True, True)


def test_the_kernels_that_multiply_take_weights_of_2(driver):
    random = np.random.default_rng(4)
    x = random.standard_normal((11, 256), np.float32)
    x[0], x[1] = 1, -1  # the largest sums, with the first row's weights
    for kernel, encoding in group_cases(driver):
        if kernel.layout == "q2_0" and encoding.base == 4 and not kernel.token_tables:
            file, codes, scales = reference.random_groups(encoding, 70, 256, random, highest=2)
            got = driver.groups(kernel, encoding, file, x)
            np.testing.assert_array_equal(got.y, reference.group_product(codes, scales, x), kernel.name)
            np.testing.assert_array_equal(got.last_row, encoding.decode(file[-1:], 256)[0], encoding.name)


@settings(max_examples=6)
@given(
    type_name=st.sampled_from(LINEAR_TYPES),
    m=st.sampled_from([1, 16, 33, 200]),
    k=st.sampled_from([32, 128, 288, 304]),
    n=st.sampled_from([1, 6, 11, 100]),
    threads=st.integers(2, 4),
)
def test_an_encoders_product_of_any_shape(driver, type_name, m, k, n, threads):
    random, k = np.random.default_rng([m, n]), k - k % block_of(type_name)
    x, (stored, weights) = random.standard_normal((n, k), np.float32), random_head(type_name, m, k, random)
    y = driver.linear(stored, x, None, False, None, threads)
    np.testing.assert_allclose(y, x @ weights.T, atol=LINEAR_TOLERANCE)
    np.testing.assert_array_equal(driver.linear(stored, x[-1:], None, False, None, 1), y[-1:])


def test_an_encoders_product_at_its_extremes(driver):
    """The largest sums of a group, a token of zeros, and GELU far from 0."""
    x = np.float32([[3], [-3], [0], [1e12], [-1e12]]) * np.ones(256, np.float32)
    y = driver.linear(("F32", np.ones((1, 256), np.float32)), x, None, True, None, 1)
    np.testing.assert_allclose(y[:, 0], [768, 0, 0, 256e12, 0], rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(("tokens", "depth", "scale"), [(1, 4, 1.0), (197, 72, 0.1), (65, 256, 2.0)])
def test_an_encoders_attention(driver, tokens, depth, scale):
    q, *cache = np.random.default_rng(tokens).standard_normal((3, 1, tokens, 2, depth), np.float32)
    (k, k_floats), (v, v_floats) = (stored_as("F16", each) for each in cache)
    expected = layer_reference.attention(q, k_floats, v_floats, np.zeros((1, tokens, tokens)), scale)
    y = driver.full_attention(q, k, v, scale, 3)
    np.testing.assert_allclose(y, expected, atol=TOLERANCE * max(1, scale * depth**0.5))
