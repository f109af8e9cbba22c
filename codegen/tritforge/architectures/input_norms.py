"""What turns a backbone into one of BitNet's embedding models: a norm before each projection, and no head."""

from collections.abc import Collection
from dataclasses import dataclass

from tritforge.architectures.base import Config, LayerWeights, Norm
from tritforge.architectures.dimensions import Dimensions
from tritforge.architectures.gguf_keys import LAST_TOKEN_POOLING, Keys
from tritforge.architectures.llama import Llama
from tritforge.architectures.operations import Floats


def has_input_norms(tensor_names: Collection[str]) -> bool:
    endings = ("_proj.norm.weight", "_proj.rms_norm.weight", "_norm_in.weight")
    return any(name.endswith(endings) for name in tensor_names)


class InputNorms(Llama):
    """Goes before the backbone among a class's bases."""

    always_ternary = True
    tied_by_default = True
    embeds = True

    def norms(self, sizes: Dimensions, layer: int = 0) -> list[Norm]:
        return super().norms(sizes, layer) + [
            Norm(f"{m.name}.norm", f"{m.gguf_name}_norm_in", m.shape.k, (f"{m.name}.rms_norm",))
            for m in self.matrices(sizes, layer)
        ]

    def layer(self, config: Config, weights: LayerWeights, x: Floats) -> Floats:
        return super().layer(config, _Normed(weights), x)

    def gain_offset(self, name: str) -> float:
        return 0.0 if name.endswith("_proj.norm") else super().gain_offset(name)

    def gguf_keys(self, config: Config) -> Keys:
        return super().gguf_keys(config) | {"pooling_type": LAST_TOKEN_POOLING}

    def stock_objection(self, sizes: Dimensions, *, tied: bool) -> str | None:
        return "it has no norm before each projection"


@dataclass(frozen=True)
class _Normed:
    weights: LayerWeights

    @property
    def index(self) -> int:
        return self.weights.index

    def norm(self, name: str, x: Floats) -> Floats:
        return self.weights.norm(name, x)

    def project(self, name: str, x: Floats, expert: int = 0) -> Floats:
        return self.weights.project(name, self.norm(f"{name}.norm", x), expert)

    def project_gate(self, name: str, x: Floats) -> Floats:
        return self.weights.project_gate(name, x)

    def floats(self, name: str) -> Floats:
        return self.weights.floats(name)
