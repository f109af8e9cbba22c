"""The rest of a layer through ctypes. The threads' shares are done one after another."""

import numpy as np
from numpy.typing import NDArray

from tritforge.architectures.operations import Floats
from tritforge.kernels import abi
from tritforge.kernels.binding import KernelLibrary, address, aligned

Stored = tuple[str, NDArray[np.generic]]
"""The name of one of ggml's types, and rows in that type."""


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

    def attention(
        self, q: Floats, k: Stored, v: Stored, mask: NDArray[np.float16], scale: float, threads: int
    ) -> Floats:
        (sequences, tokens, heads, depth), (_, keys, kv_heads, _) = q.shape, k[1].shape
        y, inputs = _unwritten(*q.shape), (("F32", q), k, v, ("F16", mask[:, :, None]))
        sizes = (depth, heads, kv_heads, tokens, keys, sequences, threads)
        fields = abi.Attention(*sizes, scale, *(_rows(*each) for each in inputs), address(y))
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
