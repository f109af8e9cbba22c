"""A compiled kernel library through ctypes. The structures mirror templates/tritforge_kernels.h."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_float, c_int, c_size_t, c_void_p
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tritforge import i2s
from tritforge.shapes.dimensions import Matmul
from tritforge.shapes.tiles import ROW_STEP

_ALIGNMENT = 64


class _Layout(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("row_size", CFUNCTYPE(c_size_t, c_int)),
        ("pack", CFUNCTYPE(None, c_int, c_int, c_void_p, c_int, c_int, c_void_p)),
    )


class _Kernel(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("prepared_size", CFUNCTYPE(c_size_t, c_int, c_int)),
        ("prepare", CFUNCTYPE(None, c_int, c_int, c_int, c_void_p, c_void_p)),
        ("scratch_size", CFUNCTYPE(c_size_t, c_int, c_int, c_int)),
        ("run", CFUNCTYPE(None, c_int, c_int, c_int, c_void_p, c_void_p, c_void_p, c_void_p)),
    )


class _Choice(Structure):
    _fields_ = (
        ("layout", POINTER(_Layout)),
        ("m", c_int),
        ("k", c_int),
        ("from_tokens", c_int),
        ("kernel", POINTER(_Kernel)),
        ("job_rows", c_int),
    )


class _Library(Structure):
    _fields_ = (
        ("abi_version", c_int),
        ("isa", c_char_p),
        ("choose", CFUNCTYPE(c_void_p, c_char_p, c_int, c_int, c_int)),
        ("quantize", CFUNCTYPE(c_float, c_int, c_void_p, c_void_p)),
        ("rescale", CFUNCTYPE(None, c_int, c_void_p, c_float, c_void_p)),
    )


def _aligned(size: int) -> NDArray[np.uint8]:
    """Filled with rubbish, as ggml's work buffer is, so that a kernel cannot lean on zeros."""
    memory = np.full(size + _ALIGNMENT, 0xA5, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size]


class CompiledKernel:
    def __init__(self, choice: _Choice) -> None:
        self._layout, self._kernel = choice.layout.contents, choice.kernel.contents
        self.name: str = self._kernel.name.decode()
        self.job_rows: int = choice.job_rows

    def sums(self, weights: NDArray[np.int8], q: NDArray[np.int8]) -> NDArray[np.int32]:
        """Pack, prepare and run: weights [m, k] and activations [tokens, k] give [tokens, m]."""
        (m, k), n = weights.shape, len(q)
        rows = -(-m // ROW_STEP) * ROW_STEP
        source, packed = i2s.pack(weights), _aligned(rows * self._layout.row_size(k))
        self._layout.pack(m, k, source.ctypes.data, 0, rows, packed.ctypes.data)

        prepared = _aligned(self._kernel.prepared_size(k, n))
        for token, values in enumerate(np.ascontiguousarray(q)):
            self._kernel.prepare(k, n, token, values.ctypes.data, prepared.ctypes.data)

        scratch, sums = _aligned(self._kernel.scratch_size(k, n, rows)), _aligned(4 * n * rows)
        self._kernel.run(k, n, rows, *(array.ctypes.data for array in (packed, prepared, scratch, sums)))
        return sums.view(np.int32).reshape(n, rows)[:, :m]


class KernelLibrary:
    def __init__(self, path: Path) -> None:
        entry = ctypes.CDLL(str(path)).tritforge_kernels
        entry.restype = POINTER(_Library)
        self._library = entry().contents

    def choose(self, layout: str, shape: Matmul, tokens: int) -> CompiledKernel:
        return CompiledKernel(_Choice.from_address(self._library.choose(layout.encode(), *shape, tokens)))

    def quantize(self, x: NDArray[np.float32]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
        x = np.ascontiguousarray(x)
        q = np.empty(x.shape, np.int8)
        scales = [
            self._library.quantize(len(row), row.ctypes.data, q[i].ctypes.data) for i, row in enumerate(x)
        ]
        return q, np.array(scales, np.float32)

    def rescale(self, sums: NDArray[np.int32], factor: float) -> NDArray[np.float32]:
        sums = np.ascontiguousarray(sums)
        y = np.empty(sums.shape, np.float32)
        self._library.rescale(sums.size, sums.ctypes.data, factor, y.ctypes.data)
        return y
