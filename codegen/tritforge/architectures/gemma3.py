"""Gemma 3's text model: Qwen3 with GELU, a norm after each block too, and a window in most layers."""

from collections.abc import Collection
from dataclasses import replace

from tritforge.architectures.base import Architecture, Config, LayerWeights, Norm, Window
from tritforge.architectures.dimensions import LIMITS, MAX_CONTEXT, Dimensions
from tritforge.architectures.gguf_keys import Keys, per_layer, read_keys
from tritforge.architectures.input_norms import InputNorms, has_input_norms
from tritforge.architectures.llama import window_keys
from tritforge.architectures.operations import Floats
from tritforge.architectures.qwen3 import Qwen3, head_norms
from tritforge.architectures.rope import Rope, read_rope
from tritforge.formats.gguf_header import Header
from tritforge.formats.json_section import Section

_SLIDING, _FULL = "sliding_attention", "full_attention"
_PERIOD, _LOCAL_THETA = 6, 10000.0
_LAYERS_OF_27B = 62  # by which llama.cpp chooses another scale for attention


class Gemma3(Qwen3):
    gguf_names = ("gemma3",)
    class_names: tuple[str, ...] = ("Gemma3ForCausalLM",)
    model_type: str | None = None
    kin = "gemma3"
    convertible = False

    activation = "gelu"
    rope_kinds = ("default", "linear")
    default_theta = 1e6
    default_context, default_head_dim = 131072, 256

    def read_config(self, top: Section) -> Config:
        if top.unchecked("use_bidirectional_attention"):
            raise top.unsupported("use_bidirectional_attention")
        config = super().read_config(_for_layers(top, _FULL))
        sizes = config.dimensions
        if top.positive("query_pre_attn_scalar", 256) != sizes.head_dim:
            raise top.wrong("query_pre_attn_scalar", f"the head size, {sizes.head_dim}")
        if sizes.num_hidden_layers == _LAYERS_OF_27B:
            raise top.unsupported("num_hidden_layers", "use a GGUF file of this model instead")
        return _scaled(replace(config, window=_read_window(top, sizes)))

    def check_window(self, top: Section, context: int) -> None:
        """Any window is implemented."""

    def variant(self, top: Section) -> Architecture:
        top.choice("hidden_activation", ("gelu_pytorch_tanh",), "gelu_pytorch_tanh")
        return self

    def usual_config(self, sizes: Dimensions) -> Config:
        return _scaled(super().usual_config(sizes))

    def gguf_keys(self, config: Config) -> Keys:
        return super().gguf_keys(config) | window_keys(config.window)

    def read_gguf(self, header: Header) -> Config:
        config, keys = _scaled(super().read_gguf(header)), read_keys(header)
        layers, pattern = config.dimensions.num_hidden_layers, "attention.sliding_window_pattern"
        if keys.unchecked("final_logit_softcapping") or layers == _LAYERS_OF_27B:
            key = "block_count" if layers == _LAYERS_OF_27B else "final_logit_softcapping"
            raise keys.unsupported(key, "use another model")
        if not keys.unchecked("attention.sliding_window"):
            return config
        sliding = (
            tuple(map(bool, per_layer(keys, pattern, (bool, int), layers)))
            if isinstance(keys.unchecked(pattern), list)
            else _all_but_every(keys.size(pattern, LIMITS["num_hidden_layers"], _PERIOD), layers)
        )
        rope = Rope(config.rope.head_dim, keys.positive("rope.freq_base_swa", _LOCAL_THETA))
        return replace(
            config, window=Window(keys.size("attention.sliding_window", MAX_CONTEXT), sliding, rope)
        )

    def norms(self, sizes: Dimensions, layer: int = 0) -> list[Norm]:
        return [
            Norm("input_layernorm", "attn_norm", sizes.hidden_size),
            Norm("post_attention_layernorm", "post_attention_norm", sizes.hidden_size),
            Norm("pre_feedforward_layernorm", "ffn_norm", sizes.hidden_size),
            Norm("post_feedforward_layernorm", "post_ffw_norm", sizes.hidden_size),
            *head_norms(sizes),
        ]

    def gain_offset(self, name: str) -> float:
        return 1.0

    def layer(self, config: Config, weights: LayerWeights, x: Floats) -> Floats:
        mixed = self.attention(config, weights, weights.norm("input_layernorm", x))
        x = x + weights.norm("post_attention_layernorm", weights.project("self_attn.o_proj", mixed))

        fed = self.feed_forward(config, weights, weights.norm("pre_feedforward_layernorm", x))
        return x + weights.norm("post_feedforward_layernorm", fed)

    def holding(self, tensor_names: Collection[str]) -> Architecture:
        return GEMMA3_EMBEDDING if has_input_norms(tensor_names) else self


class Gemma3Embedding(InputNorms, Gemma3):
    """As in bitnet-embedding-270m."""

    class_names = ("Gemma3TextModel",)
    model_type = "gemma3_text"
    kin = "gemma3 embedding"
    convertible = True


def _scaled(config: Config) -> Config:
    return replace(config, embedding_scale=config.dimensions.hidden_size**0.5)


def _all_but_every(period: int, layers: int) -> tuple[bool, ...]:
    return tuple((layer + 1) % period > 0 for layer in range(layers))


def _for_layers(top: Section, kind: str) -> Section:
    """Transformers 5 keeps rope_parameters for each kind of layer. This shows one kind's as the only ones."""
    rope = top.section("rope_parameters")
    if not (rope.has(_SLIDING) or rope.has(_FULL)):
        own = rope.values if kind == _FULL else {}
    else:
        own = rope.section(kind).values
    local = {"rope_scaling": None, "rope_theta": top.positive("rope_local_base_freq", _LOCAL_THETA)}
    return replace(top, values=top.values | {"rope_parameters": own} | (local if kind == _SLIDING else {}))


def _read_window(top: Section, sizes: Dimensions) -> Window | None:
    layers = sizes.num_hidden_layers
    sliding = _all_but_every(top.size("sliding_window_pattern", LIMITS["num_hidden_layers"], _PERIOD), layers)
    if top.has("layer_types"):
        kinds = top.get("layer_types", list)
        if len(kinds) != layers or any(kind not in (_SLIDING, _FULL) for kind in kinds):
            raise top.wrong("layer_types", f"{_SLIDING} or {_FULL} for each of the {layers} layers")
        sliding = tuple(kind == _SLIDING for kind in kinds)
    if not any(sliding):
        return None
    rope = read_rope(_for_layers(top, _SLIDING), sizes.head_dim, _LOCAL_THETA, ("default",))
    return Window(top.size("sliding_window", MAX_CONTEXT, 4096), sliding, rope)


GEMMA3, GEMMA3_EMBEDDING = Gemma3(), Gemma3Embedding()
ARCHITECTURES = (GEMMA3, GEMMA3_EMBEDDING)
