"""Small graphs, built and run through ggml's own interface."""

import ctypes
from ctypes import c_int, c_int64, c_void_p

import numpy as np

from tritforge.formats import i2s
from tritforge.formats.ggml_types import F16, I2_S

F32, I32 = 0, 26
REGULAR_GROUPS, GROUPS_WITH_TWOS = 1 << 29, 1 << 27  # from native/ggml/node-flags.h


class Settings(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("buffer", c_void_p), ("no_alloc", ctypes.c_bool))


class TensorStart(ctypes.Structure):
    _fields_ = (
        ("type", c_int),
        ("buffer", c_void_p),
        ("sizes_and_strides", c_int64 * 8),
        ("op_and_parameters", c_int * 17),
        ("flags", c_int),
        ("sources", c_void_p * 10),
        ("view_source", c_void_p),
        ("view_offset", c_int64),
        ("data", c_void_p),
    )


class Ggml:
    def __init__(self, folder):
        self.library = ctypes.CDLL(str(min(folder.glob("libggml-cpu.*"))))
        self.mark_graph = ctypes.CDLL(str(min(folder.glob("libllama.*")))).tritforge_mark_graph
        self.context = None

    def __getattr__(self, name):
        function = getattr(self.library, f"ggml_{name}")
        function.restype = c_void_p
        return lambda *arguments: c_void_p(function(*arguments))

    def start(self):
        if self.context:
            self.free(self.context)
        self.context = self.init(Settings(64 << 20, None, False))

    def tensor(self, type_id, shape, data):
        tensor = self.new_tensor(self.context, type_id, len(shape), (c_int64 * len(shape))(*shape[::-1]))
        assert self.nbytes(tensor).value == data.nbytes
        ctypes.memmove(self.get_data(tensor), data.tobytes(), data.nbytes)
        return tensor

    def floats(self, array):
        return self.tensor(F16 if array.dtype == np.float16 else F32, array.shape, array)

    def fields(self, tensor):
        found = TensorStart.from_address(tensor.value)
        assert found.data == self.get_data(tensor).value
        return found

    def read(self, tensor, shape):
        data = ctypes.string_at(self.get_data(tensor), 4 * np.prod(shape).item())
        return np.frombuffer(data, np.float32).reshape(shape)

    def ternary_product(self, weights, x):
        stored = np.concatenate([i2s.pack(weights), np.full(8, 0.25, np.float32).view(np.uint8)])
        return self.mul_mat(self.context, self.tensor(I2_S, weights.shape, stored), self.floats(x))

    def graph(self, result, ternary=True):
        """As llama.cpp builds it for a model that has, or lacks, a ternary product somewhere."""
        graph = self.new_graph(self.context)
        if ternary:
            other = self.ternary_product(np.ones((4, 32), np.int8), np.ones((1, 32), np.float32))
            self.build_forward_expand(graph, other)
        self.build_forward_expand(graph, result)
        self.mark_graph(graph)
        return graph

    def is_ours(self, node):
        """ggml asks this before it runs a node itself."""
        ask = self.library.ggml_cpu_extra_work_size
        ask.restype = ctypes.c_bool
        return ask(1, node, ctypes.byref(ctypes.c_size_t()))

    def compute(self, result, shape, threads):
        graph = self.graph(result)
        assert self.is_ours(result)
        self.graph_compute_with_ctx(self.context, graph, c_int(threads))
        return self.read(result, shape)
