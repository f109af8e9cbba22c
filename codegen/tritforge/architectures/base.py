"""What an architecture has to say about itself. Readers, the converter, shapes and `verify` ask only this."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple, Protocol

from tritforge.architectures.dimensions import Dimensions, Matmul
from tritforge.architectures.gguf_keys import Keys
from tritforge.architectures.operations import Floats
from tritforge.architectures.rope import Rope
from tritforge.formats.gguf_header import Header
from tritforge.formats.json_section import Section

FINAL_NORM = "norm"


class Window(NamedTuple):
    """Sliding-window attention."""

    size: int  # the positions that a token sees, its own included
    layers: tuple[bool, ...]  # which have it
    rope: Rope  # of those layers


@dataclass(frozen=True)
class Config:
    """Everything besides the weights that decides what the model computes."""

    architecture: "Architecture"
    dimensions: Dimensions
    context_length: int
    rms_norm_eps: float
    rope: Rope
    window: Window | None = None
    embedding_scale: float = 1.0
    residual_scale: float = 1.0  # of what each block adds
    logit_divisor: float = 1.0
    swiglu_limits: tuple[float, ...] = ()  # for each layer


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


class Kind(Enum):
    MATRIX = "matrix"  # low-bit, in a low-bit model
    EXPERTS = "experts"  # a stack of such matrices
    GATE = "gate"  # a delta net's narrow projection: float in some models, and low-bit in others
    NORM = "norm"
    FLOAT = "float"


class Tensor(NamedTuple):
    """Any tensor of a layer, as a GGUF file holds it."""

    name: str  # by which the reference forward pass asks for it
    gguf_name: str  # all that follows `blk.N.`
    shape: tuple[int, ...]  # in NumPy's order
    kind: Kind
    in_rotary_pairs: bool = False


class LayerWeights(Protocol):
    """One layer's tensors, by their names in a checkpoint, applied to (tokens, features)."""

    @property
    def index(self) -> int: ...

    def norm(self, name: str, x: Floats) -> Floats: ...

    def project(self, name: str, x: Floats, expert: int = 0) -> Floats: ...

    def project_gate(self, name: str, x: Floats) -> Floats: ...

    def floats(self, name: str) -> Floats: ...


class Architecture(ABC):
    gguf_names: tuple[str, ...]  # the one that we write, then those of published files
    class_names: tuple[str, ...]  # in config.json; the first is the usual one
    model_type: str | None  # which names it in a config.json that has no class
    kin: str  # a shape file's model stands for any architecture of the same kin
    dimensions_type: type[Dimensions] = Dimensions
    always_ternary: bool = False  # so its float weights are the latent ones of training
    convertible: bool = True  # from a checkpoint; the others are published as GGUF files
    tied_by_default: bool = False  # where config.json does not say
    embeds: bool = False  # it has no head, and gives the last token's state

    @property
    def name(self) -> str:
        return self.gguf_names[0]

    @abstractmethod
    def read_config(self, top: Section) -> Config:
        """A setting that changes the mathematics is implemented or refused by name."""

    @abstractmethod
    def usual_config(self, sizes: Dimensions) -> Config:
        """The settings of the published models, for one of these dimensions."""

    @abstractmethod
    def gguf_keys(self, config: Config) -> Keys:
        """Without the architecture's prefix."""

    @abstractmethod
    def gguf_dimensions(self, header: Header) -> Dimensions:
        """Dimensions only tune, so this refuses as little as it can."""

    @abstractmethod
    def read_gguf(self, header: Header) -> Config:
        """As the engine reads the keys. Rotary divisors are a tensor, and are not read."""

    @abstractmethod
    def norms(self, sizes: Dimensions, layer: int = 0) -> list[Norm]: ...

    @abstractmethod
    def matrices(self, sizes: Dimensions, layer: int = 0) -> list[Matrix]: ...

    @abstractmethod
    def layer(self, config: Config, weights: LayerWeights, x: Floats) -> Floats:
        """The reference forward pass of one layer."""

    def tensors(self, sizes: Dimensions, layer: int) -> list[Tensor]:
        """All that a GGUF file holds of one layer."""
        return [
            *(
                Tensor(n.name, f"{n.gguf_name}.weight", (n.size,), Kind.NORM)
                for n in self.norms(sizes, layer)
            ),
            *(
                Tensor(m.name, f"{m.gguf_name}.weight", tuple(m.shape), Kind.MATRIX, m.in_rotary_pairs)
                for m in self.matrices(sizes, layer)
            ),
        ]

    def matmuls(self, sizes: Dimensions, *, head: bool = False) -> tuple[Matmul, ...]:
        """The distinct shapes among the matrices and the single experts, and the head's if it is low-bit."""
        shapes = [
            Matmul(*tensor.shape[-2:])
            for layer in range(sizes.num_hidden_layers)
            for tensor in self.tensors(sizes, layer)
            if tensor.kind in (Kind.MATRIX, Kind.EXPERTS)
        ]
        return tuple(dict.fromkeys(shapes + [Matmul(sizes.vocab_size, sizes.hidden_size)] * head))

    def gain_offset(self, name: str) -> float:
        """What to add to a checkpoint's values of a norm, or of FINAL_NORM. GGUF files hold the sum."""
        return 0.0

    def gguf_texts(self) -> dict[str, str]:
        """Keys of its own for a GGUF file, without the architecture's prefix."""
        return {}

    def in_gguf(self, metadata: Mapping[str, object], sizes: Dimensions) -> "Architecture":
        """What a file under one of these `gguf_names` really holds."""
        return self

    def holding(self, tensor_names: Collection[str]) -> "Architecture":
        """The variant that has these tensors, of a checkpoint or of a GGUF file."""
        return self

    def stock_objection(self, sizes: Dimensions, *, tied: bool) -> str | None:
        """Why stock llama.cpp would compute such a model wrongly, if it would."""
        return None
