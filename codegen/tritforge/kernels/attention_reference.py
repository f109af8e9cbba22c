"""What the attention kernels must compute, with each rounding that they make.

A weight that differs in its last bit may round to another whole number. Everything up to that rounding is
therefore float32, in the kernels' order, and only what follows is in doubles.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tritforge.architectures.operations import Floats
from tritforge.kernels.abi import CHUNK
from tritforge.kernels.layer_binding import Stored
from tritforge.kernels.layer_reference import Doubles
from tritforge.targets import Isa

# As in templates/attention/.
_KEY_LENGTH, _QUERY_LENGTH, _WEIGHTS_LENGTH = 65535, 32750, 23000
_KEY_BITS, _VALUE_BITS, _LOWEST_EXPONENT = 15, 13, -24
_NO_SCORE, _NEGLIGIBLE = -1e30, -40
_POWER_SERIES = np.array([0.009570102, 0.05591786, 0.24024745, 0.6931218, 0.99999926], np.float32)
_LOG2_E = np.float32(1.44269504)
_Q8_0_BLOCK = np.dtype([("scale", "<f2"), ("numbers", "i1", 32)])


class Arithmetic(NamedTuple):
    """How one instruction set rounds."""

    in_integers: bool  # whether queries and weights are rounded to 16 bits
    fused: bool  # whether a product is added before it is rounded
    lanes: int

    @classmethod
    def of(cls, isa: Isa) -> "Arithmetic":
        return cls(isa.architecture == "x86_64", isa.architecture is not None, isa.vector_bytes // 4)

    def product(self, a: Floats, b: Floats) -> Doubles:
        """As it goes into a sum."""
        return a.astype(np.float64) * b if self.fused else (a * b).astype(np.float64)

    def factors(self, x: Floats, unit: Floats) -> Doubles:
        scaled = self.product(x, np.float32(1) / unit)
        return np.rint(scaled) if self.in_integers else scaled

    def unit(self, x: Floats, length: int) -> Floats:
        """What 1 is worth once each row has this length. Lanes are summed apart, and then in a tree."""
        sums = np.zeros((*x.shape[:-1], self.lanes), np.float32)
        for start in range(0, x.shape[-1], self.lanes):
            part = x[..., start : start + self.lanes]
            sums[..., : part.shape[-1]] += self.product(part, part)
        for _ in range(2):
            sums = sums[..., ::2] + sums[..., 1::2]
        while half := sums.shape[-1] // 2:
            sums = sums[..., :half] + sums[..., half:]
        unit: Floats = np.sqrt(sums + np.float32(1e-30)) * np.float32(1 / length)
        return unit

    def power_of_two(self, x: Floats) -> Floats:
        kept = np.maximum(x, np.float32(_NEGLIGIBLE))
        whole, series = np.rint(kept), np.full_like(x, _POWER_SERIES[0])
        for term in _POWER_SERIES[1:]:
            series = (self.product(series, kept - whole) + term).astype(np.float32)
        return np.where(x < _NEGLIGIBLE, np.float32(0), np.ldexp(series, whole.astype(np.int32)))


def _f16_scales(rows: Doubles, has_values: bool) -> Doubles:
    """The lowest power of two in which a row fits its bits, and a key its length too."""
    top = np.frexp(np.maximum(np.abs(rows).max(axis=-1, keepdims=True), 2.0**-15))[1]
    scales: Doubles = 2.0 ** np.maximum(top - (_VALUE_BITS if has_values else _KEY_BITS), _LOWEST_EXPONENT)
    while not has_values:
        too_long = np.linalg.norm(np.rint(rows / scales), axis=-1, keepdims=True) > _KEY_LENGTH
        if not too_long.any():
            break
        scales[too_long] *= 2
    return scales


def _blocks(cache: Stored, has_values: bool) -> list[tuple[Doubles, Floats]]:
    """Whole numbers [sequences, heads, keys, columns] and their scales [sequences, heads, 1, keys]."""
    type_name, rows = cache[0], cache[1].swapaxes(1, 2)
    if type_name == "F16":
        exact = rows.astype(np.float64)
        scales = _f16_scales(exact, has_values)
        return [(np.rint(exact / scales), scales.astype(np.float32).swapaxes(2, 3))]
    return [
        (block["numbers"].astype(np.float64), block["scale"].astype(np.float32)[:, :, None])
        for block in np.moveaxis(np.ascontiguousarray(rows).view(_Q8_0_BLOCK), 3, 0)
    ]


def _scores(q: Floats, k: Stored, scale: float, arithmetic: Arithmetic) -> Floats:
    """As exponents of two, for queries [sequences, key-value heads, rows, depth]."""
    unit, blocks = arithmetic.unit(q, _QUERY_LENGTH), _blocks(k, False)
    queries = np.split(arithmetic.factors(q, unit), len(blocks), axis=3)
    scores = np.zeros((*q.shape[:3], k[1].shape[1]), np.float32)
    for columns, (numbers, scales) in zip(queries, blocks, strict=True):
        scores += arithmetic.product((columns @ numbers.swapaxes(2, 3)).astype(np.float32), scales)
    return scores * (unit * np.float32(scale) * _LOG2_E)


def attention(
    q: Floats, k: Stored, v: Stored, mask: NDArray[np.float16], scale: float, arithmetic: Arithmetic
) -> Doubles:
    """Arrays are as layer_reference.attention has them."""
    (sequences, tokens, heads, depth), (_, keys, kv_heads, _) = q.shape, k[1].shape
    scores = _scores(q.swapaxes(1, 2).reshape(sequences, kv_heads, -1, depth), k, scale, arithmetic)
    scores += np.tile(mask[:, None].astype(np.float32) * _LOG2_E, (heads // kv_heads, 1))
    values = _blocks(v, True)
    largest = np.max([scales for _, scales in values], axis=0)
    highest = scores.max(axis=3, keepdims=True, initial=_NO_SCORE).astype(np.float64)

    y, total = np.zeros((*scores.shape[:3], depth)), np.zeros_like(highest)
    for start in range(0, keys, CHUNK):
        chunk = slice(start, start + CHUNK)
        top = np.rint(scores[..., chunk].max(axis=3, keepdims=True, initial=_NO_SCORE))
        weights, share = arithmetic.power_of_two(scores[..., chunk] - top), np.exp2(top - highest)
        unit = arithmetic.unit(weights * largest[..., chunk], _WEIGHTS_LENGTH)
        for columns, (numbers, scales) in zip(np.split(y, len(values), axis=3), values, strict=True):
            factors = arithmetic.factors(weights * scales[..., chunk], unit)
            columns += factors @ numbers[:, :, chunk] * unit * share
        total += weights.sum(axis=3, keepdims=True, dtype=np.float64) * share
    y /= np.maximum(total, 1e-300)
    return y.reshape(sequences, heads, tokens, depth).swapaxes(1, 2)
