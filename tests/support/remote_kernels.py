"""Calling the kernels in kernel_driver.c, where every array has just its own size."""

import ctypes
import struct
import subprocess
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from tritforge.formats import i2s
from tritforge.kernels import abi
from tritforge.kernels.layer_binding import Layer


class GroupResults(NamedTuple):
    regular: bool
    has_twos: bool
    y: np.ndarray
    last_row: np.ndarray


def _span(array):
    return sum((n - 1) * step for n, step in zip(array.shape, array.strides, strict=True)) + array.itemsize


class RemoteKernels:
    def __init__(self, command, keys):
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._keys, self._lent = keys, []

    def close(self):
        self._process.communicate()
        assert self._process.returncode == 0

    def _call(self, name, *arguments, data=b"", answer=0):
        reals = [each for each in arguments if isinstance(each, float)] or [0]
        numbers = [self._number(each) for each in arguments if not isinstance(each, float)]
        self._process.stdin.write(
            struct.pack("24s6qd", name.encode(), *[*numbers, *[0] * 6][:6], *reals) + data
        )
        self._process.stdin.flush()
        reply = self._process.stdout.read(answer + 8)
        assert len(reply) == answer + 8, f"the driver died with status {self._process.wait()}"
        return reply[:answer] if answer else struct.unpack("q", reply)[0]

    def _number(self, value):
        if isinstance(value, str):
            return self._put(value.encode() + b"\0")
        if isinstance(value, ctypes.Structure):
            return self._put(bytes(value))
        return self._address(value) if isinstance(value, np.ndarray) else value or 0

    def _put(self, data, array=None):
        self._lent.append((self._call("put", len(data), data=data), len(data), array))
        return self._lent[-1][0]

    def _address(self, array):
        return None if array is None else self._put(ctypes.string_at(array.ctypes.data, _span(array)), array)

    def _take(self, size):
        self._lent.append((self._call("take", size), size, None))
        return self._lent[-1][0]

    @contextmanager
    def _lending(self):
        """Afterwards, each array that was sent has what the kernels made of it."""
        yield
        while self._lent:
            address, size, array = self._lent.pop()
            if array is not None and size > 0:
                ctypes.memmove(array.ctypes.data, self._call("get", address, size, answer=size), size)
            self._call("give_back", address, size)

    def __getattr__(self, name):
        """The methods of Layer."""
        functions = SimpleNamespace(**{each: partial(self._call, each) for each, _ in abi.Library._fields_})
        method = getattr(Layer(SimpleNamespace(functions=functions)), name)

        def remotely(*arguments):
            with self._lending(), patch("tritforge.kernels.layer_binding.address", self._address):
                return method(*arguments)

        return remotely

    def quantize(self, x):
        q = np.empty(x.shape, np.int8)
        with self._lending():
            bits = [self._call("quantize", x.shape[1], row, q[i]) for i, row in enumerate(x)]
        return q, np.array(bits, np.int32).view(np.float32)

    def _pack(self, choice, encoding, files, m, k):
        rows = -(-m // 64) * 64
        size = rows * self._call("row_size", choice, k)
        packed = self._take(len(files) * size)
        for number, file in enumerate(files):
            name = "pack_groups" if encoding else "pack"
            self._call(name, encoding or choice, m, k, file, rows, packed + number * size)
        return packed

    def products(self, kernel, matrices, x, *, encoding=None, packed=True, threads=1, ids=None, **fused):
        """Matrices are ternary weights of scale 1, or with an encoding a file's bytes.

        With `ids` [n, used], the one file is [experts, m, bytes] and x is [n, used or 1, k].
        """
        n, k = len(x), x.shape[-1]
        ys = [
            np.full((*((n,) if ids is None else ids.shape), w.shape[-2]), np.nan, np.float32)
            for w in matrices
        ]
        with self._lending():
            choice = self._call("choose", kernel.layout, self._keys[kernel], 1, 1)
            encoded = encoding and self._call("encoding", encoding.name)
            product = abi.Product(
                ctypes.cast(choice, ctypes.POINTER(abi.Choice)), k, n, threads, packed, len(ys)
            )
            product.x, product.x_stride = self._address(x), x[0].size
            product.encoding = ctypes.cast(encoded, ctypes.POINTER(abi.Encoding))
            for number, (weights, y) in enumerate(zip(matrices, ys, strict=True)):
                file, m = weights if encoding else i2s.pack(weights), y.shape[-1]
                each = [file] if ids is None else file
                stored = self._pack(choice, encoded, each, m, k) if packed else self._address(file)
                product.matrices[number] = abi.Matrix(m, 1, stored, self._address(y), y[0].size)
            if ids is not None:
                used, x_slot_stride = ids.shape[1], k * (x.shape[1] > 1)
                routing = abi.Routing(len(matrices[0]), used, self._address(ids), used, x_slot_stride, m)
                product.routing = ctypes.cast(self._number(routing), ctypes.POINTER(abi.Routing))
            # The engine plans the work buffer for one matrix alone.
            alone = abi.Product.from_buffer_copy(product)
            alone.count = 1
            product.work = self._take(self._call("work_size", alone))
            product.norm, product.epsilon = self._address(fused.get("norm")), 1e-5
            product.gate, product.residual = (
                abi.GATES.index(fused.get("gate")),
                self._address(fused.get("residual")),
            )

            there = self._number(product)
            jobs = [self._call("prepare_share", there, thread) for thread in reversed(range(threads))]
            for job in reversed(range(jobs[0])):  # threads finish in any order
                self._call("run_job", there, job, job % threads)
            if self._call("product_merges", there):
                for thread in reversed(range(threads)):
                    self._call("merge_product", there, thread)
        return ys

    def product(self, kernel, weights, x, **options):
        return self.products(kernel, [weights], x, **options)[0]

    def groups(self, kernel, encoding, file, x, **options):
        (m, _), k = file.shape[-2:], x.shape[-1]
        y, row = self.product(kernel, file, x, encoding=encoding, **options), np.empty(k, np.float32)
        with self._lending():
            choice = self._call("choose", kernel.layout, self._keys[kernel], 1, 1)
            encoded, first = self._call("encoding", encoding.name), file.reshape(-1, *file.shape[-2:])[:1]
            regular, twos = (self._call(name, encoded, m * k, first) for name in ("is_regular", "has_twos"))
            self._call("read_row", encoded, k, self._pack(choice, encoded, first, m, k), m - 1, row)
        return GroupResults(bool(regular), bool(twos), y, row)
