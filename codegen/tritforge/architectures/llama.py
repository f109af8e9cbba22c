"""Llama: grouped-query attention and a gated feed-forward block, each behind an RMS norm."""

from tritforge.architectures.base import Architecture, Config, LayerWeights, Matrix, Norm
from tritforge.architectures.dimensions import LIMITS, MAX_CONTEXT, MAX_ENGINE_LAYERS, Dimensions, Matmul
from tritforge.architectures.operations import Floats, attend, rotate, silu
from tritforge.architectures.rope import read_rope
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

    rope_kinds: tuple[str, ...] = ("default", "linear", "llama3")
    rotates_pairs = True
    has_sub_norms = False
    # What config.json leaves out takes the default of the class in transformers.
    default_eps, default_theta = 1e-6, 10000.0

    def read_config(self, top: Section) -> Config:
        for key, neutral in (_NEUTRAL | {"use_sub_norms": self.has_sub_norms}).items():
            if top.unchecked(key, neutral) != neutral:
                raise top.unsupported(key)
        context = top.size("max_position_embeddings", MAX_CONTEXT, 2048)
        if top.size("sliding_window", MAX_CONTEXT, context) < context:
            raise top.unsupported("sliding_window")
        sizes = _dimensions(top)
        rope = read_rope(top, sizes.head_dim, self.default_theta, self.rope_kinds)
        return Config(self.variant(top), sizes, context, top.positive("rms_norm_eps", self.default_eps), rope)

    def variant(self, top: Section) -> Architecture:
        top.choice("hidden_act", ("silu", "swish"), "silu")
        return self

    def norms(self, sizes: Dimensions) -> list[Norm]:
        return [
            Norm("input_layernorm", "attn_norm", sizes.hidden_size),
            Norm("post_attention_layernorm", "ffn_norm", sizes.hidden_size),
        ]

    def matrices(self, sizes: Dimensions) -> list[Matrix]:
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
        mixed = self_attention(config, weights, weights.norm("input_layernorm", x))
        x = x + weights.project("self_attn.o_proj", mixed)

        normed = weights.norm("post_attention_layernorm", x)
        inner = silu(weights.project("mlp.gate_proj", normed)) * weights.project("mlp.up_proj", normed)
        return x + weights.project("mlp.down_proj", inner)


def self_attention(config: Config, weights: LayerWeights, x: Floats) -> Floats:
    """All that comes before the output projection."""
    heads = (len(x), -1, config.dimensions.head_dim)
    q, k, v = (weights.project(f"self_attn.{name}_proj", x).reshape(heads) for name in "qkv")
    frequencies = config.rope.frequencies()
    return attend(rotate(q, frequencies), rotate(k, frequencies), v)


def _dimensions(top: Section) -> Dimensions:
    def size(key: str, default: int | None = None) -> int:
        return top.size(key, LIMITS[key], default)

    hidden, heads = size("hidden_size"), size("num_attention_heads")
    kv_heads, head_dim = size("num_key_value_heads", heads), size("head_dim", hidden // heads)
    if heads % kv_heads:
        raise top.wrong("num_key_value_heads", f"a divisor of the {heads} attention heads")
    if head_dim % 2:
        raise top.wrong("head_dim", "even")
    layers, vocabulary = top.size("num_hidden_layers", MAX_ENGINE_LAYERS), size("vocab_size")
    return Dimensions(hidden, size("intermediate_size"), layers, heads, kv_heads, head_dim, vocabulary)


LLAMA = Llama()
ARCHITECTURES = (LLAMA,)
