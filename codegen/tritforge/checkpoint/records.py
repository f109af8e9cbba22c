"""What every reader returns."""

from dataclasses import dataclass
from pathlib import Path

from tritforge.architectures.base import Config
from tritforge.checkpoint.stored import StoredTensor
from tritforge.checkpoint.weights import Dialect, Projection


@dataclass(frozen=True)
class Layer:
    """Keyed by the names that the architecture gives."""

    norms: dict[str, StoredTensor]
    projections: dict[str, Projection]


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    config: Config
    dialect: Dialect
    embeddings: StoredTensor
    layers: tuple[Layer, ...]
    final_norm: StoredTensor
    head: StoredTensor  # the embeddings again, if tied
    files: tuple[Path, ...]  # all that a conversion reads, the tokenizer's included
    llama2c_tokenizer: Path | None = None

    @property
    def tied(self) -> bool:
        return self.head == self.embeddings

    @property
    def is_ternary(self) -> bool:
        return self.dialect is not Dialect.FLOAT
