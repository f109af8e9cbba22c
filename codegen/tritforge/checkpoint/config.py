"""Reading config.json: which architecture it names, and how the weights are stored."""

from dataclasses import dataclass
from pathlib import Path

from tritforge.architectures.base import Architecture, Config
from tritforge.architectures.registry import BY_CLASS, BY_MODEL_TYPE
from tritforge.errors import ModelError
from tritforge.formats.json_section import Section

MAX_CONFIG_BYTES = 4 << 20


@dataclass(frozen=True)
class Storage:
    """What the config says about how the weights are stored."""

    tied: bool
    trained_ternary: bool
    scale_divides: bool
    rounds_online: bool


def read_config(path: Path) -> tuple[Config, Storage]:
    top = Section.read(path, MAX_CONFIG_BYTES)
    config = _named_architecture(top).read_config(top)
    return config, _storage(top, config)


def _named_architecture(top: Section) -> Architecture:
    key, known = (
        ("architectures", BY_CLASS) if top.unchecked("architectures") else ("model_type", BY_MODEL_TYPE)
    )
    names = top.unchecked(key)
    name = names[0] if names and isinstance(names, list) else names
    if not isinstance(name, str) or name not in known:
        raise ModelError(
            f"{top.path} has {top.setting(key)}, and only {', '.join(known)} can be converted",
            remedy="use a GGUF file of this model instead",
        )
    return known[name]


def _storage(top: Section, config: Config) -> Storage:
    quantization = top.section("quantization_config")
    if quantization.values:
        quantization.choice("quant_method", ("bitnet",))
    if quantization.get("use_rms_norm", bool, False):
        raise quantization.unsupported("use_rms_norm")
    if quantization.unchecked("modules_to_not_convert", []) not in ([], ["lm_head"]):
        raise quantization.unsupported("modules_to_not_convert")
    divides = quantization.choice("linear_class", ("bitlinear", "autobitlinear"), "bitlinear") == "bitlinear"
    online = quantization.choice("quantization_mode", ("offline", "online"), "offline") == "online"
    return Storage(
        tied=top.get("tie_word_embeddings", bool, False),
        trained_ternary=config.architecture.always_ternary or bool(quantization.values),
        scale_divides=divides,
        rounds_online=online and not divides,  # only AutoBitLinear looks at the mode
    )
