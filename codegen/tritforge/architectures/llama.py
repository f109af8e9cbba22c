"""Llama: grouped-query attention and a gated feed-forward block, each behind an RMS norm."""

from tritforge.architectures.base import Architecture, Config, LayerWeights, Matrix, Norm, Window
from tritforge.architectures.dimensions import LIMITS, MAX_CONTEXT, MAX_ENGINE_LAYERS, Dimensions, Matmul
from tritforge.architectures.gguf_keys import Keys, read_dimensions, read_keys
from tritforge.architectures.operations import ACTIVATIONS, Floats, attend
from tritforge.architectures.rope import Rope, read_gguf_rope, read_rope
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import Header
from tritforge.formats.json_section import Section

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
    "use_rms_norm": False,
}


class Llama(Architecture):
    gguf_names: tuple[str, ...] = ("llama",)
    class_names: tuple[str, ...] = ("LlamaForCausalLM", "LLaMAForCausalLM")
    model_type: str | None = "llama"
    kin = "llama"

    activation = "silu"
    rope_kinds: tuple[str, ...] = ("default", "linear", "llama3", "longrope")
    rotates_pairs = True
    has_sub_norms = False
    # What config.json leaves out takes the default of the class in transformers.
    default_eps, default_theta = 1e-6, 10000.0
    default_context = 2048
    default_head_dim: int | None = None
    usual_theta = 10000.0

    def read_config(self, top: Section) -> Config:
        for key, neutral in (_NEUTRAL | {"use_sub_norms": self.has_sub_norms}).items():
            if top.unchecked(key, neutral) != neutral:
                raise top.unsupported(key)
        context = top.size("max_position_embeddings", MAX_CONTEXT, self.default_context)
        self.check_window(top, context)
        sizes = _dimensions(top, self.default_head_dim)
        rope = read_rope(top, sizes.head_dim, self.default_theta, self.rope_kinds)
        return Config(self.variant(top), sizes, context, top.positive("rms_norm_eps", self.default_eps), rope)

    def check_window(self, top: Section, context: int) -> None:
        if top.size("sliding_window", MAX_CONTEXT, context) < context:
            raise top.unsupported("sliding_window")

    def variant(self, top: Section) -> Architecture:
        top.choice("hidden_act", ("silu", "swish"), "silu")
        return self

    def usual_config(self, sizes: Dimensions) -> Config:
        context = max(self.default_context, 8192)
        return Config(self, sizes, context, self.default_eps, Rope(sizes.head_dim, self.usual_theta))

    def gguf_keys(self, config: Config) -> Keys:
        sizes = config.dimensions
        return {
            "vocab_size": sizes.vocab_size,
            "context_length": config.context_length,
            "embedding_length": sizes.hidden_size,
            "feed_forward_length": sizes.intermediate_size,
            "block_count": sizes.num_hidden_layers,
            "attention.head_count": sizes.num_attention_heads,
            "attention.head_count_kv": sizes.num_key_value_heads,
            "attention.key_length": sizes.head_dim,
            "attention.value_length": sizes.head_dim,
            "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
            **config.rope.gguf_keys(),
            **self.gguf_texts(),
        }

    def gguf_dimensions(self, header: Header) -> Dimensions:
        return read_dimensions(header)

    def read_gguf(self, header: Header) -> Config:
        keys, sizes = read_keys(header), self.gguf_dimensions(header)
        if conflict := sizes.conflict():
            raise ModelError(
                f"{header.path} describes a model whose {conflict[0]} is not {conflict[1]}",
                remedy="download or convert it again",
            )
        context = keys.size("context_length", MAX_CONTEXT)
        rope = read_gguf_rope(keys, sizes.head_dim, context)
        return Config(self, sizes, context, keys.positive("attention.layer_norm_rms_epsilon"), rope)

    def norms(self, sizes: Dimensions, layer: int = 0) -> list[Norm]:
        return [
            Norm("input_layernorm", "attn_norm", sizes.hidden_size),
            Norm("post_attention_layernorm", "ffn_norm", sizes.hidden_size),
        ]

    def matrices(self, sizes: Dimensions, layer: int = 0) -> list[Matrix]:
        hidden, inner = sizes.hidden_size, sizes.intermediate_size
        queries = sizes.num_attention_heads * sizes.head_dim
        keys = sizes.num_key_value_heads * sizes.head_dim
        return [
            Matrix("self_attn.q_proj", "attn_q", Matmul(queries, hidden), self.rotates_pairs),
            Matrix("self_attn.k_proj", "attn_k", Matmul(keys, hidden), self.rotates_pairs),
            Matrix("self_attn.v_proj", "attn_v", Matmul(keys, hidden)),
            Matrix("self_attn.o_proj", "attn_output", Matmul(hidden, queries)),
            Matrix("mlp.gate_proj", "ffn_gate", Matmul(inner, hidden)),
            Matrix("mlp.up_proj", "ffn_up", Matmul(inner, hidden)),
            Matrix("mlp.down_proj", "ffn_down", Matmul(hidden, inner)),
        ]

    def layer(self, config: Config, weights: LayerWeights, x: Floats) -> Floats:
        mixed = self.attention(config, weights, weights.norm("input_layernorm", x))
        x = x + weights.project("self_attn.o_proj", mixed) * config.residual_scale

        fed = self.feed_forward(config, weights, weights.norm("post_attention_layernorm", x))
        return x + fed * config.residual_scale

    def attention(self, config: Config, weights: LayerWeights, x: Floats) -> Floats:
        """All that comes before the output projection."""
        q, k, v = (self.heads(config, weights, name, x) for name in "qkv")
        window = config.window if config.window and config.window.layers[weights.index] else None
        rope = window.rope if window else self.global_rope(config)
        return attend(rope.apply(q), rope.apply(k), v, window.size if window else None)

    def heads(self, config: Config, weights: LayerWeights, name: str, x: Floats) -> Floats:
        """The queries, keys or values: (tokens, heads, head_dim)."""
        return weights.project(f"self_attn.{name}_proj", x).reshape(len(x), -1, config.dimensions.head_dim)

    def global_rope(self, config: Config) -> Rope:
        return config.rope

    def feed_forward(self, config: Config, weights: LayerWeights, x: Floats) -> Floats:
        gate = ACTIVATIONS[self.activation](weights.project("mlp.gate_proj", x))
        return weights.project("mlp.down_proj", gate * weights.project("mlp.up_proj", x))


def window_keys(window: Window | None) -> Keys:
    if window is None:
        return {}
    return {
        "attention.sliding_window": window.size,
        "attention.sliding_window_pattern": list(window.layers),
        "rope.freq_base_swa": window.rope.theta,
    }


def _dimensions(top: Section, default_head_dim: int | None) -> Dimensions:
    def size(key: str, default: int | None = None) -> int:
        return top.size(key, LIMITS[key], default)

    hidden, heads = size("hidden_size"), size("num_attention_heads")
    kv_heads, head_dim = (
        size("num_key_value_heads", heads),
        size("head_dim", default_head_dim or hidden // heads),
    )
    if heads % kv_heads:
        raise top.wrong("num_key_value_heads", f"a divisor of the {heads} attention heads")
    if head_dim % 2:
        raise top.wrong("head_dim", "even")
    layers, vocabulary = top.size("num_hidden_layers", MAX_ENGINE_LAYERS), size("vocab_size")
    return Dimensions(hidden, size("intermediate_size"), layers, heads, kv_heads, head_dim, vocabulary)


LLAMA = Llama()
ARCHITECTURES = (LLAMA,)
