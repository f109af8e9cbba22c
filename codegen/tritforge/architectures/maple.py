"""Maple: Qwen3's attention, with a window and rotary positions in most layers, and a mixture of experts."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from typing import ClassVar

import numpy as np

from tritforge.architectures.base import Architecture, Config, Kind, LayerWeights, Matrix, Tensor, Window
from tritforge.architectures.dimensions import LIMITS, MAX_CONTEXT, Dimensions
from tritforge.architectures.gguf_keys import Keys, per_layer, read_keys, read_size
from tritforge.architectures.llama import window_keys
from tritforge.architectures.operations import Floats, silu, softmax
from tritforge.architectures.qwen3 import Qwen3
from tritforge.architectures.rope import Rope
from tritforge.formats.gguf_header import Header


@dataclass(frozen=True)
class ExpertDimensions(Dimensions):
    moe_intermediate_size: int
    num_experts: int
    num_experts_per_tok: int

    limits: ClassVar = LIMITS | {
        "moe_intermediate_size": LIMITS["intermediate_size"],
        "num_experts": 1 << 12,
        "num_experts_per_tok": 1 << 12,
    }
    unused: ClassVar = ("intermediate_size",)

    def conflict(self) -> tuple[str, str] | None:
        if self.num_experts_per_tok > self.num_experts:
            return "num_experts_per_tok", f"at most num_experts ({self.num_experts})"
        return super().conflict()


_GGUF_SIZES = {
    "moe_intermediate_size": "expert_feed_forward_length",
    "num_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
}


class Maple(Qwen3):
    gguf_names = ("maple",)
    class_names = ("MapleForCausalLM",)
    model_type = None
    kin = "maple"
    dimensions_type = ExpertDimensions
    convertible = False
    default_context, usual_theta = 131072, 10000.0

    def usual_config(self, sizes: Dimensions) -> Config:
        config, layers = super().usual_config(sizes), sizes.num_hidden_layers
        rope = replace(config.rope, head_dim=sizes.head_dim // 4 * 2)
        window = Window(512, tuple(layer % 4 < 3 for layer in range(layers)), rope)
        return replace(config, rope=rope, window=window, swiglu_limits=(7.0,) * layers)

    def gguf_keys(self, config: Config) -> Keys:
        sizes: Keys = {key: getattr(config.dimensions, field) for field, key in _GGUF_SIZES.items()}
        limits: Keys = {"swiglu_clamp_exp": list(config.swiglu_limits)}
        return super().gguf_keys(config) | sizes | window_keys(config.window) | limits

    def gguf_dimensions(self, header: Header) -> Dimensions:
        own = {
            name: read_size(header, key, ExpertDimensions.limits[name]) for name, key in _GGUF_SIZES.items()
        }
        return ExpertDimensions(**asdict(super().gguf_dimensions(header)), **own)

    def read_gguf(self, header: Header) -> Config:
        config, keys = super().read_gguf(header), read_keys(header)
        layers = config.dimensions.num_hidden_layers
        window = Window(
            keys.size("attention.sliding_window", MAX_CONTEXT),
            tuple(map(bool, per_layer(keys, "attention.sliding_window_pattern", (bool, int), layers))),
            replace(config.rope, theta=keys.positive("rope.freq_base_swa", config.rope.theta)),
        )
        limits = tuple(per_layer(keys, "swiglu_clamp_exp", (float,), layers))
        return replace(config, window=window, swiglu_limits=limits)

    def matrices(self, sizes: Dimensions, layer: int = 0) -> list[Matrix]:
        return [matrix for matrix in super().matrices(sizes, layer) if matrix.name.startswith("self_attn")]

    def tensors(self, sizes: Dimensions, layer: int) -> list[Tensor]:
        assert isinstance(sizes, ExpertDimensions)
        experts, hidden, inner = sizes.num_experts, sizes.hidden_size, sizes.moe_intermediate_size
        return [
            *super().tensors(sizes, layer),
            Tensor("mlp.gate", "ffn_gate_inp.weight", (experts, hidden), Kind.FLOAT),
            Tensor("mlp.experts.gate_proj", "ffn_gate_exps.weight", (experts, inner, hidden), Kind.EXPERTS),
            Tensor("mlp.experts.up_proj", "ffn_up_exps.weight", (experts, inner, hidden), Kind.EXPERTS),
            Tensor("mlp.experts.down_proj", "ffn_down_exps.weight", (experts, hidden, inner), Kind.EXPERTS),
        ]

    def global_rope(self, config: Config) -> Rope:
        """The layers that see the whole text are told no positions."""
        return Rope(0)

    def feed_forward(self, config: Config, weights: LayerWeights, x: Floats) -> Floats:
        assert isinstance(config.dimensions, ExpertDimensions)
        scores = x @ weights.floats("mlp.gate").T  # (tokens, experts)
        chosen = np.argsort(-scores, axis=1)[:, : config.dimensions.num_experts_per_tok]
        shares = softmax(np.take_along_axis(scores, chosen, axis=1))
        limit = config.swiglu_limits[weights.index]
        limit = limit if limit > 1e-6 else np.inf
        mixed = np.zeros_like(x)
        for expert in np.unique(chosen).tolist():
            tokens, ranks = np.nonzero(chosen == expert)
            gate = weights.project("mlp.experts.gate_proj", x[tokens], expert)
            up = weights.project("mlp.experts.up_proj", x[tokens], expert)
            inner = silu(np.minimum(gate, limit)) * up.clip(-limit, limit)
            mixed[tokens] += shares[tokens, ranks, None] * weights.project(
                "mlp.experts.down_proj", inner, expert
            )
        return mixed

    def holding(self, tensor_names: Collection[str]) -> Architecture:
        return self


MAPLE = Maple()
ARCHITECTURES = (MAPLE,)
