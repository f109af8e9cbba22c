"""What every reader returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tritforge.architectures.dimensions import Dimensions
from tritforge.checkpoint.stored import StoredTensor
from tritforge.checkpoint.weights import Dialect, Projection

Activation = Literal["silu", "relu2"]


@dataclass(frozen=True)
class Llama3Scaling:
    """Slow rotations are slowed by `factor`, fast ones are kept, and those between are blended."""

    factor: float
    low_freq_factor: float
    high_freq_factor: float
    original_context_length: float


@dataclass(frozen=True)
class Config:
    """Everything besides the weights that decides what the model computes."""

    dimensions: Dimensions
    context_length: int
    activation: Activation = "silu"
    sub_norms: bool = False
    rms_norm_eps: float = 1e-5
    rope_theta: float = 10000.0
    rope_linear_factor: float = 1.0
    rope_llama3: Llama3Scaling | None = None

    @property
    def architecture(self) -> str:
        """The name of this computation in a GGUF file."""
        if not self.sub_norms:
            return "llama"
        return "bitnet" if self.activation == "silu" else "bitnet-b1.58"

    def rope_frequencies(self) -> NDArray[np.float64]:
        """Radians per position for each of a head's head_dim / 2 pairs, with any scaling applied."""
        return self._plain_frequencies() / self.rope_divisors() / self.rope_linear_factor

    def rope_divisors(self) -> NDArray[np.float64]:
        """What Llama 3 scaling divides each frequency by."""
        frequencies, scaling = self._plain_frequencies(), self.rope_llama3
        if scaling is None:
            return np.ones_like(frequencies)
        turns = scaling.original_context_length * frequencies / (2 * np.pi)
        bounds = [scaling.low_freq_factor, scaling.high_freq_factor]
        return np.asarray(1 / np.interp(turns, bounds, [1 / scaling.factor, 1]))

    def _plain_frequencies(self) -> NDArray[np.float64]:
        size = self.dimensions.head_dim
        return self.rope_theta ** (-np.arange(0, size, 2, dtype=np.float64) / size)


@dataclass(frozen=True)
class Layer:
    attention_norm: StoredTensor
    ffn_norm: StoredTensor
    projections: dict[str, Projection]  # keyed like Dimensions.projections()
    attention_sub_norm: StoredTensor | None = None  # before o_proj
    ffn_sub_norm: StoredTensor | None = None  # before down_proj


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
