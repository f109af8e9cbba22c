"""A compiled kernel library through ctypes. The structures mirror templates/tritforge_kernels.h."""

import ctypes
from collections.abc import Sequence
from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_float, c_int, c_size_t, c_void_p
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tritforge.architectures.dimensions import Matmul
from tritforge.errors import BuildError
from tritforge.formats import i2s
from tritforge.host import advice
from tritforge.shapes.tiles import ROW_STEP

ABI_VERSION = 2  # the TF_ABI_VERSION that these structures mirror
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
        ("job_tokens", c_int),
    )


class _Product(Structure):
    _fields_ = (
        ("choice", POINTER(_Choice)),
        *((name, c_int) for name in ("m", "k", "n", "threads", "packed")),
        ("scale", c_float),
        ("weights", c_void_p),
        ("x", c_void_p),
        ("x_stride", c_size_t),
        ("y", c_void_p),
        ("y_stride", c_size_t),
        ("work", c_void_p),
        ("encoding", c_void_p),
        ("routing", c_void_p),
    )


class _Library(Structure):
    _fields_ = (
        ("abi_version", c_int),
        ("isa", c_char_p),
        ("choose", CFUNCTYPE(c_void_p, c_char_p, c_int, c_int, c_int)),
        ("quantize", CFUNCTYPE(c_float, c_int, c_void_p, c_void_p)),
        ("work_size", CFUNCTYPE(c_size_t, POINTER(_Product))),
        ("prepare_share", CFUNCTYPE(c_int, POINTER(_Product), c_int)),
        ("run_job", CFUNCTYPE(None, POINTER(_Product), c_int, c_int)),
        ("repeat_share", CFUNCTYPE(None, POINTER(_Product), c_int, POINTER(c_void_p), c_int, c_void_p)),
    )


def aligned(size: int) -> NDArray[np.uint8]:
    """Filled with rubbish, as ggml's work buffer is, so that a kernel cannot lean on zeros."""
    memory = np.full(size + _ALIGNMENT, 0xA5, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size]


def _whole_steps(rows: int) -> int:
    return -(-rows // ROW_STEP) * ROW_STEP


class CompiledKernel:
    """One row of the dispatch table."""

    def __init__(self, library: _Library, choice: _Choice) -> None:
        self.library, self.choice = library, choice
        self._layout, self._kernel = choice.layout.contents, choice.kernel.contents
        self.name: str = self._kernel.name.decode()

    def packed_size(self, shape: Matmul) -> int:
        return int(_whole_steps(shape.m) * self._layout.row_size(shape.k))

    def pack(self, weights: NDArray[np.int8]) -> NDArray[np.uint8]:
        shape = Matmul(*weights.shape)
        source, packed = i2s.pack(weights), aligned(self.packed_size(shape))
        self._layout.pack(*shape, source.ctypes.data, 0, _whole_steps(shape.m), packed.ctypes.data)
        return packed

    def sums(self, weights: NDArray[np.int8], q: NDArray[np.int8]) -> NDArray[np.int32]:
        """The integer part alone: weights [m, k] and activations [tokens, k] give [tokens, m]."""
        (m, k), n = weights.shape, len(q)
        rows, packed = _whole_steps(m), self.pack(weights)
        prepared = aligned(self._kernel.prepared_size(k, n))
        for token, values in enumerate(np.ascontiguousarray(q)):
            self._kernel.prepare(k, n, token, values.ctypes.data, prepared.ctypes.data)

        scratch, sums = aligned(self._kernel.scratch_size(k, n, rows)), aligned(4 * n * rows)
        self._kernel.run(k, n, rows, *(array.ctypes.data for array in (packed, prepared, scratch, sums)))
        return sums.view(np.int32).reshape(n, rows)[:, :m]

    def product(
        self,
        weights: NDArray[np.int8],
        scale: float,
        x: NDArray[np.float32],
        threads: int = 1,
        packed: bool = True,
    ) -> NDArray[np.float32]:
        """The whole product, with the threads' shares done one after another."""
        y = np.full((len(x), len(weights)), np.nan, np.float32)
        product = Product(self, np.ascontiguousarray(x), y, threads, scale, packed)
        product.run(self.pack(weights) if packed else i2s.pack(weights))
        return y


class Product:
    """y = x times some packed weights, as the engine would ask for it."""

    def __init__(
        self,
        kernel: CompiledKernel,
        x: NDArray[np.float32],
        y: NDArray[np.float32],
        threads: int,
        scale: float = 1,
        packed: bool = True,  # or as the file has them
    ) -> None:
        self._library, self._arrays = kernel.library, (x, y)
        (n, k), m = x.shape, y.shape[1]
        self._fields = _Product(ctypes.pointer(kernel.choice), m, k, n, threads, packed, scale)
        self._fields.x, self._fields.x_stride = x.ctypes.data, k
        self._fields.y, self._fields.y_stride = y.ctypes.data, m
        self._work = aligned(self._library.work_size(self._fields))
        self._fields.work = self._work.ctypes.data

    def run(self, packed: NDArray[np.uint8]) -> None:
        self._fields.weights = packed.ctypes.data
        jobs = [self._library.prepare_share(self._fields, thread) for thread in range(self._fields.threads)]
        for job in range(jobs[0]):
            self._library.run_job(self._fields, job, job % self._fields.threads)

    def repeat_share(self, thread: int, addresses: Sequence[int], counters: NDArray[np.int32]) -> None:
        """Returns only once every thread has called it."""
        weights = (c_void_p * len(addresses))(*addresses)
        self._library.repeat_share(self._fields, thread, weights, len(addresses), counters.ctypes.data)


class KernelLibrary:
    def __init__(self, path: Path) -> None:
        remedy = f"run {advice.command('build')}"
        try:
            entry = ctypes.CDLL(str(path)).tritforge_kernels
        except (OSError, AttributeError) as error:
            raise BuildError(f"cannot load the kernels in {path}", str(error), remedy=remedy) from None
        entry.restype = POINTER(_Library)
        self._library = entry().contents
        if self._library.abi_version != ABI_VERSION:
            raise BuildError(
                f"{path} has version {self._library.abi_version} of the kernels' interface, "
                f"and this tritforge needs {ABI_VERSION}",
                remedy=remedy,
            )

    def choose(self, layout: str, shape: Matmul, tokens: int) -> CompiledKernel:
        choice = _Choice.from_address(self._library.choose(layout.encode(), *shape, tokens))
        return CompiledKernel(self._library, choice)

    def packed_size(self, layout: str, shape: Matmul) -> int:
        return self.choose(layout, shape, 1).packed_size(shape)

    def quantize(self, x: NDArray[np.float32]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
        x = np.ascontiguousarray(x)
        q = np.empty(x.shape, np.int8)
        scales = [
            self._library.quantize(len(row), row.ctypes.data, q[i].ctypes.data) for i, row in enumerate(x)
        ]
        return q, np.array(scales, np.float32)
