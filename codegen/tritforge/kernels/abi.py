"""The structures of templates/tritforge_kernels.h, for ctypes."""

from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_float, c_int, c_size_t, c_void_p

ABI_VERSION = 5  # the TF_ABI_VERSION that these structures mirror
ALIGNMENT = 64
MOST_MATRICES = 4
CHUNK = 128
GATES = (None, "silu", "relu2")  # in the order of tf_gate
TYPES = ("F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_K", "Q6_K")  # and of tf_type
LAYOUT_WITH_TWOS = "q2_0 with twos"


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
        ("has_twos", CFUNCTYPE(c_int, c_size_t, c_void_p)),
        ("pack", CFUNCTYPE(None, c_int, c_int, c_void_p, c_int, c_int, c_void_p)),
        ("read_row", CFUNCTYPE(None, c_int, c_void_p, c_int, c_void_p)),
    )


class Kernel(Structure):
    _fields_ = (("name", c_char_p),)


class Choice(Structure):
    _fields_ = (
        ("layout", POINTER(Layout)),
        ("m", c_int),
        ("k", c_int),
        ("from_tokens", c_int),
        ("kernel", POINTER(Kernel)),
        *((name, c_int) for name in ("job_rows", "job_tokens", "prefetch", "job_columns", "threads")),
        *((name, c_int) for name in ("extra_rows", "extra_tokens", "token_step")),
        ("for_few_rows", c_void_p),
    )


class Routing(Structure):
    _fields_ = (
        ("experts", c_int),
        ("used", c_int),
        ("ids", c_void_p),
        *((name, c_size_t) for name in ("ids_stride", "x_slot_stride", "y_slot_stride")),
    )


class Matrix(Structure):
    _fields_ = (
        ("m", c_int),
        ("scale", c_float),
        ("weights", c_void_p),
        ("y", c_void_p),
        ("y_stride", c_size_t),
    )


class Product(Structure):
    _fields_ = (
        ("choice", POINTER(Choice)),
        *((name, c_int) for name in ("k", "n", "threads", "packed", "count")),
        ("matrices", Matrix * MOST_MATRICES),
        ("x", c_void_p),
        ("x_stride", c_size_t),
        ("work", c_void_p),
        ("encoding", POINTER(Encoding)),
        ("routing", POINTER(Routing)),
        ("norm", c_void_p),
        ("epsilon", c_float),
        ("gate", c_int),
        ("residual", c_void_p),
    )


class Rows(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("type", c_int),
        *((name, c_size_t) for name in ("token_stride", "head_stride", "sequence_stride")),
    )


class Cache(Structure):
    _fields_ = (("data", c_void_p), *((name, c_int) for name in ("type", "depth", "has_values")))


class Attention(Structure):
    _fields_ = (
        *((name, c_int) for name in ("depth", "heads", "kv_heads", "tokens", "keys", "sequences", "threads")),
        ("scale", c_float),
        *((name, Rows) for name in ("q", "k", "v", "mask")),
        *((name, c_void_p) for name in ("y", "work")),
        ("packed", c_int),
    )


class Head(Structure):
    _fields_ = (
        *((name, c_int) for name in ("m", "k", "n", "threads", "type")),
        *((name, c_void_p) for name in ("weights", "x", "y", "work")),
    )


class DeltaLog(Structure):
    _fields_ = (
        ("earlier", c_void_p),
        ("count", c_int),
        ("certain", c_int),
        ("drafts", c_void_p),
        ("spare", c_void_p),
    )


class DeltaNet(Structure):
    _fields_ = (
        *((name, c_int) for name in ("size", "heads", "key_heads", "tokens", "sequences")),
        *((name, Rows) for name in ("q", "k", "v", "gate", "beta")),
        ("before", c_void_p),
        ("after", c_void_p),
        ("kept", c_int),
        ("kept_stride", c_size_t),
        ("y", c_void_p),
        ("log", POINTER(DeltaLog)),
    )


class Convolution(Structure):
    _fields_ = (
        *((name, c_int) for name in ("channels", "tokens", "sequences")),
        *((name, c_void_p) for name in ("before", "x", "taps", "y", "after")),
        ("kept", c_int),
        *((name, c_size_t) for name in ("after_channel_stride", "after_sequence_stride")),
    )


class Linear(Structure):
    _fields_ = (
        *((name, c_int) for name in ("m", "k", "n", "threads", "type")),
        *((name, c_void_p) for name in ("weights", "x", "y", "work", "bias")),
        ("gelu", c_int),
        ("residual", c_void_p),
    )


class FullAttention(Structure):
    _fields_ = (
        *((name, c_int) for name in ("depth", "heads", "tokens", "threads")),
        ("scale", c_float),
        *((name, Rows) for name in ("q", "k", "v")),
        *((name, c_void_p) for name in ("y", "work")),
    )


class Library(Structure):
    _fields_ = (
        ("abi_version", c_int),
        ("isa", c_char_p),
        ("choose", CFUNCTYPE(c_void_p, c_char_p, c_int, c_int, c_int, c_int)),
        ("quantize", CFUNCTYPE(c_float, c_int, c_void_p, c_void_p)),
        ("work_size", CFUNCTYPE(c_size_t, POINTER(Product))),
        ("prepare_share", CFUNCTYPE(c_int, POINTER(Product), c_int)),
        ("run_job", CFUNCTYPE(None, POINTER(Product), c_int, c_int)),
        ("product_merges", CFUNCTYPE(c_int, POINTER(Product))),
        ("merge_product", CFUNCTYPE(None, POINTER(Product), c_int)),
        ("repeat_share", CFUNCTYPE(None, POINTER(Product), c_int, POINTER(c_void_p), c_int, c_void_p)),
        ("encoding", CFUNCTYPE(c_void_p, c_char_p)),
        ("rotate", CFUNCTYPE(None, c_int, c_size_t, c_void_p, c_void_p, c_void_p)),
        ("normalize", CFUNCTYPE(None, c_int, c_void_p, c_void_p, c_float, c_void_p)),
        ("gate", CFUNCTYPE(None, c_int, c_int, c_void_p, c_void_p, c_void_p)),
        ("chunk_size", CFUNCTYPE(c_size_t, c_int, c_int)),
        ("write_cache", CFUNCTYPE(None, POINTER(Cache), c_int, c_int, c_void_p, c_size_t)),
        ("read_cache", CFUNCTYPE(None, POINTER(Cache), c_int, c_int, c_void_p, c_size_t)),
        ("attention_size", CFUNCTYPE(c_size_t, POINTER(Attention))),
        ("attention_jobs", CFUNCTYPE(c_int, POINTER(Attention))),
        ("attend", CFUNCTYPE(None, POINTER(Attention), c_int, c_int)),
        ("attention_merges", CFUNCTYPE(c_int, POINTER(Attention))),
        ("merge_share", CFUNCTYPE(None, POINTER(Attention), c_int)),
        ("head_size", CFUNCTYPE(c_size_t, POINTER(Head))),
        ("prepare_head", CFUNCTYPE(c_int, POINTER(Head), c_int)),
        ("run_head", CFUNCTYPE(None, POINTER(Head), c_int)),
        ("delta_net", CFUNCTYPE(None, POINTER(DeltaNet), c_int, c_int)),
        ("convolve", CFUNCTYPE(None, POINTER(Convolution), c_int, c_int)),
        ("linear_size", CFUNCTYPE(c_size_t, POINTER(Linear))),
        ("prepare_linear", CFUNCTYPE(c_int, POINTER(Linear), c_int)),
        ("run_linear", CFUNCTYPE(None, POINTER(Linear), c_int, c_int)),
        ("full_attention_size", CFUNCTYPE(c_size_t, POINTER(FullAttention))),
        ("full_attention_jobs", CFUNCTYPE(c_int, POINTER(FullAttention))),
        ("attend_fully", CFUNCTYPE(None, POINTER(FullAttention), c_int, c_int)),
    )
