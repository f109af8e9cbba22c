"""Our attention and output head, as ggml runs them, against float64 NumPy."""

from ctypes import c_float, c_int

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distances import ROUNDING_BOUND, distance
from ggml_graphs import Ggml
from tritforge.formats.ggml_types import F16, Q4_0, Q8_0
from tritforge.host.paths import KERNEL_LIBRARY
from tritforge.kernels import attention_reference, reference
from tritforge.kernels.binding import KernelLibrary
from tritforge.targets import ISAS


@pytest.fixture(scope="module")
def ggml(engine_bin):
    return Ggml(engine_bin)


@pytest.fixture(scope="module")
def arithmetic(engine_bin):
    isa = KernelLibrary(engine_bin / KERNEL_LIBRARY).functions.isa.decode()
    return attention_reference.Arithmetic.of(ISAS[isa])


def test_a_ternary_product(ggml):
    rng = np.random.default_rng(0)
    weights, x = rng.integers(-1, 2, (96, 172), np.int8), rng.standard_normal((2, 35, 172), np.float32)
    ggml.start()
    np.testing.assert_array_equal(
        ggml.compute(ggml.ternary_product(weights, x), (70, 96), 2),
        reference.product(weights, 0.25, x.reshape(70, 172)),
    )


def test_a_float_model_keeps_ggmls_own_code_after_a_ternary_one_has_run(ggml):
    for ternary in (True, False):
        ggml.start()
        q, cache = np.ones((1, 4, 2, 64), np.float32), np.ones((1, 1, 8, 64), np.float16)
        inputs = map(ggml.floats, (q, cache, cache, np.zeros((1, 1, 2, 8), np.float16)))
        attention = ggml.flash_attn_ext(ggml.context, *inputs, c_float(1), c_float(0), c_float(0))
        table, token = np.ones((1024, 512), np.float16), np.ones((1, 512), np.float32)
        for node in (attention, ggml.mul_mat(ggml.context, ggml.floats(table), ggml.floats(token))):
            ggml.graph_compute_with_ctx(ggml.context, ggml.graph(node, ternary), c_int(1))
            assert ggml.is_ours(node) == ternary


@settings(max_examples=60)
@given(
    sequences=st.integers(1, 2),
    kv_heads=st.integers(1, 3),
    group=st.sampled_from([1, 3, 4, 8]),
    tokens=st.sampled_from([1, 2, 5, 13, 70]),
    keys=st.sampled_from([70, 256, 777]),
    depth=st.sampled_from([4, 64, 100, 256]),
    sharpness=st.sampled_from([0.1, 1, 8]),
    window=st.sampled_from([1000, 1000, 40, 3]),
)
def test_attention(ggml, arithmetic, sequences, kv_heads, group, tokens, keys, depth, sharpness, window):
    rng = np.random.default_rng([tokens, keys, depth])
    q = rng.standard_normal((sequences, kv_heads * group, tokens, depth), np.float32)
    k, v = rng.standard_normal((2, sequences, kv_heads, keys, depth)).astype(np.float16)
    # Causal, with a hidden stretch as another sequence leaves, and a bias; the last token may see nothing.
    seen = np.arange(keys) <= np.arange(tokens)[:, None] + rng.integers(0, keys - tokens + 1)
    seen[:, 3 : rng.integers(3, keys)] = False
    seen[-1] &= tokens != 13
    seen &= np.arange(keys) > keys - 1 - seen[:, ::-1].argmax(axis=1, keepdims=True) - window
    mask = np.where(
        seen, rng.choice([0, 0, -1.5], (sequences, 1, tokens, keys)) * (depth == 64), -np.inf
    ).astype(np.float16)
    scale = sharpness / depth**0.5

    keys64, values64 = (cache.astype(np.float64).repeat(group, axis=1) for cache in (k, v))
    scores = q @ keys64.swapaxes(2, 3) * scale + mask
    weights = np.exp(scores - scores.max(axis=3, keepdims=True, initial=-1e9))
    expected = (weights @ values64 / np.maximum(weights.sum(axis=3, keepdims=True), 1e-300)).swapaxes(1, 2)

    results = []
    for threads in (1, 3):
        ggml.start()
        inputs = map(ggml.floats, (q, k, v, mask))
        result = ggml.flash_attn_ext(ggml.context, *inputs, c_float(scale), c_float(0), c_float(0))
        results.append(ggml.compute(result, expected.shape, threads))
    caches = (("F16", cache.swapaxes(1, 2)) for cache in (k, v))
    rounded = attention_reference.attention(q.swapaxes(1, 2), *caches, mask[:, 0], scale, arithmetic)
    np.testing.assert_allclose(results[0], rounded, atol=5e-6 + 1e-5 * sharpness)
    assert distance(results[0], expected) < ROUNDING_BOUND * max(1, sharpness)
    np.testing.assert_array_equal(*results)


def test_attention_without_a_mask_sees_every_key(ggml):
    rng = np.random.default_rng(0)
    q = rng.standard_normal((1, 2, 150, 72), np.float32)
    k, v = rng.standard_normal((2, 1, 2, 150, 72)).astype(np.float16)
    results = []
    for mask in (None, np.zeros((1, 1, 150, 150), np.float16)):
        ggml.start()
        inputs = *map(ggml.floats, (q, k, v)), None if mask is None else ggml.floats(mask)
        result = ggml.flash_attn_ext(ggml.context, *inputs, c_float(0.1), c_float(0), c_float(0))
        results.append(ggml.compute(result, (150, 2, 72), 2))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("type_id", [F16, Q8_0, Q4_0])
def test_the_head(ggml, type_id):
    rng = np.random.default_rng(type_id)
    stored = gguf.quantize(rng.standard_normal((3001, 800), np.float32), gguf.GGMLQuantizationType(type_id))
    x = rng.integers(-127, 128, (1, 800)).astype(np.float32)
    x[:, ::32] = 127  # so that rounding it to any of ggml's types loses nothing
    ggml.start()
    product = ggml.mul_mat(ggml.context, ggml.tensor(type_id, (3001, 800), stored), ggml.floats(x))
    expected = x @ gguf.dequantize(stored, gguf.GGMLQuantizationType(type_id)).astype(np.float64).T
    np.testing.assert_allclose(ggml.compute(product, (1, 3001), 2), expected, atol=0.01)
