"""Weights in groups and the rotation, as ggml's nodes, against NumPy."""

from ctypes import c_int, c_int64, c_size_t

import numpy as np
import pytest

from ggml_graphs import GROUPS_WITH_TWOS, I32, REGULAR_GROUPS, Ggml
from tritforge.formats.groups import ENCODINGS
from tritforge.kernels import layer_reference, reference

HADAMARD_HINT = 1
ANY_PRECISION, F32_PRECISION = 0, 10
K = 512


@pytest.fixture(scope="module")
def library(engine_bin):
    return Ggml(engine_bin)


@pytest.fixture
def ggml(library):
    library.start()
    return library


def admitted(ggml, encoding, shape, file):
    """As the loader leaves a regular tensor in a plain buffer."""
    weights = ggml.tensor(encoding.type_id, shape, file)
    ggml.fields(weights).flags |= REGULAR_GROUPS
    return weights


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-6 * np.abs(expected).max())


@pytest.mark.parametrize("name", ENCODINGS)
@pytest.mark.parametrize(
    "kept",
    [(2, 3, 5), (2, 3, 1), (1, 1, 1), (2, 2, 4), (2, 1, 5)],
    ids=["padded rows", "one token each", "one token", "uneven", "uneven sequences"],
)
def test_tokens_in_any_view(ggml, name, kept):
    rng = np.random.default_rng(0)
    file, codes, scales = reference.random_groups(ENCODINGS[name], 70, K, rng)
    x = rng.standard_normal((2, 3, 5, K + 8), np.float32)
    sizes, strides = map(c_int64, (K, *kept[::-1])), map(c_size_t, (*x.strides[2::-1], 0))
    view = ggml.view_4d(ggml.context, ggml.floats(x), *sizes, *strides)
    product = ggml.mul_mat(ggml.context, admitted(ggml, ENCODINGS[name], (70, K), file), view)
    tokens = x[: kept[0], : kept[1], : kept[2], :K].reshape(-1, K)
    assert_close(ggml.compute(product, (len(tokens), 70), 3), reference.group_product(codes, scales, tokens))


@pytest.mark.parametrize("name", ["q2_0", "pq2_0", "q1_0"])
@pytest.mark.parametrize("tokens", [1, 3, 12, 85])
def test_the_48_rows_of_a_27b_models_gates(ggml, name, tokens):
    rng = np.random.default_rng(tokens)
    file, codes, scales = reference.random_groups(ENCODINGS[name], 48, 5120, rng)
    x = rng.standard_normal((tokens, 5120), np.float32)
    product = ggml.mul_mat(ggml.context, admitted(ggml, ENCODINGS[name], (48, 5120), file), ggml.floats(x))
    np.testing.assert_array_equal(
        ggml.compute(product, (tokens, 48), 3), reference.group_product(codes, scales, x)
    )


@pytest.mark.parametrize("tokens", [1, 3, 12, 85])
def test_weights_of_2_give_exact_sums(ggml, tokens):
    rng = np.random.default_rng(tokens)
    file, codes, scales = reference.random_groups(ENCODINGS["pq2_0"], 600, K, rng, highest=2)
    x = rng.standard_normal((tokens, K), np.float32)
    x[0] = 1
    weights = admitted(ggml, ENCODINGS["pq2_0"], (600, K), file)
    ggml.fields(weights).flags |= GROUPS_WITH_TWOS
    product = ggml.mul_mat(ggml.context, weights, ggml.floats(x))
    np.testing.assert_array_equal(
        ggml.compute(product, (tokens, 600), 2), reference.group_product(codes, scales, x)
    )


@pytest.mark.parametrize("name", ["q2_0", "q1_0", "floats"])
def test_a_low_bit_graph_asks_gpus_for_f32_sums(ggml, name):
    """The weights have no flags of ours, as on a GPU."""
    x = np.ones((1, K), np.float32)
    if name == "floats":
        weights = ggml.floats(np.ones((64, K), np.float16))
    else:
        file, *_ = reference.random_groups(ENCODINGS[name], 64, K, np.random.default_rng(0))
        weights = ggml.tensor(ENCODINGS[name].type_id, (64, K), file)
    layer = ggml.mul_mat(ggml.context, weights, ggml.floats(x))
    head = ggml.mul_mat(ggml.context, ggml.floats(np.ones((8, 64), np.float16)), layer)
    ggml.graph(head, ternary=False)
    ask = ggml.library.ggml_prec_get_acc
    assert [ask(layer), ask(head)] == 2 * [ANY_PRECISION if name == "floats" else F32_PRECISION]


@pytest.mark.parametrize("name", ENCODINGS)
@pytest.mark.parametrize(("tokens", "inputs", "lowest_id"), [(1, 1, 0), (37, 1, 0), (37, 3, 0), (9, 3, -1)])
def test_experts(ggml, name, tokens, inputs, lowest_id):
    rng = np.random.default_rng(1)
    file, codes, scales = reference.random_groups(ENCODINGS[name], 5 * 70, K, rng)
    x = rng.standard_normal((tokens, inputs, K), np.float32)
    # A router's choice is the start of each token's ranking.
    ranking = np.array([rng.permutation(5) + lowest_id for _ in range(tokens)], np.int32)
    sizes = c_int64(3), c_int64(tokens), c_size_t(20), c_size_t(0)
    ids = ggml.view_2d(ggml.context, ggml.tensor(I32, ranking.shape, ranking), *sizes)
    product = ggml.mul_mat_id(
        ggml.context, admitted(ggml, ENCODINGS[name], (5, 70, K), file), ggml.floats(x), ids
    )

    every = reference.group_product(codes, scales, x.reshape(-1, K)).reshape(tokens, inputs, 5, 70)
    expected = every[np.arange(tokens)[:, None], np.arange(3) % inputs, ranking[:, :3]]
    assert_close(ggml.compute(product, expected.shape, 3), expected * (ranking[:, :3, None] >= 0))


@pytest.mark.parametrize(
    ("name", "block", "weights"),
    [
        ("pq2_0", "0038 86" + "55" * 30 + "d5", {0: 0.5, 2: -0.5, 3: 0.5, 127: 1}),
        (
            "ptq1_0",  # 80 is five zeros, and 7f four
            "cf" + "80" * 15 + "80cf" + "80" * 6 + "7fcf 0038",
            {0: 0.5, 32: -0.5, 48: 0.5, 81: 0.5, 97: -0.5, 105: 0.5, 121: 0.5, 125: -0.5, 127: 0.5},
        ),
    ],
)
def test_literal_blocks_without_our_kernels(ggml, name, block, weights):
    row = np.array([weights.get(column, 0) for column in range(128)], np.float32)
    blocks = bytes.fromhex(block) + bytes.fromhex(block.replace("0038", "00c4"))  # a scale of -4
    expected = np.stack([np.concatenate([row, -8 * row]), np.zeros(256)])
    table = ggml.tensor(
        ENCODINGS[name].type_id, (2, 256), np.frombuffer(blocks + bytes(len(blocks)), np.uint8)
    )

    rows = ggml.get_rows(ggml.context, table, ggml.tensor(I32, (3,), np.array([1, 0, 0], np.int32)))
    np.testing.assert_array_equal(ggml.compute(rows, (3, 256), 2), expected[[1, 0, 0]])

    product = ggml.mul_mat(ggml.context, table, ggml.floats(np.eye(256, dtype=np.float32)))
    ggml.graph_compute_with_ctx(ggml.context, ggml.graph(product), c_int(2))
    assert not ggml.is_ours(product)
    np.testing.assert_array_equal(ggml.read(product, (256, 2)), expected.T)


def rotated(ggml, x, signs, block):
    """The three nodes that llama.cpp makes. Returns the input, the first and the last."""
    source, stored = ggml.floats(x), ggml.floats(signs)
    ggml.set_name(stored, b"prism.hadamard.signs.%d" % len(signs))
    flipped = ggml.mul(ggml.context, source, stored)
    ggml.set_zero(flipped)
    blocks = ggml.reshape_2d(ggml.context, flipped, c_int64(block), c_int64(x.size // block))
    result = ggml.mul_mat(ggml.context, ggml.floats(np.zeros((block, block), np.float32)), blocks)
    ggml.mul_mat_set_hint(result, HADAMARD_HINT)
    return source, flipped, result


def test_the_published_example_of_a_rotation(ggml):
    *_, result = rotated(ggml, np.float32([[1, 2, 3, 4]]), np.float32([1, -1, 1, 1]), 4)
    assert ggml.compute(result, (4,), 1).tolist() == [3, 1, -4, 2]


@pytest.mark.parametrize(
    ("case", "fused"),
    [("plain", True), ("in place", True), ("overlapping", False), ("wanted", False), ("read again", False)],
)
def test_the_signs_are_fused_into_the_rotation_where_that_is_safe(ggml, case, fused):
    rng = np.random.default_rng(2)
    x, signs = rng.standard_normal((7, 384), np.float32), rng.choice(np.float32([-1, 1]), 384)
    source, flipped, result = rotated(ggml, x, signs, 128)
    if case in ("in place", "overlapping"):  # as ggml's allocator may arrange it
        room = ggml.get_data(ggml.floats(np.concatenate([x, x]))).value
        ggml.fields(source).data, ggml.fields(result).data = room, room + 512 * (case == "overlapping")
    if case == "wanted":
        ggml.set_output(flipped)
    graph = ggml.graph(result)
    if case == "read again":
        ggml.build_forward_expand(graph, ggml.sqr(ggml.context, flipped))
    ggml.graph_compute_with_ctx(ggml.context, graph, c_int(4))
    assert ggml.is_ours(result)
    assert_close(ggml.read(result, x.shape), layer_reference.rotate(128, x, signs))
    np.testing.assert_array_equal(ggml.read(flipped, x.shape), 0 if fused else x * signs)
