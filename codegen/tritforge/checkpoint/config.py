"""Reading config.json. A setting that changes the mathematics is implemented or refused by name."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from tritforge.architectures.dimensions import LIMITS, Dimensions
from tritforge.checkpoint.records import Activation, Config, Llama3Scaling
from tritforge.errors import ModelError
from tritforge.formats.jsonfile import read_json

MAX_CONFIG_BYTES = 4 << 20
MAX_CONTEXT = 1 << 30

# Whether the class has sub-norms, and its default activation. The last two differ in one capital letter.
_CLASSES: dict[str, tuple[bool, Activation]] = {
    "LlamaForCausalLM": (False, "silu"),
    "LLaMAForCausalLM": (False, "silu"),
    "BitnetForCausalLM": (True, "silu"),
    "BitNetForCausalLM": (True, "relu2"),
}
_CLASS_OF_TYPE = {"llama": "LlamaForCausalLM", "bitnet": "BitNetForCausalLM"}

# Settings that are not implemented, each with the value under which it does nothing. So does null.
_NEUTRAL = {
    "attention_bias": False,
    "mlp_bias": False,
    "partial_rotary_factor": 1,
    "rope_interleaved": False,
    "attn_logit_softcapping": None,
    "final_logit_softcapping": None,
    "clip_qkv": None,
    "use_qk_norm": False,
    "num_local_experts": 0,
    "embedding_multiplier": 1,
    "residual_multiplier": 1,
    "attention_multiplier": None,
    "logits_scaling": 1,
    "is_causal": True,
    "quantization": None,
    "weight_bits": 1,
    "input_bits": 8,
}
_ROPE_KEYS = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"),
}


@dataclass(frozen=True)
class Storage:
    """What the config says about how the weights are stored."""

    tied: bool
    trained_ternary: bool
    scale_divides: bool
    rounds_online: bool


@dataclass(frozen=True)
class _Section:
    path: Path
    values: dict[str, Any]
    prefix: str = ""

    def get(self, key: str, default: Any = None) -> Any:
        value = self.values.get(key)
        return default if value is None else value

    def setting(self, key: str) -> str:
        return f"{self.prefix}{ascii(key)[1:-1][:80]} = {json.dumps(self.values.get(key))[:80]}"

    def invalid(self, key: str, expected: str) -> NoReturn:
        found = self.setting(key) if key in self.values else f"no {self.prefix}{key}"
        raise ModelError(
            f"{self.path} has {found}, but it must be {expected}", remedy="restore the original file"
        )

    def unsupported(self, key: str, remedy: str = "Use a checkpoint without it") -> NoReturn:
        raise ModelError(
            f"{self.path} sets {self.setting(key)}, which changes what the model computes and is not "
            "implemented",
            remedy=f"{remedy}",
        )

    def section(self, key: str) -> "_Section":
        values = self.get(key, {})
        if not isinstance(values, dict):
            self.invalid(key, "an object")
        return _Section(self.path, values, f"{self.prefix}{key}.")

    def integer(self, key: str, limit: int, default: int | None = None) -> int:
        value = self.get(key, default)
        if type(value) not in (int, float) or not 1 <= value <= limit or value != int(value):
            self.invalid(key, f"a whole number from 1 to {limit}")
        return int(value)

    def number(self, key: str, default: float | None = None) -> float:
        value = self.get(key, default)
        if type(value) not in (int, float) or not 1e-30 < value < 1e30:
            self.invalid(key, "a positive number")
        return float(value)

    def flag(self, key: str) -> bool:
        value = self.get(key, False)
        if not isinstance(value, bool):
            self.invalid(key, "true or false")
        return value

    def choice(self, key: str, choices: tuple[str, ...], default: str | None = None) -> str:
        value = self.get(key, default)
        if value not in choices:
            self.unsupported(key, f"Use a checkpoint with {' or '.join(choices)}")
        return str(value)


def read_config(path: Path) -> tuple[Config, Storage]:
    top = _Section(path, read_json(path, MAX_CONFIG_BYTES))
    sub_norms, default_activation = _CLASSES[_class_name(top)]
    for key, neutral in _NEUTRAL.items():
        if top.get(key, neutral) != neutral:
            top.unsupported(key)
    context = top.integer("max_position_embeddings", MAX_CONTEXT, 2048)
    if top.integer("sliding_window", MAX_CONTEXT, context) < context:
        top.unsupported("sliding_window")
    activations = ("silu", "swish", "relu2") if sub_norms else ("silu", "swish")
    theta, linear_factor, llama3 = _rope(top, sub_norms)
    config = Config(
        dimensions=_dimensions(top),
        context_length=context,
        activation="relu2"
        if top.choice("hidden_act", activations, default_activation) == "relu2"
        else "silu",
        sub_norms=sub_norms,
        # What is left out takes the default of the class in transformers.
        rms_norm_eps=top.number("rms_norm_eps", 1e-5 if default_activation == "relu2" else 1e-6),
        rope_theta=theta or (500000.0 if default_activation == "relu2" else 10000.0),
        rope_linear_factor=linear_factor,
        rope_llama3=llama3,
    )
    return config, _storage(top, sub_norms)


def _class_name(top: _Section) -> str:
    names = top.get("architectures") or [_CLASS_OF_TYPE.get(str(top.get("model_type")))]
    name = names[0] if isinstance(names, list) else names
    if not isinstance(name, str) or name not in _CLASSES:
        key = "architectures" if top.get("architectures") else "model_type"
        raise ModelError(
            f"{top.path} has {top.setting(key)}, and only Llama and BitNet checkpoints can be converted",
            remedy="use a GGUF file of this model instead",
        )
    return name


def _dimensions(top: _Section) -> Dimensions:
    def size(key: str, default: int | None = None) -> int:
        return top.integer(key, LIMITS[key], default)

    hidden, heads = size("hidden_size"), size("num_attention_heads")
    kv_heads, head_dim = size("num_key_value_heads", heads), size("head_dim", hidden // heads)
    if heads % kv_heads:
        top.invalid("num_key_value_heads", f"a divisor of the {heads} attention heads")
    if head_dim % 2:
        top.invalid("head_dim", "even")
    layers, vocabulary = size("num_hidden_layers"), size("vocab_size")
    return Dimensions(hidden, size("intermediate_size"), layers, heads, kv_heads, head_dim, vocabulary)


def _rope(top: _Section, sub_norms: bool) -> tuple[float | None, float, Llama3Scaling | None]:
    """Transformers 5 moved rope_theta and rope_scaling into rope_parameters, and reads both spellings."""
    rope = top.section("rope_scaling" if top.get("rope_scaling") else "rope_parameters")
    holders = [rope, top.section("rope_parameters"), top]
    theta = next((s.number("rope_theta") for s in holders if s.get("rope_theta") is not None), None)
    kinds = ("default", "linear") if sub_norms else tuple(_ROPE_KEYS)
    kind = rope.choice("rope_type" if "rope_type" in rope.values else "type", kinds, "default")
    for key, value in rope.values.items():
        neutral = value is None or (key in ("factor", "partial_rotary_factor") and value == 1)
        if key not in ("rope_type", "type", "rope_theta", *_ROPE_KEYS[kind]) and not neutral:
            rope.unsupported(key)
    numbers = [rope.number(key) for key in _ROPE_KEYS[kind]]
    if kind != "llama3":
        return theta, numbers[0] if numbers else 1.0, None
    numbers[-1] = top.number("original_max_position_embeddings", numbers[-1])  # wins in transformers too
    scaling = Llama3Scaling(*numbers)
    if scaling.high_freq_factor <= scaling.low_freq_factor:
        rope.invalid("high_freq_factor", "above low_freq_factor")
    return theta, 1.0, scaling


def _storage(top: _Section, bitnet_class: bool) -> Storage:
    quantization = top.section("quantization_config")
    if quantization.values:
        quantization.choice("quant_method", ("bitnet",))
    if quantization.flag("use_rms_norm"):
        quantization.unsupported("use_rms_norm")
    if quantization.get("modules_to_not_convert", []) not in ([], ["lm_head"]):
        quantization.unsupported("modules_to_not_convert")
    divides = quantization.choice("linear_class", ("bitlinear", "autobitlinear"), "bitlinear") == "bitlinear"
    online = quantization.choice("quantization_mode", ("offline", "online"), "offline") == "online"
    return Storage(
        tied=top.flag("tie_word_embeddings"),
        trained_ternary=bitnet_class or bool(quantization.values),
        scale_divides=divides,
        rounds_online=online and not divides,  # only AutoBitLinear looks at the mode
    )
