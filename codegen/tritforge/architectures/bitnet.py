"""BitNet: Llama with a norm before each block's last projection, and SiLU or squared ReLU.

Its two classes differ in one capital letter and in their defaults. The activation decides the GGUF name.
"""

from collections.abc import Mapping
from dataclasses import replace

from tritforge.architectures.base import Architecture, Config, LayerWeights, Norm
from tritforge.architectures.dimensions import Dimensions
from tritforge.architectures.gguf_keys import read_keys
from tritforge.architectures.llama import Llama
from tritforge.architectures.operations import ACTIVATIONS, Floats
from tritforge.formats.gguf_header import Header
from tritforge.formats.json_section import Section

_SIZES_OF_2B_4T = (2560, 6912, 30, 128256)
_VOCABULARY_OF_1BITLLM = 32002


class BitNet(Llama):
    """With SiLU, as in 1bitLLM's models."""

    gguf_names: tuple[str, ...] = ("bitnet",)
    class_names = ("BitnetForCausalLM",)
    model_type: str | None = None
    always_ternary = True

    rope_kinds = ("default", "linear")
    rotates_pairs = False
    has_sub_norms = True

    def variant(self, top: Section) -> Architecture:
        activation = top.choice("hidden_act", ("silu", "swish", "relu2"), self.activation)
        return SQUARED_RELU_BITNET if activation == "relu2" else SILU_BITNET

    def norms(self, sizes: Dimensions, layer: int = 0) -> list[Norm]:
        queries = sizes.num_attention_heads * sizes.head_dim
        return [
            *super().norms(sizes, layer),
            Norm("self_attn.attn_sub_norm", "attn_sub_norm", queries, ("self_attn.inner_attn_ln",)),
            Norm("mlp.ffn_sub_norm", "ffn_sub_norm", sizes.intermediate_size, ("mlp.ffn_layernorm",)),
        ]

    def layer(self, config: Config, weights: LayerWeights, x: Floats) -> Floats:
        mixed = self.attention(config, weights, weights.norm("input_layernorm", x))
        x = x + weights.project("self_attn.o_proj", weights.norm("self_attn.attn_sub_norm", mixed))

        normed = weights.norm("post_attention_layernorm", x)
        gate = ACTIVATIONS[self.activation](weights.project("mlp.gate_proj", normed))
        inner = gate * weights.project("mlp.up_proj", normed)
        return x + weights.project("mlp.down_proj", weights.norm("mlp.ffn_sub_norm", inner))

    def gguf_texts(self) -> dict[str, str]:
        return {"hidden_activation": self.activation}

    def in_gguf(self, metadata: Mapping[str, object], sizes: Dimensions) -> Architecture:
        """People relabel BitNet-b1.58-2B-4T for stock llama.cpp. The engine recognises it the same way."""
        found = (sizes.hidden_size, sizes.intermediate_size, sizes.num_hidden_layers, sizes.vocab_size)
        activation = metadata.get("bitnet.hidden_activation", "relu2" if found == _SIZES_OF_2B_4T else None)
        return SQUARED_RELU_BITNET if activation == "relu2" else self

    def stock_objection(self, sizes: Dimensions, *, tied: bool) -> str | None:
        if not tied:
            return "its BitNet always takes the embeddings for the output head, and this model has its own"
        if sizes.num_attention_heads * sizes.head_dim != sizes.hidden_size:
            return "its BitNet ignores head_dim"
        return None


class SquaredReluBitNet(BitNet):
    """As in BitNet-b1.58-2B-4T."""

    gguf_names = ("bitnet-b1.58", "bitnet-25")
    class_names = ("BitNetForCausalLM",)
    model_type = "bitnet"

    activation = "relu2"
    default_eps, default_theta = 1e-5, 500000.0

    def read_gguf(self, header: Header) -> Config:
        """bitnet.cpp now gives these names to the SiLU models of 1bitLLM too."""
        config = super().read_gguf(header)
        usual = "silu" if config.dimensions.vocab_size == _VOCABULARY_OF_1BITLLM else "relu2"
        is_silu = read_keys(header).choice("hidden_activation", ("silu", "relu2"), usual) == "silu"
        return replace(config, architecture=SILU_BITNET) if is_silu else config

    def stock_objection(self, sizes: Dimensions, *, tied: bool) -> str | None:
        return f"it does not know the architecture {self.name}, and its BitNet has SiLU for squared ReLU"


SILU_BITNET, SQUARED_RELU_BITNET = BitNet(), SquaredReluBitNet()
ARCHITECTURES = (SILU_BITNET, SQUARED_RELU_BITNET)
