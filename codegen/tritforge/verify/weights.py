"""What the NumPy pass asks of a model's weights, and a checkpoint's answers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tritforge.architectures.base import FINAL_NORM, Config
from tritforge.architectures.operations import Floats
from tritforge.checkpoint.records import Checkpoint
from tritforge.checkpoint.stored import slabs
from tritforge.checkpoint.weights import Dialect

EMBEDDINGS, HEAD = "embeddings", "head"


class Weights(Protocol):
    """A name is HEAD, FINAL_NORM or like "3.mlp.up_proj". Query and key rows are in a checkpoint's order."""

    @property
    def config(self) -> Config: ...

    @property
    def trained_on_int8(self) -> bool: ...

    def embeddings(self, ids: list[int]) -> Floats: ...

    def floats(self, name: str) -> Floats:
        """A small tensor, such as a norm's gains."""

    def slabs(self, name: str, expert: int = 0) -> Iterator[Floats]:
        """A matrix, some rows at a time."""

    def input_of(self, name: str, x: Floats) -> Floats:
        """What that matrix reads in place of x."""


@dataclass(frozen=True)
class CheckpointWeights:
    checkpoint: Checkpoint

    @property
    def config(self) -> Config:
        return self.checkpoint.config

    @property
    def trained_on_int8(self) -> bool:
        return self.checkpoint.is_ternary and self.checkpoint.dialect is not Dialect.GROUPS

    def embeddings(self, ids: list[int]) -> Floats:
        return np.concatenate([self.checkpoint.embeddings.floats(token, token + 1) for token in ids])

    def floats(self, name: str) -> Floats:
        index, _, inner = name.partition(".")
        stored = (
            self.checkpoint.final_norm
            if name == FINAL_NORM
            else self.checkpoint.layers[int(index)].norms[inner]
        )
        return stored.floats() + np.float32(self.config.architecture.gain_offset(inner or name))

    def slabs(self, name: str, expert: int = 0) -> Iterator[Floats]:
        if name == HEAD:
            return self.checkpoint.head.float_slabs()
        index, _, inner = name.partition(".")
        matrix = self.checkpoint.layers[int(index)].projections[inner].floats()
        return (matrix[start:stop] for start, stop in slabs(*matrix.shape))

    def input_of(self, name: str, x: Floats) -> Floats:
        return x
