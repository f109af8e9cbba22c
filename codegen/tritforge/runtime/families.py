"""How a family of models wants to be run, as far as its files do not say so themselves."""

import os

from tritforge.formats.ggml_types import LAYOUT_OF_TYPE
from tritforge.formats.gguf_header import Header

DEFAULT_CONTEXT = 2048
DEFAULT_TEMPERATURE = 0.8
THINKING_TOKENS = 16384
"""What Bonsai's makers allow for one answer."""

_LONG_CONTEXT = 8192
_LAST_TOKEN = 3  # LLAMA_POOLING_TYPE_LAST
_LARGEST_BONSAI_WIDTH = 5120

# The makers' advice. Bonsai 2.5 has none of its own yet, and is taken for Bonsai 2.
_SETTINGS = ("temp", "top_k", "top_p", "min_p", "presence_penalty")
_BONSAI = (0.5, 20, 0.85, 0, 0)
_BONSAI_27B = (0.7, 20, 0.95, 0, 0)
_BONSAI_2 = (1.0, 20, 0.95, 0, 1.0)
_BONSAI_2_27B = (1.0, 20, 0.95, 0.05, 0)
_BONSAI_2_NOT_THINKING = (0.7, 20, 0.8, 0, 1.5)
_MAPLE = (1.0, 20, 0.95, 0, 0)


def embeds(header: Header) -> bool:
    """Whether it turns a text into a vector, and writes none."""
    return bool(_value(header, "pooling_type"))


def is_low_bit(header: Header) -> bool:
    return header.has_i2s or _has_groups(header)


def pools_in_parts(header: Header) -> bool:
    """Whether a text's vector is its last token's state, so that the text need not be one batch."""
    return _value(header, "pooling_type") == _LAST_TOKEN and _value(header, "attention.causal") is not False


def thinks(header: Header) -> bool:
    """Whether it may reason at length before it answers. The Qwen 3 Bonsai's template rules that out."""
    template = str(header.metadata.get("tokenizer.chat_template", ""))
    return _is_known(header) and (header.architecture != "qwen3" or "enable_thinking" in template)


def trained_tokens(header: Header) -> int:
    trained = _value(header, "context_length")
    return trained if isinstance(trained, int) else DEFAULT_CONTEXT


def wanted_context(header: Header) -> int | None:
    """The context that it should have if the memory allows. None where the usual short one will do."""
    if thinks(header):
        return min(2 * THINKING_TOKENS, trained_tokens(header))
    if _is_known(header) or (embeds(header) and header.has_i2s):
        return min(_LONG_CONTEXT, trained_tokens(header))
    return None


def sampling_arguments(header: Header, temperature: float | None, thinking: bool = True) -> list[str]:
    """llama.cpp takes a flag before its variable, and that before the file's key. Ours must come last."""
    if temperature is None and not (_is_known(header) or _has_groups(header)):
        temperature = DEFAULT_TEMPERATURE
    advised = dict(zip(_SETTINGS, _advice(header, thinking), strict=True)) if _is_known(header) else {}
    settings = {
        name: value
        for name, value in advised.items()
        if f"general.sampling.{name}" not in header.metadata
        and f"LLAMA_ARG_{'TEMPERATURE' if name == 'temp' else name.upper()}" not in os.environ
    }
    if temperature is not None:
        settings["temp"] = temperature
    if temperature == 0:  # which promises the most likely token
        settings.pop("presence_penalty", None)
        if "general.sampling.penalty_repeat" in header.metadata:
            settings["repeat_penalty"] = 1
    return [word for name, value in settings.items() for word in (f"--{name.replace('_', '-')}", str(value))]


def sampling_defaults(header: Header) -> dict[str, float]:
    """Those that a run has in place of llama.cpp's, named as in a file's keys."""
    prefix, words = "general.sampling.", sampling_arguments(header, None)
    own = {
        key.removeprefix(prefix): value for key, value in header.metadata.items() if key.startswith(prefix)
    }
    own |= {
        flag[2:].replace("-", "_"): float(value) for flag, value in zip(words[::2], words[1::2], strict=True)
    }
    return {key: round(value, 4) for key, value in own.items() if isinstance(value, int | float)}


def _advice(header: Header, thinking: bool) -> tuple[float, ...]:
    if header.architecture != "qwen35":
        return _MAPLE if header.architecture == "maple" else _BONSAI
    if "prism.hadamard.version" not in header.metadata:
        return _BONSAI_27B
    if not thinking:
        return _BONSAI_2_NOT_THINKING
    return _BONSAI_2_27B if _value(header, "embedding_length") == _LARGEST_BONSAI_WIDTH else _BONSAI_2


def _is_known(header: Header) -> bool:
    """Maple or a Bonsai, which shares its architecture with Qwen's float models."""
    named = "bonsai" in str(header.metadata.get("general.name", "")).lower()
    is_bonsai = header.architecture in ("qwen3", "qwen35") and (named or _has_groups(header))
    return (is_bonsai or header.architecture == "maple") and not embeds(header)


def _has_groups(header: Header) -> bool:
    return any(tensor.type_id in LAYOUT_OF_TYPE for tensor in header.tensors)


def _value(header: Header, key: str) -> object:
    return header.metadata.get(f"{header.architecture}.{key}")
