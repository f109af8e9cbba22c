"""What a file's header says about how its model can be run."""

from tritforge.formats.ggml_types import LAYOUT_OF_TYPE
from tritforge.formats.gguf_header import Header

AGENT_TOKENS = 32768
"""The context that a coding agent needs, and twice what a model that thinks needs for one answer."""

_LAST_TOKEN = 3  # LLAMA_POOLING_TYPE_LAST
_DRAFT_BLOCK = (
    *("nextn.eh_proj", "nextn.enorm", "nextn.hnorm", "attn_norm", "post_attention_norm"),
    *(f"attn_{name}" for name in ("q", "k", "v", "output", "q_norm", "k_norm")),
    *(f"ffn_{name}" for name in ("gate", "up", "down")),
)


def embeds(header: Header) -> bool:
    """Whether it turns a text into a vector, and writes none."""
    return bool(_value(header, "pooling_type"))


def is_low_bit(header: Header) -> bool:
    return header.has_i2s or any(tensor.type_id in LAYOUT_OF_TYPE for tensor in header.tensors)


def has_draft_block(header: Header) -> bool:
    """Whether it has a whole one, of the kind that the engine can draft with."""
    parts = {name.split(".", 2)[2] for name in draft_tensors(header)}
    return header.architecture == "qwen35" and all(f"{name}.weight" in parts for name in _DRAFT_BLOCK)


def draft_tensors(header: Header) -> set[str]:
    blocks = _value(header, "block_count")
    if _value(header, "nextn_predict_layers") != 1 or not isinstance(blocks, int):
        return set()
    return {tensor.name for tensor in header.tensors if tensor.name.startswith(f"blk.{blocks - 1}.")}


def pools_in_parts(header: Header) -> bool:
    """Whether a text's vector is its last token's state, so that the text need not be one batch."""
    return _value(header, "pooling_type") == _LAST_TOKEN and _value(header, "attention.causal") is not False


def keeps_whole_windows(header: Header) -> bool:
    """In a ring of cells, the order in which attention adds keys up would depend on the batches."""
    return is_low_bit(header) and bool(_value(header, "attention.sliding_window"))


def trained_tokens(header: Header) -> int:
    trained = _value(header, "context_length")
    return trained if isinstance(trained, int) else AGENT_TOKENS


def vector_size(header: Header) -> object:
    return _value(header, "embedding_length_out") or _value(header, "embedding_length")


def _value(header: Header, key: str) -> object:
    return header.metadata.get(f"{header.architecture}.{key}")
