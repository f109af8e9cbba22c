"""The memory that a run takes, worked out from the file's header as llama.cpp will allocate it."""

from dataclasses import dataclass

from tritforge.architectures.dimensions import MAX_ENGINE_LAYERS
from tritforge.formats.ggml_types import I2_S, KERNEL_GROUP
from tritforge.formats.gguf_header import Array, Header
from tritforge.formats.layouts import GROUP_RIVALS, I2_S_RIVALS, LAYOUT_BY_NAME
from tritforge.formats.weight_formats import format_of
from tritforge.runtime.traits import has_draft_block, keeps_whole_windows

BUFFERS = 400_000_000
"""Beside weights and caches: the programs, the tokenizer and the activations of a batch."""

_BATCH = 512  # tokens that a window's cache holds beyond the window
_DRAFT_WINDOW = 2048  # tokens whose keys, values and hidden states a draft block may hold
_F16, _F32 = 2, 4
_TL2_SHARE = 27 / 32  # of I2_S's bytes


def size_in_words(nbytes: int) -> str:
    return f"{nbytes / 1e9:.1f} GB" if nbytes >= 10**9 else f"{nbytes / 1e6:.{int(nbytes < 10**7)}f} MB"


def repacked_bytes(type_id: int | None, stored: int, kernel: str | None = None) -> int:
    """What so many bytes of a type take once loaded. Without a `kernel`, in the type's own layout."""
    if type_id == I2_S and kernel == I2_S_RIVALS.compact:
        return int(stored * _TL2_SHARE)
    if not (row := format_of(type_id)):
        return stored
    layout = kernel if kernel in GROUP_RIVALS and row.layout in GROUP_RIVALS else row.layout
    group_bytes = LAYOUT_BY_NAME[layout].group_bytes or 0
    return stored * row.block_weights * group_bytes // (row.block_bytes * KERNEL_GROUP)


def least_bytes(type_id: int | None, stored: int) -> int:
    """In the smallest layout that can hold the type."""
    return repacked_bytes(type_id, stored, (I2_S_RIVALS if type_id == I2_S else GROUP_RIVALS).compact)


def weight_bytes(header: Header, kernel: str | None = None) -> int:
    return sum(repacked_bytes(tensor.type_id, tensor.nbytes, kernel) for tensor in header.tensors)


def least_weight_bytes(header: Header) -> int:
    return sum(least_bytes(tensor.type_id, tensor.nbytes) for tensor in header.tensors)


@dataclass(frozen=True)
class Cache:
    """What one conversation keeps."""

    token_bytes: int  # in the layers that attend to every token
    window_token_bytes: int  # in those that attend to a window
    window: int
    state_bytes: int  # in the recurrent layers, however long the conversation is
    draft_token_bytes: int  # in a draft block

    def nbytes(self, tokens: int) -> int:
        cells = min(tokens, self.window + _BATCH)
        windows = (cells + -cells % 256) * self.window_token_bytes
        drafts = min(tokens, _DRAFT_WINDOW) * self.draft_token_bytes
        return tokens * self.token_bytes + windows + drafts + self.state_bytes

    @property
    def checkpoint_bytes(self) -> int:
        """A copy of the part that cannot be wound back to an earlier token."""
        return self.window * self.window_token_bytes + self.state_bytes


def cache_of(header: Header) -> Cache:
    """Exact for Qwen 3, Qwen 3.5 and Maple. Where a file does not say, every layer keeps every token."""

    def values(key: str) -> list[int]:
        value = header.metadata.get(f"{header.architecture}.{key}")
        found = value.values() if isinstance(value, Array) and len(value) <= MAX_ENGINE_LAYERS else [value]
        return [number for number in found if isinstance(number, int) and number >= 0]

    def size(key: str, default: int = 0) -> int:
        return max(values(key), default=0) or default

    heads = size("attention.head_count", 1)
    head_size = size("embedding_length") // heads
    widths = size("attention.key_length", head_size) + size("attention.value_length", head_size)
    layer_bytes = size("attention.head_count_kv", heads) * widths * _F16
    layers = max(0, size("block_count") - size("nextn_predict_layers"))

    inner, state = size("ssm.inner_size"), size("ssm.state_size")
    convolved = (size("ssm.conv_kernel", 1) - 1) * (inner + 2 * size("ssm.group_count") * state)
    recurrent = layers - layers // size("full_attention_interval", 4) if inner else 0
    if len(listed := values("attention.recurrent_layers")) > 1:
        recurrent = sum(map(bool, listed[:layers]))
    pattern = values("attention.sliding_window_pattern")
    windowed = (
        sum(map(bool, pattern[: layers - recurrent]))
        if len(pattern) > 1 and not keeps_whole_windows(header)
        else 0
    )
    return Cache(
        (layers - recurrent - windowed) * layer_bytes,
        windowed * layer_bytes,
        size("attention.sliding_window"),
        recurrent * (inner * state + convolved) * _F32,
        layer_bytes + size("embedding_length") * _F32 if has_draft_block(header) else 0,
    )
