"""The structures of templates/tritforge_kernels.h, for ctypes."""

from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_float, c_int, c_size_t, c_void_p

ABI_VERSION = 2  # the TF_ABI_VERSION that these structures mirror
ALIGNMENT = 64


class Layout(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("row_size", CFUNCTYPE(c_size_t, c_int)),
        ("pack", CFUNCTYPE(None, c_int, c_int, c_void_p, c_int, c_int, c_void_p)),
    )


class Encoding(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("layout", POINTER(Layout)),
        ("is_regular", CFUNCTYPE(c_int, c_size_t, c_void_p)),
        ("pack", CFUNCTYPE(None, c_int, c_int, c_void_p, c_int, c_int, c_void_p)),
        ("read_row", CFUNCTYPE(None, c_int, c_void_p, c_int, c_void_p)),
    )


class Kernel(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("prepared_size", CFUNCTYPE(c_size_t, c_int, c_int)),
        ("prepare", CFUNCTYPE(None, c_int, c_int, c_int, c_void_p, c_void_p)),
        ("scratch_size", CFUNCTYPE(c_size_t, c_int, c_int, c_int)),
        ("run", CFUNCTYPE(None, c_int, c_int, c_int, c_void_p, c_void_p, c_void_p, c_void_p)),
    )


class Choice(Structure):
    _fields_ = (
        ("layout", POINTER(Layout)),
        ("m", c_int),
        ("k", c_int),
        ("from_tokens", c_int),
        ("kernel", POINTER(Kernel)),
        ("job_rows", c_int),
        ("job_tokens", c_int),
    )


class Routing(Structure):
    _fields_ = (
        ("experts", c_int),
        ("used", c_int),
        ("ids", c_void_p),
        *((name, c_size_t) for name in ("ids_stride", "x_slot_stride", "y_slot_stride")),
    )


class Product(Structure):
    _fields_ = (
        ("choice", POINTER(Choice)),
        *((name, c_int) for name in ("m", "k", "n", "threads", "packed")),
        ("scale", c_float),
        ("weights", c_void_p),
        ("x", c_void_p),
        ("x_stride", c_size_t),
        ("y", c_void_p),
        ("y_stride", c_size_t),
        ("work", c_void_p),
        ("encoding", POINTER(Encoding)),
        ("routing", POINTER(Routing)),
    )


class Library(Structure):
    _fields_ = (
        ("abi_version", c_int),
        ("isa", c_char_p),
        ("choose", CFUNCTYPE(c_void_p, c_char_p, c_int, c_int, c_int)),
        ("quantize", CFUNCTYPE(c_float, c_int, c_void_p, c_void_p)),
        ("work_size", CFUNCTYPE(c_size_t, POINTER(Product))),
        ("prepare_share", CFUNCTYPE(c_int, POINTER(Product), c_int)),
        ("run_job", CFUNCTYPE(None, POINTER(Product), c_int, c_int)),
        ("repeat_share", CFUNCTYPE(None, POINTER(Product), c_int, POINTER(c_void_p), c_int, c_void_p)),
        ("encoding", CFUNCTYPE(c_void_p, c_char_p)),
        ("rotate", CFUNCTYPE(None, c_int, c_size_t, c_void_p, c_void_p, c_void_p)),
    )
