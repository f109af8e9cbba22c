"""Reading and writing the metadata keys that describe a model's architecture."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tritforge.architectures.dimensions import LIMITS, Dimensions
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import Array, Header
from tritforge.formats.json_section import Section

if TYPE_CHECKING:
    from gguf import GGUFWriter

Keys = dict[str, bool | int | float | str | list[Any]]

LAST_TOKEN_POOLING = 3
_LONGEST_ARRAY = 1 << 20


def write_keys(writer: "GGUFWriter", prefix: str, keys: Mapping[str, object]) -> None:
    """Each in the type that llama.cpp expects of such a value."""
    adders: dict[type, Any] = {
        bool: writer.add_bool,
        int: writer.add_uint32,
        float: writer.add_float32,
        str: writer.add_string,
        list: writer.add_array,
    }
    for key, value in keys.items():
        adders[type(value)](f"{prefix}.{key}", value)


def read_keys(header: Header, prefix: str | None = None) -> Section:
    """Those under a prefix, by default the architecture's, to be checked as config.json's are."""
    prefix = f"{prefix or header.architecture}."
    values = {
        key.removeprefix(prefix): value.values() if isinstance(value, Array) else value
        for key, value in header.metadata.items()
        if key.startswith(prefix) and not (isinstance(value, Array) and len(value) > _LONGEST_ARRAY)
    }
    return Section(header.path, values, prefix)


def per_layer(keys: Section, key: str, kinds: tuple[type, ...], layers: int) -> list[Any]:
    """A key may hold one value for all layers."""
    value = keys.unchecked(key)
    values = value if isinstance(value, list) else [value] * layers
    if len(values) < layers or any(type(each) not in kinds for each in values):
        raise keys.wrong(key, f"a value for each of the {layers} layers")
    return values[:layers]


def read_size(header: Header, key: str, limit: int, default: int | None = None) -> int:
    """Some architectures lack a key or vary it by layer. Dimensions only tune, so near is enough."""
    value = header.metadata.get(f"{header.architecture}.{key}")
    if isinstance(value, Array):
        value = max(value.values(), default=0) if len(value) <= LIMITS["num_hidden_layers"] else None
    value = value or default
    if type(value) is not int or not 1 <= value <= limit:
        raise ModelError(
            f"{header.path} needs the key {header.architecture[:40]!r}.{key} to be a number from 1 to "
            f"{limit}",
            remedy="download or convert it again",
        )
    return value


def read_dimensions(header: Header) -> Dimensions:
    def size(field: str, key: str, default: int | None = None) -> int:
        return read_size(header, key, LIMITS[field], default)

    hidden = size("hidden_size", "embedding_length")
    heads = size("num_attention_heads", "attention.head_count", 1)
    tokens = header.metadata.get("tokenizer.ggml.tokens")
    return Dimensions(
        hidden_size=hidden,
        intermediate_size=size("intermediate_size", "feed_forward_length", hidden),
        num_hidden_layers=size("num_hidden_layers", "block_count"),
        num_attention_heads=heads,
        num_key_value_heads=size("num_key_value_heads", "attention.head_count_kv", heads),
        head_dim=size("head_dim", "attention.key_length", min(hidden // heads, LIMITS["head_dim"])),
        vocab_size=size("vocab_size", "vocab_size", len(tokens) if isinstance(tokens, Array) else 1),
    )
