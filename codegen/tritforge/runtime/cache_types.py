"""The types in which a run may keep attention's keys and values."""

import os
from collections.abc import Sequence
from dataclasses import replace

from tritforge.formats.gguf_header import Header
from tritforge.runtime.engine_flags import OFF, value_of
from tritforge.runtime.footprint import Cache, cache_of

CACHE_TYPES = F16, Q8_0 = "f16", "q8_0"
BLOCK, _BLOCK_BYTES = 32, 34  # of Q8_0


def cache_in(cache_type: str | None, header: Header) -> Cache:
    cache = cache_of(header)
    if cache_type != Q8_0:
        return cache
    whole, window = (
        each * _BLOCK_BYTES // (2 * BLOCK) for each in (cache.token_bytes, cache.window_token_bytes)
    )
    return replace(cache, token_bytes=whole, window_token_bytes=window)


def takes_8_bits(header: Header) -> bool:
    """Whether its heads are whole blocks."""

    def size(key: str) -> int:
        value = header.metadata.get(f"{header.architecture}.{key}")
        return value if isinstance(value, int) else 0

    usual = size("embedding_length") // (size("attention.head_count") or 1)
    return all((size(f"attention.{side}_length") or usual) % BLOCK == 0 for side in ("key", "value"))


def chosen_type(own: str | None, engine_flags: Sequence[str]) -> str | None:
    """The type to plan for, or None if the user has left it open. Any smaller type counts as Q8_0."""
    sides = [
        value_of((f"-ct{side}", f"--cache-type-{side}"), engine_flags)
        or own
        or os.environ.get(f"LLAMA_ARG_CACHE_TYPE_{side.upper()}")
        for side in "kv"
    ]
    if all(side and side.startswith(("q", "iq")) for side in sides):
        return Q8_0
    flash = value_of(("-fa", "--flash-attn"), engine_flags) or os.environ.get("LLAMA_ARG_FLASH_ATTN")
    return F16 if any(sides) or flash in OFF else None  # 8-bit values need flash attention
