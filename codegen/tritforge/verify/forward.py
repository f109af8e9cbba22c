"""The model's forward pass in plain NumPy, straight from its checkpoint, with one matrix in memory at a time.

It uses nothing of the converter or the engine: query and key rows stay in the checkpoint's order.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tritforge.architectures.operations import Floats, rms_norm
from tritforge.checkpoint.records import Checkpoint
from tritforge.checkpoint.stored import slabs
from tritforge.host.progress import Advance

EMBEDDINGS, HEAD = "embeddings", "head"


def unrounded(x: Floats) -> Floats:
    return x


def int8_per_token(x: Floats) -> Floats:
    """Round as ternary models are trained: one absmax scale a row, ties to even."""
    scale = 127 / np.maximum(np.abs(x).max(axis=-1, keepdims=True), 1e-5)
    return np.asarray(np.rint(x * scale) / scale)


@dataclass(frozen=True)
class Rounding:
    """Every place where the pass leaves float32."""

    projection_input: Callable[[Floats], Floats] = unrounded
    head_input: Callable[[Floats], Floats] = unrounded
    # Takes some whole rows of EMBEDDINGS, HEAD or a matrix named like "3.mlp.up_proj".
    weights: Callable[[str, Floats], Floats] = lambda name, rows: rows

    @classmethod
    def as_trained(cls, checkpoint: Checkpoint) -> "Rounding":
        return cls(int8_per_token if checkpoint.is_ternary else unrounded)


def forward(
    checkpoint: Checkpoint, ids: list[int], rounding: Rounding, advance: Advance = lambda done, total: None
) -> Floats:
    """The logits after each id: (tokens, vocabulary)."""
    config = checkpoint.config
    x = np.concatenate([checkpoint.embeddings.floats(token, token + 1) for token in ids])  # (tokens, hidden)
    x = rounding.weights(EMBEDDINGS, x)
    for index in range(len(checkpoint.layers)):
        x = config.architecture.layer(config, _RoundedLayer(checkpoint, index, rounding), x)
        advance(index + 1, len(checkpoint.layers) + 1)
    x = rounding.head_input(rms_norm(x, checkpoint.final_norm.floats(), config.rms_norm_eps))
    logits = np.empty((len(ids), checkpoint.head.shape[0]), np.float32)
    for start, stop in slabs(*checkpoint.head.shape):
        logits[:, start:stop] = x @ rounding.weights(HEAD, checkpoint.head.floats(start, stop)).T
    return logits


@dataclass(frozen=True)
class _RoundedLayer:
    checkpoint: Checkpoint
    index: int
    rounding: Rounding

    def norm(self, name: str, x: Floats) -> Floats:
        gain = self.checkpoint.layers[self.index].norms[name]
        return rms_norm(x, gain.floats(), self.checkpoint.config.rms_norm_eps)

    def floats(self, name: str) -> Floats:
        return self.checkpoint.layers[self.index].projections[name].floats()

    def project(self, name: str, x: Floats, expert: int = 0) -> Floats:
        x = self.rounding.projection_input(x)
        matrix = self.floats(name)
        parts = (
            self.rounding.weights(f"{self.index}.{name}", matrix[start:stop])
            for start, stop in slabs(*matrix.shape)
        )
        return np.hstack([x @ part.T for part in parts])
