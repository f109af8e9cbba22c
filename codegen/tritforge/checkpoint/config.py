"""Reading config.json: which architecture it names, and how the weights are stored."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from tritforge.architectures.base import Architecture, Config
from tritforge.architectures.input_norms import has_input_norms
from tritforge.architectures.registry import BY_CLASS, BY_MODEL_TYPE
from tritforge.errors import ModelError
from tritforge.formats.json_section import Section

MAX_CONFIG_BYTES = 4 << 20

_UNCONVERTED = "modules_to_not_convert"
_MAX_UNCONVERTED = 256
# A name, with at most two `.*`. transformers takes any pattern, but some of those never finish matching.
_PLAIN = r"(?:[\w.^$|-]|\\\.){0,200}"
_SIMPLE_PATTERN = re.compile(rf"{_PLAIN}(?:\.\*{_PLAIN}){{0,2}}")


@dataclass(frozen=True)
class Storage:
    """What the config says about how the weights are stored."""

    tied: bool
    trained_ternary: bool
    scale_divides: bool
    rounds_online: bool


def read_config(path: Path, tensor_names: Collection[str] | None = None) -> tuple[Config, Storage]:
    """Only its tensors tell an embedding model from its backbone. Before a download, they are not known."""
    top = Section.read(path, MAX_CONFIG_BYTES)
    named = _named_architecture(top)
    if tensor_names is None:
        has_norms = top.section("quantization_config").get("use_rms_norm", bool, False)
        architecture = named.holding(["model.layers.0.self_attn.q_proj.rms_norm.weight"] * has_norms)
    else:
        architecture = named.holding(tensor_names)
        if architecture.embeds and not has_input_norms(tensor_names):
            raise ModelError(
                f"{path} describes an embedding model, and only those of BitNet, with a norm before each "
                "projection, can be converted",
                remedy="use a GGUF file of this model instead",
            )
    config = architecture.read_config(top)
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
    architecture = config.architecture
    if quantization.get("use_rms_norm", bool, False):
        if not architecture.embeds:
            raise quantization.unsupported("use_rms_norm")
        if quantization.positive("rms_norm_eps", 1e-6) != config.rms_norm_eps:
            raise quantization.wrong("rms_norm_eps", f"that of the other norms, {config.rms_norm_eps:g}")
    if _leaves_out_a_projection(quantization, config):
        raise quantization.unsupported(_UNCONVERTED)
    divides = quantization.choice("linear_class", ("bitlinear", "autobitlinear"), "bitlinear") == "bitlinear"
    online = quantization.choice("quantization_mode", ("offline", "online"), "offline") == "online"
    return Storage(
        tied=architecture.embeds or top.get("tie_word_embeddings", bool, architecture.tied_by_default),
        trained_ternary=architecture.always_ternary or bool(quantization.values),
        scale_divides=divides,
        rounds_online=online and not divides,  # only AutoBitLinear looks at the mode
    )


def _leaves_out_a_projection(quantization: Section, config: Config) -> bool:
    """Transformers 4 looks for an entry anywhere in a module's name; 5 also takes it as a pattern."""
    entries = quantization.get(_UNCONVERTED, list, [])
    if len(entries) > _MAX_UNCONVERTED or not all(
        isinstance(entry, str) and _SIMPLE_PATTERN.fullmatch(entry) for entry in entries
    ):
        raise quantization.wrong(_UNCONVERTED, f"a list of at most {_MAX_UNCONVERTED} module names")
    modules = [
        f"model.layers.{index}.{matrix.name}"
        for index in range(config.dimensions.num_hidden_layers)
        for matrix in config.architecture.matrices(config.dimensions)
    ]
    return any(
        entry in module or re.match(rf"(?:{entry})(?:(?<=\.)|(?=\.|$))", module)
        for entry in entries
        for module in modules
    )
