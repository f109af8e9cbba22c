"""A model's dimensions, and the shape of a matrix."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

# Ten times the largest published values, and small enough that no sum or index can overflow.
LIMITS = {
    "hidden_size": 1 << 17,
    "intermediate_size": 1 << 19,
    "num_hidden_layers": 1 << 11,
    "num_attention_heads": 1 << 11,
    "num_key_value_heads": 1 << 11,
    "head_dim": 1 << 12,
    "vocab_size": 1 << 22,
}
MAX_CONTEXT = 1 << 30
MAX_ENGINE_LAYERS = 512  # LLAMA_MAX_LAYERS. A shape file may list more, as it runs nothing.


class Matmul(NamedTuple):
    """A weight matrix of m output rows and k input columns."""

    m: int
    k: int

    def __str__(self) -> str:
        return f"{self.m}x{self.k}"


@dataclass(frozen=True)
class Dimensions:
    """The fields are named as in a Hugging Face config.json. An architecture may add some in a subclass."""

    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    vocab_size: int

    limits: ClassVar[dict[str, int]] = LIMITS
    unused: ClassVar[tuple[str, ...]] = ()  # fields that no tensor's shape depends on

    @property
    def state_size(self) -> int:
        """Of the heads of a delta net, or 0 if the model has none."""
        return 0

    def conflict(self) -> tuple[str, str] | None:
        """A field that does not go with the others, and what it must be."""
        if self.num_attention_heads % self.num_key_value_heads:
            return "num_key_value_heads", f"a divisor of num_attention_heads ({self.num_attention_heads})"
        return None
