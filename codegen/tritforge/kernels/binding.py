"""A compiled kernel library through ctypes."""

import ctypes
from collections.abc import Sequence
from copy import copy
from ctypes import POINTER, c_void_p
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tritforge.architectures.dimensions import Matmul
from tritforge.errors import BuildError
from tritforge.formats import i2s
from tritforge.formats.groups import KERNEL_ENCODINGS
from tritforge.host import advice
from tritforge.host.commands import raise_if_blocked
from tritforge.kernels import abi
from tritforge.shapes.tiles import GROUP_LAYOUTS, ROW_STEP


def aligned(size: int) -> NDArray[np.uint8]:
    """Filled with rubbish, as ggml's work buffer is, so that a kernel cannot lean on zeros."""
    memory = np.full(size + abi.ALIGNMENT, 0xA5, np.uint8)
    start = -memory.ctypes.data % abi.ALIGNMENT
    return memory[start : start + size]


def address(array: NDArray[np.generic] | None) -> int | None:
    return None if array is None else int(array.ctypes.data)


def _whole_steps(rows: int) -> int:
    return -(-rows // ROW_STEP) * ROW_STEP


class CompiledKernel:
    """One row of the dispatch table. All but its size is for I2_S; GroupKernel has the rest."""

    def __init__(self, library: abi.Library, choice: abi.Choice) -> None:
        self.library, self.choice = library, choice
        self._layout = choice.layout.contents
        self.name: str = choice.kernel.contents.name.decode()

    def with_jobs(self, **sizes: int) -> "CompiledKernel":
        """The same code with other values for some fields of its row, which takes no compiler."""
        other = copy(self)
        other.choice = abi.Choice.from_buffer_copy(self.choice)
        for name, value in sizes.items():
            setattr(other.choice, name, value)
        return other

    def packed_size(self, shape: Matmul) -> int:
        return int(_whole_steps(shape.m) * self._layout.row_size(shape.k))

    def pack(self, weights: NDArray[np.int8]) -> NDArray[np.uint8]:
        shape = Matmul(*weights.shape)
        source, packed = i2s.pack(weights), aligned(self.packed_size(shape))
        self._layout.pack(*shape, source.ctypes.data, 0, _whole_steps(shape.m), packed.ctypes.data)
        return packed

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
        product = Product(self, np.ascontiguousarray(x), [y], threads, scale, packed)
        product.run(self.pack(weights) if packed else i2s.pack(weights))
        return y


class GroupKernel(CompiledKernel):
    """A row of the dispatch table for weights in groups, which come as the bytes of one type of file."""

    def __init__(self, library: abi.Library, choice: abi.Choice, encoding: str) -> None:
        super().__init__(library, choice)
        self.encoding = abi.Encoding.from_address(library.encoding(encoding.encode()))
        self._format = KERNEL_ENCODINGS[encoding]

    def _shape_of(self, file: NDArray[np.uint8]) -> Matmul:
        return Matmul(file.shape[-2], file.shape[-1] // self._format.block_bytes * self._format.block_weights)

    def has_twos(self, file: NDArray[np.uint8]) -> bool:
        m, k = self._shape_of(file)
        return bool(self.encoding.has_twos(m * k, file.ctypes.data))

    def pack(self, weights: NDArray[np.int8]) -> NDArray[np.uint8]:
        scales = np.ones((len(weights), weights.shape[1] // self._format.block_weights), np.float16)
        return self.repack(self._format.pack(weights, scales))

    def repack(self, file: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """One matrix [m, bytes], or those of the experts [experts, m, bytes]."""
        shape, matrices = self._shape_of(file), file.reshape(-1, *file.shape[-2:])
        packed = aligned(len(matrices) * self.packed_size(shape))
        for source, target in zip(matrices, np.split(packed, len(matrices)), strict=True):
            self.encoding.pack(*shape, source.ctypes.data, 0, _whole_steps(shape.m), target.ctypes.data)
        return packed

    def read_rows(self, file: NDArray[np.uint8]) -> NDArray[np.float32]:
        """The weights as the engine looks them up once they are packed."""
        packed, weights = self.repack(file), np.empty(self._shape_of(file), np.float32)
        for number, row in enumerate(weights):
            self.encoding.read_row(len(row), packed.ctypes.data, number, row.ctypes.data)
        return weights

    def product_of_file(
        self,
        file: NDArray[np.uint8],
        x: NDArray[np.float32],
        threads: int = 1,
        packed: bool = True,
        ids: NDArray[np.int32] | None = None,
    ) -> NDArray[np.float32]:
        """With `ids` [n, used], the file has experts, x is [n, used or 1, k], and y is [n, used, m]."""
        y = np.full((*((len(x),) if ids is None else ids.shape), file.shape[-2]), np.nan, np.float32)
        routes = None if ids is None else (len(file), ids)
        product = Product(self, np.ascontiguousarray(x), [y], threads, packed=packed, routes=routes)
        product.run(self.repack(file) if packed else file)
        return y


class Product:
    """Each y = x times some packed weights, as the engine would ask for it."""

    def __init__(
        self,
        kernel: CompiledKernel,
        x: NDArray[np.float32],
        ys: Sequence[NDArray[np.float32]],
        threads: int,
        scale: float = 1,
        packed: bool = True,  # or as the file has them
        routes: tuple[int, NDArray[np.int32]] | None = None,  # the number of experts, and each token's
        *,
        norm: tuple[NDArray[np.float32], float] | None = None,  # its weights and its epsilon
        gate: str | None = None,
        residual: NDArray[np.float32] | None = None,
    ) -> None:
        self._library, self._arrays = kernel.library, (kernel, x, ys, routes, norm, residual)
        n, k, m = len(x), x.shape[-1], ys[0].shape[-1]
        self._fields = abi.Product(ctypes.pointer(kernel.choice), k, n, threads, packed, len(ys))
        self._fields.x, self._fields.x_stride = x.ctypes.data, x[0].size
        for number, y in enumerate(ys):
            self._fields.matrices[number] = abi.Matrix(y.shape[-1], scale, None, y.ctypes.data, y[0].size)
        self._fields.gate, self._fields.residual = abi.GATES.index(gate), address(residual)
        if norm:
            self._fields.norm, self._fields.epsilon = norm[0].ctypes.data, norm[1]
        if isinstance(kernel, GroupKernel):
            self._fields.encoding = ctypes.pointer(kernel.encoding)
        if routes:
            (experts, ids), x_slot_stride = routes, k * (x.shape[1] > 1)
            routing = abi.Routing(experts, ids.shape[1], ids.ctypes.data, ids.shape[1], x_slot_stride, m)
            self._fields.routing = ctypes.pointer(routing)
        self._work = aligned(self._library.work_size(self._fields))
        self._fields.work = self._work.ctypes.data

    def run(self, *packed: NDArray[np.uint8]) -> None:
        self.set_weights(*(weights.ctypes.data for weights in packed))
        threads = range(self._fields.threads)
        jobs = [self.prepare_share(thread) for thread in threads]
        for job in range(jobs[0]):
            self.run_job(job, job % len(threads))
        if self.merges:
            for thread in threads:
                self.merge_share(thread)

    def set_weights(self, *addresses: int) -> None:
        for number, weights in enumerate(addresses):
            self._fields.matrices[number].weights = weights

    def prepare_share(self, thread: int) -> int:
        return int(self._library.prepare_share(self._fields, thread))

    def run_job(self, job: int, thread: int) -> None:
        self._library.run_job(self._fields, job, thread)

    @property
    def merges(self) -> bool:
        return bool(self._library.product_merges(self._fields))

    def merge_share(self, thread: int) -> None:
        self._library.merge_product(self._fields, thread)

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
            raise_if_blocked(getattr(error, "winerror", 0), str(path))
            raise BuildError(f"cannot load the kernels in {path}", str(error), remedy=remedy) from None
        entry.restype = POINTER(abi.Library)
        self._library: abi.Library = entry().contents
        if self._library.abi_version != abi.ABI_VERSION:
            raise BuildError(
                f"{path} has version {self._library.abi_version} of the kernels' interface, "
                f"and this tritforge needs {abi.ABI_VERSION}",
                remedy=remedy,
            )

    @property
    def functions(self) -> abi.Library:
        return self._library

    def choose(self, layout: str, shape: Matmul, tokens: int, threads: int = 0) -> CompiledKernel:
        """Without `threads`, the tiles that serve only some number of them are passed over."""
        if layout in GROUP_LAYOUTS:  # each is named after one of its encodings
            return self.choose_for_file(layout, shape, tokens, threads=threads)
        choice = abi.Choice.from_address(self._library.choose(layout.encode(), *shape, tokens, threads))
        return CompiledKernel(self._library, choice)

    def choose_for_file(
        self, encoding: str, shape: Matmul, tokens: int, twos: bool = False, threads: int = 0
    ) -> GroupKernel:
        layout = abi.LAYOUT_WITH_TWOS if twos else KERNEL_ENCODINGS[encoding].layout
        choice = self._library.choose(layout.encode(), *shape, tokens, threads)
        return GroupKernel(self._library, abi.Choice.from_address(choice), encoding)

    def packed_size(self, layout: str, shape: Matmul) -> int:
        return self.choose(layout, shape, 1).packed_size(shape)

    def quantize(self, x: NDArray[np.float32]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
        x = np.ascontiguousarray(x)
        q = np.empty(x.shape, np.int8)
        scales = [
            self._library.quantize(len(row), row.ctypes.data, q[i].ctypes.data) for i, row in enumerate(x)
        ]
        return q, np.array(scales, np.float32)
