"""The transformer as trained: ternary weights and int8 activations with straight-through gradients."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from settings import (
    EMBEDDING_ROWS,
    HEAD_DIM,
    HEADS,
    HIDDEN,
    INTERMEDIATE,
    KV_HEADS,
    LAYERS,
    NORM_EPSILON,
    ROPE_THETA,
)

RowShapes = tuple[tuple[int, int], ...]
Projection = tuple[Tensor, Tensor]  # Ternary matrix, and the scale of each of its rows.


def straight_through(value: Tensor, rounded: Tensor) -> Tensor:
    """Give `rounded` on the way forward and the gradient of `value` on the way back."""
    return rounded.detach() + (value - value.detach())


def as_stored(value: Tensor) -> Tensor:
    """Round to bfloat16 as the checkpoint will, on the bits: the compiler would drop a cast."""
    bits = value.detach().view(torch.int32)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) & -0x10000
    return straight_through(value, rounded.view(torch.float32))


def ternarize(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Quantise matrices by absmean into values of -1, 0 and +1, and the stored scale, which divides."""
    mean = weight.detach().abs().mean((-2, -1), keepdim=True).clamp(min=1e-5)
    scaled = weight / mean
    ternary = straight_through(scaled, scaled.round().clamp(-1, 1))
    return ternary, as_stored(1 / mean)


def bit_linear(x: Tensor, projection: Projection) -> Tensor:
    """Quantise each token to int8 by absmax and apply a ternary matrix."""
    ternary, row_scale = projection
    scale = 127 / x.detach().abs().amax(-1, keepdim=True).clamp(min=1e-5)
    integers = straight_through(x * scale, (x * scale).round())
    return F.linear(integers.bfloat16(), ternary).float() * row_scale / scale


def rms_norm(x: Tensor, gain: Tensor) -> Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + NORM_EPSILON) * as_stored(gain)


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Apply rotary embeddings the transformers way: the halves of a head form the pairs."""
    first, second = x.chunk(2, -1)
    return torch.cat((first * cos - second * sin, second * cos + first * sin), -1)


class Network(nn.Module):
    """Weights are stacked over the layers and named after their place in a checkpoint."""

    def __init__(self, row_shapes: RowShapes) -> None:
        super().__init__()
        self.row_shapes = row_shapes
        kv = KV_HEADS * HEAD_DIM
        shapes = {
            "q_proj": (HIDDEN, HIDDEN, 0.05),
            "k_proj": (kv, HIDDEN, 0.05),
            "v_proj": (kv, HIDDEN, 0.05),
            "o_proj": (HIDDEN, HIDDEN, 0.02),
            "gate_proj": (INTERMEDIATE, HIDDEN, 0.05),
            "up_proj": (INTERMEDIATE, HIDDEN, 0.05),
            "down_proj": (HIDDEN, INTERMEDIATE, 0.02),
        }
        self.matrices = nn.ParameterDict(
            {name: torch.randn(LAYERS, m, n) * std for name, (m, n, std) in shapes.items()}
        )
        self.gains = nn.ParameterDict(
            {name: torch.ones(LAYERS, HIDDEN) for name in ("input_layernorm", "post_attention_layernorm")}
        )
        self.norm = nn.Parameter(torch.full((HIDDEN,), 0.1))
        self.tables = nn.ParameterDict(
            {n: torch.randn(EMBEDDING_ROWS, HIDDEN) * 0.4 for n in ("embed_tokens", "lm_head")}
        )
        positions = torch.cat([torch.arange(length).repeat(rows) for rows, length in row_shapes])
        exponents = torch.arange(0, HEAD_DIM, 2) / HEAD_DIM
        angles = positions[:, None, None] * ROPE_THETA**-exponents
        self.register_buffer("cos", angles.cos(), persistent=False)
        self.register_buffer("sin", angles.sin(), persistent=False)

    @torch.compile(dynamic=False)
    def prepare(self, inputs: Tensor) -> tuple[Tensor, list[Projection]]:
        """Embed the inputs and quantise all layers, joining the matrices that share an input."""
        projections = []
        for group in (("q", "k", "v"), ("o",), ("gate", "up"), ("down",)):
            matrices, scales = [], []
            for name in group:
                ternary, stored = ternarize(self.matrices[f"{name}_proj"])
                matrices.append(ternary.bfloat16())
                scales.append((1 / stored)[:, 0].expand(-1, ternary.shape[1]))
            projections.append((torch.cat(matrices, 1), torch.cat(scales, 1)))
        return F.embedding(inputs, as_stored(self.tables["embed_tokens"])), projections

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Run causal attention inside each row of the batch."""
        sizes = [rows * length for rows, length in self.row_shapes]
        outputs = []
        splits = [t.bfloat16().split(sizes) for t in (q, k, v)]
        for shape, *parts in zip(self.row_shapes, *splits, strict=True):
            heads = [part.unflatten(0, shape).transpose(1, 2) for part in parts]
            mixed = F.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)
            outputs.append(mixed.transpose(1, 2).reshape(-1, HIDDEN))
        return torch.cat(outputs).float()

    @torch.compile(dynamic=False)
    def layer(self, x: Tensor, projections: list[Projection], gains: dict[str, Tensor]) -> Tensor:
        qkv, out, gate_up, down = projections
        heads = bit_linear(rms_norm(x, gains["input_layernorm"]), qkv)
        q, k, v = heads.unflatten(1, (-1, HEAD_DIM)).split((HEADS, KV_HEADS, KV_HEADS), 1)
        mixed = self.attend(rotate(q, self.cos, self.sin), rotate(k, self.cos, self.sin), v)
        x = x + bit_linear(mixed, out)
        gate, up = bit_linear(rms_norm(x, gains["post_attention_layernorm"]), gate_up).chunk(2, -1)
        return x + bit_linear(F.silu(gate) * up, down)

    @torch.compile(dynamic=False)
    def loss(self, x: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        head = self.tables["lm_head"]
        logits = F.linear(rms_norm(x, self.norm).bfloat16(), head.bfloat16()).float()
        return (F.cross_entropy(logits, targets, reduction="none") * weights).sum() / weights.sum()

    def forward(self, inputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """Give the weighted mean cross-entropy of a batch."""
        x, stacked = self.prepare(inputs)
        projections = [(matrices.unbind(), scales.unbind()) for matrices, scales in stacked]
        gains = {name: gain.unbind() for name, gain in self.gains.items()}
        for index in range(LAYERS):
            x = self.layer(
                x,
                [(matrices[index], scales[index]) for matrices, scales in projections],
                {name: gain[index] for name, gain in gains.items()},
            )
        return self.loss(x, targets, weights)
