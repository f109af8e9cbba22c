"""The model's forward pass in plain NumPy, with at most one matrix in memory at a time.

It uses nothing of the converter or the engine: query and key rows stay in the checkpoint's order.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tritforge.architectures.base import FINAL_NORM
from tritforge.architectures.operations import Floats, rms_norm
from tritforge.checkpoint.records import Checkpoint
from tritforge.host.progress import Advance
from tritforge.verify.weights import EMBEDDINGS, HEAD, CheckpointWeights, Weights


def unrounded(x: Floats) -> Floats:
    return x


def int8_per_token(x: Floats) -> Floats:
    """Round as ternary models are trained: one absmax scale a row, ties to even."""
    scale = 127 / np.maximum(np.abs(x).max(axis=-1, keepdims=True), 1e-5)
    return np.asarray(np.rint(x * scale) / scale)


def int8_per(block: int) -> Callable[[Floats], Floats]:
    """With one scale for so many values."""
    return lambda x: np.hstack([int8_per_token(x[:, at : at + block]) for at in range(0, x.shape[1], block)])


@dataclass(frozen=True)
class Rounding:
    """Every place where the pass leaves float32."""

    projection_input: Callable[[Floats], Floats] = unrounded
    head_input: Callable[[Floats], Floats] = unrounded
    # Takes some whole rows of EMBEDDINGS, HEAD or a matrix named like "3.mlp.up_proj".
    weights: Callable[[str, Floats], Floats] = lambda name, rows: rows
    low_bit_gates: bool = False  # whose input is then rounded as a projection's is

    @classmethod
    def as_trained(cls, model: Checkpoint | Weights) -> "Rounding":
        return cls(int8_per_token if _weights(model).trained_on_int8 else unrounded)


def forward(
    model: Checkpoint | Weights,
    ids: list[int],
    rounding: Rounding,
    advance: Advance = lambda done, total: None,
) -> Floats:
    """The logits after each id: (tokens, vocabulary)."""
    weights = _weights(model)
    x = rounding.head_input(weights.input_of(HEAD, _states(weights, ids, rounding, advance)))
    logits, start = np.empty((len(ids), weights.config.dimensions.vocab_size), np.float32), 0
    for rows in weights.slabs(HEAD):
        logits[:, start : start + len(rows)] = (
            x @ rounding.weights(HEAD, rows).T / weights.config.logit_divisor
        )
        start += len(rows)
        del rows  # before the next are read
    return logits


def embed(model: Checkpoint | Weights, ids: list[int], rounding: Rounding) -> Floats:
    """An embedding model's vector: the last token's state, at length 1."""
    state = _states(_weights(model), ids, rounding, lambda done, total: None)[-1]
    return np.asarray(state / np.linalg.norm(state))


def _weights(model: Checkpoint | Weights) -> Weights:
    return CheckpointWeights(model) if isinstance(model, Checkpoint) else model


def _states(weights: Weights, ids: list[int], rounding: Rounding, advance: Advance) -> Floats:
    config, layers = weights.config, weights.config.dimensions.num_hidden_layers
    x = rounding.weights(EMBEDDINGS, weights.embeddings(ids)) * config.embedding_scale  # (tokens, hidden)
    for index in range(layers):
        x = config.architecture.layer(config, _RoundedLayer(weights, index, rounding), x)
        advance(index + 1, layers + 1)
    return rms_norm(x, weights.floats(FINAL_NORM), config.rms_norm_eps)


@dataclass(frozen=True)
class _RoundedLayer:
    weights: Weights
    index: int
    rounding: Rounding

    def norm(self, name: str, x: Floats) -> Floats:
        return rms_norm(x, self.floats(name), self.weights.config.rms_norm_eps)

    def floats(self, name: str) -> Floats:
        return self.weights.floats(f"{self.index}.{name}")

    def project_gate(self, name: str, x: Floats) -> Floats:
        return self.project(name, x) if self.rounding.low_bit_gates else x @ self.floats(name).T

    def project(self, name: str, x: Floats, expert: int = 0) -> Floats:
        name = f"{self.index}.{name}"
        x = self.rounding.projection_input(self.weights.input_of(name, x))
        return np.hstack(
            [x @ self.rounding.weights(name, rows).T for rows in self.weights.slabs(name, expert)]
        )
