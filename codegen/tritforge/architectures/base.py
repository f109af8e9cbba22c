"""What an architecture has to say about itself. Readers, the converter, shapes and `verify` ask only this."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tritforge.architectures.dimensions import Dimensions, Matmul
from tritforge.architectures.operations import Floats
from tritforge.architectures.rope import Rope
from tritforge.formats.json_section import Section


@dataclass(frozen=True)
class Config:
    """Everything besides the weights that decides what the model computes."""

    architecture: "Architecture"
    dimensions: Dimensions
    context_length: int
    rms_norm_eps: float
    rope: Rope


class Norm(NamedTuple):
    """One of a layer's gain vectors. Names are without the layer's prefix and `.weight`."""

    name: str  # in a checkpoint
    gguf_name: str
    size: int
    other_names: tuple[str, ...] = ()


class Matrix(NamedTuple):
    """One of a layer's projections, named like a Norm."""

    name: str
    gguf_name: str
    shape: Matmul
    in_rotary_pairs: bool = False  # the engine rotates adjacent rows, where checkpoints rotate halves


class LayerWeights(Protocol):
    """One layer's tensors, by their names in a checkpoint, applied to (tokens, features)."""

    def norm(self, name: str, x: Floats) -> Floats: ...

    def project(self, name: str, x: Floats) -> Floats: ...


class Architecture(ABC):
    gguf_names: tuple[str, ...]  # the one that we write, then those of published files
    class_names: tuple[str, ...]  # in config.json; the first is the usual one
    model_type: str | None  # which names it in a config.json that has no class
    always_ternary: bool = False  # so its float weights are the latent ones of training

    @property
    def name(self) -> str:
        return self.gguf_names[0]

    @abstractmethod
    def read_config(self, top: Section) -> Config:
        """A setting that changes the mathematics is implemented or refused by name."""

    @abstractmethod
    def norms(self, sizes: Dimensions) -> list[Norm]: ...

    @abstractmethod
    def matrices(self, sizes: Dimensions) -> list[Matrix]: ...

    @abstractmethod
    def layer(self, config: Config, weights: LayerWeights, x: Floats) -> Floats:
        """The reference forward pass of one layer."""

    def matmuls(self, sizes: Dimensions) -> tuple[Matmul, ...]:
        """The distinct shapes among the matrices."""
        return tuple(dict.fromkeys(matrix.shape for matrix in self.matrices(sizes)))

    def gguf_texts(self) -> dict[str, str]:
        """Keys of its own for a GGUF file, without the architecture's prefix."""
        return {}

    def in_gguf(self, metadata: Mapping[str, object], sizes: Dimensions) -> "Architecture":
        """What a file under one of these `gguf_names` really holds."""
        return self

    def stock_objection(self, sizes: Dimensions, *, tied: bool) -> str | None:
        """Why stock llama.cpp would compute such a model wrongly, if it would."""
        return None
