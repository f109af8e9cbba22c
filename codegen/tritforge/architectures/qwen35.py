"""Qwen3.5: gated delta nets, with gated attention in every fourth layer. Bonsai 2 is built on it.

The forward pass takes the tensors as GGUF files hold them: value head h reads key head h mod the key heads,
gains include their 1, and `A_log` is already -exp of itself.
"""

from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from typing import ClassVar

import numpy as np

from tritforge.architectures.base import Architecture, Config, Kind, LayerWeights, Matrix, Norm, Tensor
from tritforge.architectures.dimensions import LIMITS, Dimensions, Matmul
from tritforge.architectures.gguf_keys import Keys, per_layer, read_keys, read_size
from tritforge.architectures.operations import Floats, attend, sigmoid, silu
from tritforge.architectures.qwen3 import Qwen3, head_norms
from tritforge.formats.gguf_header import Header


@dataclass(frozen=True)
class HybridDimensions(Dimensions):
    linear_num_value_heads: int
    linear_num_key_heads: int = 16
    linear_key_head_dim: int = 128
    linear_value_head_dim: int = 128
    linear_conv_kernel_dim: int = 4
    full_attention_interval: int = 4

    limits: ClassVar = LIMITS | {
        "linear_num_value_heads": LIMITS["num_attention_heads"],
        "linear_num_key_heads": LIMITS["num_attention_heads"],
        "linear_key_head_dim": LIMITS["head_dim"],
        "linear_value_head_dim": LIMITS["head_dim"],
        "linear_conv_kernel_dim": 64,
        "full_attention_interval": LIMITS["num_hidden_layers"],
    }

    @property
    def keys(self) -> int:
        return self.linear_num_key_heads * self.linear_key_head_dim

    @property
    def values(self) -> int:
        return self.linear_num_value_heads * self.linear_value_head_dim

    @property
    def state_size(self) -> int:
        return self.linear_key_head_dim

    def attends(self, layer: int) -> bool:
        return (layer + 1) % self.full_attention_interval == 0

    def conflict(self) -> tuple[str, str] | None:
        if self.linear_num_value_heads % self.linear_num_key_heads:
            return (
                "linear_num_value_heads",
                f"a multiple of linear_num_key_heads ({self.linear_num_key_heads})",
            )
        if self.linear_value_head_dim != self.linear_key_head_dim:  # llama.cpp has one key for both
            return "linear_value_head_dim", f"the same as linear_key_head_dim ({self.linear_key_head_dim})"
        return super().conflict()


_GGUF_SIZES = {
    "linear_num_value_heads": "ssm.time_step_rank",
    "linear_num_key_heads": "ssm.group_count",
    "linear_key_head_dim": "ssm.state_size",
    "linear_value_head_dim": "ssm.state_size",
    "linear_conv_kernel_dim": "ssm.conv_kernel",
    "full_attention_interval": "full_attention_interval",
}


class Qwen35(Qwen3):
    gguf_names = ("qwen35",)
    class_names = ("Qwen3_5ForCausalLM", "Qwen3_5ForConditionalGeneration")
    model_type = None
    kin = "qwen35"
    dimensions_type = HybridDimensions
    convertible = False
    default_context, usual_theta = 262144, 1e7

    def usual_config(self, sizes: Dimensions) -> Config:
        config = super().usual_config(sizes)
        return replace(config, rope=replace(config.rope, head_dim=sizes.head_dim // 8 * 2))

    def gguf_keys(self, config: Config) -> Keys:
        sizes, pairs = _hybrid(config.dimensions), config.rope.head_dim // 2
        return {
            **super().gguf_keys(config),
            **{key: getattr(sizes, field) for field, key in _GGUF_SIZES.items()},
            "ssm.inner_size": sizes.values,
            # The pairs are dealt in turn to an image's three axes, which in a text all hold the position.
            "rope.dimension_sections": [*(len(range(axis, pairs, 3)) for axis in range(3)), 0],
        }

    def gguf_dimensions(self, header: Header) -> Dimensions:
        plain, limits = super().gguf_dimensions(header), HybridDimensions.limits
        own = {
            name: read_size(header, key, limits[name], 4 if name == "full_attention_interval" else None)
            for name, key in _GGUF_SIZES.items()
        }
        drafts = header.metadata.get(f"{header.architecture}.nextn_predict_layers")
        if type(drafts) is int and 0 < drafts < plain.num_hidden_layers:  # counted as layers, but not run
            plain = replace(plain, num_hidden_layers=plain.num_hidden_layers - drafts)
        return HybridDimensions(**asdict(plain), **own)

    def read_gguf(self, header: Header) -> Config:
        config, keys, key = super().read_gguf(header), read_keys(header), "attention.recurrent_layers"
        sizes = _hybrid(config.dimensions)
        recurrent = [not sizes.attends(layer) for layer in range(sizes.num_hidden_layers)]
        if keys.has(key) and per_layer(keys, key, (bool, int), len(recurrent)) != recurrent:
            raise keys.wrong(key, "what full_attention_interval says")
        return config

    def norms(self, sizes: Dimensions, layer: int = 0) -> list[Norm]:
        sizes = _hybrid(sizes)
        of_state = Norm("linear_attn.norm", "ssm_norm", sizes.linear_value_head_dim)
        return [
            Norm("input_layernorm", "attn_norm", sizes.hidden_size),
            Norm("post_attention_layernorm", "post_attention_norm", sizes.hidden_size),
            *(head_norms(sizes) if sizes.attends(layer) else [of_state]),
        ]

    def matrices(self, sizes: Dimensions, layer: int = 0) -> list[Matrix]:
        sizes, hidden = _hybrid(sizes), sizes.hidden_size
        queries, *others = super().matrices(sizes, layer)
        if sizes.attends(layer):  # each head's queries are followed by its gates
            return [queries._replace(shape=Matmul(2 * queries.shape.m, hidden)), *others]
        return [
            Matrix("linear_attn.in_proj_qkv", "attn_qkv", Matmul(2 * sizes.keys + sizes.values, hidden)),
            Matrix("linear_attn.in_proj_z", "attn_gate", Matmul(sizes.values, hidden)),
            Matrix("linear_attn.out_proj", "ssm_out", Matmul(hidden, sizes.values)),
            *(matrix for matrix in others if matrix.name.startswith("mlp")),
        ]

    def tensors(self, sizes: Dimensions, layer: int) -> list[Tensor]:
        sizes = _hybrid(sizes)
        if sizes.attends(layer):
            return super().tensors(sizes, layer)
        heads, taps = (
            sizes.linear_num_value_heads,
            (2 * sizes.keys + sizes.values, sizes.linear_conv_kernel_dim),
        )
        return [
            *super().tensors(sizes, layer),
            Tensor("linear_attn.in_proj_a", "ssm_alpha.weight", (heads, sizes.hidden_size), Kind.GATE),
            Tensor("linear_attn.in_proj_b", "ssm_beta.weight", (heads, sizes.hidden_size), Kind.GATE),
            Tensor("linear_attn.conv1d", "ssm_conv1d.weight", taps, Kind.FLOAT),
            Tensor("linear_attn.dt_bias", "ssm_dt.bias", (heads,), Kind.FLOAT),
            Tensor("linear_attn.A_log", "ssm_a", (heads,), Kind.FLOAT),
        ]

    def layer(self, config: Config, weights: LayerWeights, x: Floats) -> Floats:
        mixer = _gated_attention if _hybrid(config.dimensions).attends(weights.index) else _delta_net
        x = x + mixer(config, weights, weights.norm("input_layernorm", x))
        return x + self.feed_forward(config, weights, weights.norm("post_attention_layernorm", x))

    def holding(self, tensor_names: Collection[str]) -> Architecture:
        return self


def _hybrid(sizes: Dimensions) -> HybridDimensions:
    assert isinstance(sizes, HybridDimensions)
    return sizes


def _gated_attention(config: Config, weights: LayerWeights, x: Floats) -> Floats:
    heads = (len(x), -1, config.dimensions.head_dim)
    gated, k, v = (weights.project(f"self_attn.{name}_proj", x).reshape(heads) for name in "qkv")
    q, gate = gated[:, 0::2], gated[:, 1::2]
    q = config.rope.apply(weights.norm("self_attn.q_norm", q))
    k = config.rope.apply(weights.norm("self_attn.k_norm", k))
    return weights.project("self_attn.o_proj", attend(q, k, v) * sigmoid(gate).reshape(len(x), -1))


def _delta_net(config: Config, weights: LayerWeights, x: Floats) -> Floats:
    sizes, tokens = _hybrid(config.dimensions), len(x)
    width, heads = sizes.linear_key_head_dim, sizes.linear_num_value_heads

    taps = weights.floats("linear_attn.conv1d")  # (channels, taps); the last is the token's own
    padded = np.pad(weights.project("linear_attn.in_proj_qkv", x), ((taps.shape[1] - 1, 0), (0, 0)))
    mixed = silu(np.sum([padded[at : at + tokens] * tap for at, tap in enumerate(taps.T)], axis=0))
    q, k, v = (
        part.reshape(tokens, -1, width) for part in np.split(mixed, [sizes.keys, 2 * sizes.keys], axis=1)
    )

    def unit(keys: Floats) -> Floats:
        keys = keys / np.sqrt(np.square(keys).sum(axis=-1, keepdims=True) + config.rms_norm_eps)
        return np.tile(keys, (1, heads // keys.shape[1], 1))

    q, k = unit(q) * width**-0.5, unit(k)
    rate = sigmoid(weights.project_gate("linear_attn.in_proj_b", x))  # (tokens, heads)
    step = np.logaddexp(
        0, weights.project_gate("linear_attn.in_proj_a", x) + weights.floats("linear_attn.dt_bias")
    )
    decay = np.exp(step * weights.floats("linear_attn.A_log"))

    state = np.zeros((heads, width, width), np.float32)  # from a key to its value
    read = np.empty_like(v)
    for at in range(tokens):
        state *= decay[at, :, None, None]
        error = v[at, :, None] - k[at, :, None] @ state
        state += k[at, :, :, None] * (rate[at, :, None, None] * error)
        read[at, :, None] = q[at, :, None] @ state

    gate = silu(weights.project("linear_attn.in_proj_z", x))
    return weights.project(
        "linear_attn.out_proj", weights.norm("linear_attn.norm", read).reshape(gate.shape) * gate
    )


QWEN35 = Qwen35()
ARCHITECTURES = (QWEN35,)
