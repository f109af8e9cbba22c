"""The rest of a layer through ctypes. The threads' shares are done one after another."""

import ctypes
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tritforge.architectures.operations import Floats
from tritforge.kernels import abi
from tritforge.kernels.binding import KernelLibrary, address, aligned

Stored = tuple[str, NDArray[np.generic]]
"""The name of one of ggml's types, and rows in that type."""


class Packed(NamedTuple):
    """A cache as attention reads it."""

    type_name: str
    heads: NDArray[np.generic]  # [sequences, 1, heads, bytes]
    has_values: bool
    depth: int


def _rows(type_name: str, array: NDArray[np.generic]) -> abi.Rows:
    sequences, tokens, heads, _ = array.strides
    return abi.Rows(address(array), abi.TYPES.index(type_name), tokens, heads, sequences)


def _unwritten(*shape: int) -> Floats:
    return np.full(shape, np.nan, np.float32)


class Layer:
    """Arrays are as layer_reference.py has them."""

    def __init__(self, library: KernelLibrary) -> None:
        self._library = library.functions

    def rotate(self, block: int, x: Floats, signs: Floats | None) -> Floats:
        y = _unwritten(*x.shape)
        self._library.rotate(block, x.size, address(x), address(signs), address(y))
        return y

    def normalize(self, x: Floats, weights: Floats | None, epsilon: float) -> Floats:
        y = _unwritten(*x.shape)
        self._library.normalize(x.size, address(x), address(weights), epsilon, address(y))
        return y

    def gate(self, name: str, x: Floats, up: Floats) -> Floats:
        y = _unwritten(*x.shape)
        self._library.gate(abi.GATES.index(name), x.size, address(x), address(up), address(y))
        return y

    def pack(self, cache: Stored, has_values: bool, depth: int) -> Packed:
        (type_name, rows), (sequences, cells, heads, _) = cache, cache[1].shape
        size = self._library.chunk_size(abi.TYPES.index(type_name), depth) * -(-cells // abi.CHUNK)
        packed = Packed(type_name, np.zeros((sequences, 1, heads, size), np.uint8), has_values, depth)
        self._move(self._library.write_cache, packed, rows)
        return packed

    def unpack(self, packed: Packed, like: NDArray[np.generic]) -> NDArray[np.generic]:
        rows = np.zeros_like(like)
        self._move(self._library.read_cache, packed, rows)
        return rows

    def _move(self, function: Callable[..., None], packed: Packed, rows: NDArray[np.generic]) -> None:
        heads, plain = _rows(packed.type_name, packed.heads), _rows(packed.type_name, rows)
        for sequence, head in np.ndindex(len(rows), rows.shape[2]):
            there, here = (
                each.data + sequence * each.sequence_stride + head * each.head_stride
                for each in (heads, plain)
            )
            cache = abi.Cache(there, heads.type, packed.depth, packed.has_values)
            function(cache, 0, rows.shape[1], here, plain.token_stride)

    def attention(
        self,
        q: Floats,
        k: Stored | Packed,
        v: Stored | Packed,
        mask: NDArray[np.float16],
        scale: float,
        threads: int,
    ) -> Floats:
        (sequences, tokens, heads, depth), kv_heads, keys = q.shape, k[1].shape[2], mask.shape[2]
        y, inputs = _unwritten(*q.shape), (("F32", q), k, v, ("F16", mask[:, :, None]))
        sizes = (depth, heads, kv_heads, tokens, keys, sequences, threads)
        fields = abi.Attention(*sizes, scale, *(_rows(each[0], each[1]) for each in inputs), address(y))
        fields.packed = isinstance(k, Packed)
        work = aligned(self._library.attention_size(fields))
        fields.work = address(work)
        for job in range(self._library.attention_jobs(fields)):
            self._library.attend(fields, job, job % threads)
        for thread in range(threads * self._library.attention_merges(fields)):
            self._library.merge_share(fields, thread)
        return y

    def head(self, weights: Stored, x: Floats, threads: int) -> Floats:
        (type_name, rows), (n, k) = weights, x.shape
        y = _unwritten(n, len(rows))
        fields = abi.Head(len(rows), k, n, threads, abi.TYPES.index(type_name), *map(address, (rows, x, y)))
        work = aligned(self._library.head_size(fields))
        fields.work = address(work)
        jobs = [self._library.prepare_head(fields, thread) for thread in range(threads)]
        for job in range(jobs[0]):
            self._library.run_head(fields, job)
        return y

    def delta_net(
        self, inputs: tuple[Floats, ...], before: Floats, kept: int, threads: int
    ) -> tuple[Floats, Floats]:
        """Takes q, k, v, the gates and beta. Returns y, and the last `kept` states from the last one back."""
        sequences, tokens, heads, size = inputs[2].shape
        y, after = _unwritten(*inputs[2].shape), _unwritten(kept, *before.shape)
        fields = abi.DeltaNet(
            *(size, heads, inputs[1].shape[2], tokens, sequences),
            *(_rows("F32", each) for each in inputs),
            *(address(before), address(after), kept, before.size, address(y)),
        )
        for thread in range(threads):
            self._library.delta_net(fields, thread, threads)
        return y, after

    def logged_delta_net(
        self, inputs: tuple[Floats, ...], before: Floats, earlier: Floats, certain: int, threads: int
    ) -> tuple[Floats, Floats, Floats]:
        """One sequence, after the `earlier` entries of a log. Returns y, the stored state and new entries."""
        _, tokens, heads, size = inputs[2].shape
        y, after, spare = _unwritten(*inputs[2].shape), _unwritten(*before.shape), _unwritten(*before.shape)
        drafts = _unwritten(min(tokens, len(earlier) + tokens - certain), earlier.shape[1])
        log = abi.DeltaLog(address(earlier), len(earlier), certain, address(drafts), address(spare))
        fields = abi.DeltaNet(
            *(size, heads, inputs[1].shape[2], tokens, 1),
            *(_rows("F32", each) for each in inputs),
            *(address(before), address(after), 1, 0, address(y)),
            ctypes.cast(address(np.frombuffer(memoryview(log), np.uint8)) or 0, ctypes.POINTER(abi.DeltaLog)),
        )
        for thread in range(threads):
            self._library.delta_net(fields, thread, threads)
        return y, after, drafts

    def convolve(
        self, before: Floats, x: Floats, taps: Floats, kept: int, threads: int
    ) -> tuple[Floats, Floats]:
        """Returns y, and each channel's last `kept` inputs."""
        sequences, tokens, channels = x.shape
        y, after = _unwritten(*x.shape), _unwritten(sequences, channels, kept)
        arrays = map(address, (before, x, taps, y, after))
        fields = abi.Convolution(channels, tokens, sequences, *arrays, kept, kept, channels * kept)
        for thread in range(threads):
            self._library.convolve(fields, thread, threads)
        return y, after

    def linear(
        self,
        weights: Stored,
        x: Floats,
        bias: Floats | None,
        gelu: bool,
        residual: Floats | None,
        threads: int,
    ) -> Floats:
        (type_name, rows), (n, k) = weights, x.shape
        y = _unwritten(n, len(rows))
        fields = abi.Linear(len(rows), k, n, threads, abi.TYPES.index(type_name), *map(address, (rows, x, y)))
        work = aligned(self._library.linear_size(fields))
        fields.work, fields.bias, fields.residual = map(address, (work, bias, residual))
        fields.gelu = gelu
        jobs = [self._library.prepare_linear(fields, thread) for thread in range(threads)]
        for job in range(jobs[0]):
            self._library.run_linear(fields, job, job % threads)
        return y

    def full_attention(self, q: Floats, k: Stored, v: Stored, scale: float, threads: int) -> Floats:
        (_, tokens, heads, depth), y = q.shape, _unwritten(*q.shape)
        inputs = (_rows(*each) for each in (("F32", q), k, v))
        fields = abi.FullAttention(depth, heads, tokens, threads, scale, *inputs, address(y))
        work = aligned(self._library.full_attention_size(fields))
        fields.work = address(work)
        for job in range(self._library.full_attention_jobs(fields)):
            self._library.attend_fully(fields, job, job % threads)
        return y
