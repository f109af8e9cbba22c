"""The self-check of everything in a layer but the low-bit products."""

from collections.abc import Sequence

import gguf
import numpy as np

from tritforge.architectures.operations import Floats
from tritforge.kernels import abi, attention_reference
from tritforge.kernels import layer_reference as reference
from tritforge.kernels.attention_reference import Arithmetic
from tritforge.kernels.layer_binding import Layer, Stored

_ODD_HEAD_SIZE, _ODD_STATE_SIZE = 44, 96  # for the code that takes any size
TOLERANCE = 2e-5  # float32 against double precision, for values of about 1
LINEAR_TYPES = ("F32", "F16", "BF16", "Q8_0")
LINEAR_TOLERANCE = 3e-3  # of rounding weights and tokens to 13 bits
# Where a block's F16 scales are, and the deviation of its weights under scales of 1.
_K_QUANT_SCALES = {"Q4_K": (slice(0, 2), 300), "Q6_K": (slice(-1, None), 1400)}


def check_layer(
    layer: Layer,
    arithmetic: Arithmetic,
    head_sizes: Sequence[int],
    state_sizes: Sequence[int],
    random: np.random.Generator,
) -> None:
    """Raise ArithmeticError at the first wrong result."""
    _check_rows(layer, random)
    for depth in (*head_sizes, _ODD_HEAD_SIZE):
        _check_attention(layer, arithmetic, depth, random)
    _check_head(layer, random)
    _check_encoder(layer, random)
    for size in (*state_sizes, _ODD_STATE_SIZE):
        _check_delta_net(layer, size, random)
        _check_log(layer, size, random)
    _check_convolution(layer, random)


def stored_as(type_name: str, values: Floats) -> tuple[Stored, Floats]:
    """In one of ggml's types, and what that leaves of them."""
    kind = gguf.GGMLQuantizationType[type_name]
    rows = gguf.quantize(values, kind)
    return (type_name, rows), gguf.dequantize(rows, kind).astype(np.float32)


def block_of(type_name: str) -> int:
    return int(gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[type_name]][0])


def random_head(type_name: str, m: int, k: int, random: np.random.Generator) -> tuple[Stored, Floats]:
    """As stored_as, for random weights whose products are about 1."""
    if type_name not in _K_QUANT_SCALES:
        return stored_as(type_name, random.standard_normal((m, k), np.float32) / np.float32(k**0.5))
    # The gguf package cannot write these types, but any bytes are valid beside their F16 scales.
    kind, (places, deviation) = gguf.GGMLQuantizationType[type_name], _K_QUANT_SCALES[type_name]
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(256, size=(m, k // weights, size), dtype=np.uint8)
    scales = blocks.view("<f2")[..., places]
    scales[...] = random.standard_normal(scales.shape) / (deviation * k**0.5)
    rows = blocks.reshape(m, -1)
    return (type_name, rows), gguf.dequantize(rows, kind).astype(np.float32)


def _require(right: bool | np.bool_, fault: str) -> None:
    if not right:
        raise ArithmeticError(f"error: {fault}")


def _check_rows(layer: Layer, random: np.random.Generator) -> None:
    x, other = random.standard_normal((2, 2048), np.float32)
    for block in (4, 128, 512, 1024):
        found, expected = layer.rotate(block, x, np.sign(other)), reference.rotate(block, x, np.sign(other))
        _require(np.array_equal(found, expected), f"blocks of {block} values are rotated wrongly")

    x, other = x[:1371] * np.float32(30), other[:1371]
    for weights in (other, None):
        found, expected = layer.normalize(x, weights, 1e-5), reference.normalize(x, weights, 1e-5)
        _require(np.array_equal(found, expected), "the norm is wrong")
    for name in filter(None, abi.GATES):
        _require(
            np.array_equal(layer.gate(name, x, other), reference.gate(name, x, other)), f"{name} is wrong"
        )


def _check_attention(layer: Layer, arithmetic: Arithmetic, depth: int, random: np.random.Generator) -> None:
    tokens, keys = 7, 290
    mask = np.where(np.arange(keys) <= np.arange(keys - tokens, keys)[:, None], 0, -np.inf)[None]
    mask[..., 3:150] = -np.inf
    halves = mask.astype(np.float16)
    for type_name in ("F16", "Q8_0") if depth % 32 == 0 else ("F16",):
        k, v = (
            stored_as(type_name, cache)[0]
            for cache in random.standard_normal((2, 1, keys, 1, depth), np.float32)
        )
        packed = layer.pack(k, False, depth), layer.pack(v, True, depth)
        read = [(type_name, layer.unpack(each, k[1])) for each in packed]
        for group in (1, 2, 3, 4):  # each has code of its own for one token
            q = random.standard_normal((1, tokens, group, depth), np.float32)
            batch = layer.attention(q, k, v, halves, depth**-0.5, 1)
            expected = attention_reference.attention(q, k, v, halves, depth**-0.5, arithmetic)
            alone = layer.attention(q[:, :1], packed[0], packed[1], halves[:, :1], depth**-0.5, 2)
            restored = layer.attention(q, read[0], read[1], halves, depth**-0.5, 2)
            _require(
                np.abs(batch - expected).max() < TOLERANCE
                and np.array_equal(alone, batch[:, :1])
                and np.array_equal(restored, batch),
                f"attention is wrong for heads of {depth} values in {type_name}",
            )


def _check_head(layer: Layer, random: np.random.Generator) -> None:
    for type_name in abi.TYPES:
        block = block_of(type_name)
        k = 2 * block if block > 1 else 163
        x, (stored, weights) = (
            random.standard_normal((29, k), np.float32),
            random_head(type_name, 35, k, random),
        )
        batch = layer.head(stored, x, 2)
        error = np.abs(batch - reference.head(weights, x, block)).max()
        # Each count of tokens up to four has code of its own.
        alike = all(np.array_equal(layer.head(stored, x[-n:], 1), batch[-n:]) for n in range(1, 5))
        _require(error < TOLERANCE and alike, f"a head in {type_name} is wrong")


def _check_log(layer: Layer, size: int, random: np.random.Generator) -> None:
    """Of four tokens, the first is certain. The drafts come in two batches, and the last is taken back."""
    q, k = random.standard_normal((2, 1, 4, 2, size), np.float32) / np.float32(size**0.5)
    gates, beta = random.random((2, 1, 4, 4, 1), np.float32)
    inputs = (q, k, random.standard_normal((1, 4, 4, size), np.float32), -gates, beta)
    before = random.standard_normal((1, 4, size, size), np.float32)
    y, states = layer.delta_net(inputs, before, 4, 1)

    def part(start: int, end: int) -> tuple[Floats, ...]:
        return tuple(np.ascontiguousarray(each[:, start:end]) for each in inputs)

    empty = np.empty((0, 6 * size + 4), np.float32)
    first, stored, log = layer.logged_delta_net(part(0, 2), before, empty, 1, 3)
    second, stored, more = layer.logged_delta_net(part(2, 4), stored, log, 0, 2)
    again, after, _ = layer.logged_delta_net(part(3, 4), stored, np.vstack([log, more[:1]]), 3, 3)
    _require(
        np.array_equal(np.hstack([first, second, again]), y[:, [0, 1, 2, 3, 3]])
        and np.array_equal([after, stored], states[[0, 3]]),
        f"the delta net's log is wrong for heads of {size} values",
    )


def _check_delta_net(layer: Layer, size: int, random: np.random.Generator) -> None:
    q, k = random.standard_normal((2, 2, 3, 2, size), np.float32) / np.float32(size**0.5)
    gates, beta = random.random((2, 2, 3, 4, 1), np.float32)
    inputs = (q, k, random.standard_normal((2, 3, 4, size), np.float32), -gates, beta)
    before = random.standard_normal((2, 4, size, size), np.float32)
    (y, after), (expected, states) = (
        layer.delta_net(inputs, before, 2, 3),
        reference.delta_net(*inputs, before),
    )
    _require(
        np.abs(y - expected).max() < TOLERANCE and np.abs(after - states[:0:-1]).max() < TOLERANCE,
        f"the delta net is wrong for heads of {size} values",
    )


def _check_convolution(layer: Layer, random: np.random.Generator) -> None:
    taps = random.standard_normal((1120, 4), np.float32)
    for tokens, kept in ((1, 3), (9, 7)):
        joined = random.standard_normal((2, len(taps), 3 + tokens), np.float32)
        y, after = layer.convolve(
            joined[..., :3].copy(), joined[..., 3:].swapaxes(1, 2).copy(), taps, kept, 2
        )
        _require(
            np.array_equal(y, reference.convolve(joined, taps))
            and np.array_equal(after, joined[..., -kept:]),
            "the convolution is wrong",
        )


def _check_encoder(layer: Layer, random: np.random.Generator) -> None:
    for type_name in LINEAR_TYPES:
        k = 160 + 3 * (block_of(type_name) == 1)
        stored, weights = random_head(type_name, 35, k, random)
        x, bias, residual = (random.standard_normal(shape, np.float32) for shape in ((7, k), 35, (7, 35)))
        expected = reference.gelu(x.astype(np.float64) @ weights.T + bias) + residual
        error = np.abs(layer.linear(stored, x, bias, True, residual, 2) - expected).max()
        _require(error < LINEAR_TOLERANCE, f"an encoder's product in {type_name} is wrong")

    q, *cache = random.standard_normal((3, 1, 70, 2, 72), np.float32)
    (k_rows, k_floats), (v_rows, v_floats) = (stored_as("F16", each) for each in cache)
    expected = reference.attention(q, k_floats, v_floats, np.zeros((1, 70, 70), np.float16), 0.1)
    error = np.abs(layer.full_attention(q, k_rows, v_rows, 0.1, 2) - expected).max()
    _require(error < TOLERANCE, "an encoder's attention is wrong")
