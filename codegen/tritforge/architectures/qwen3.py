"""Qwen3: Llama with a norm on each head's queries and keys. The first Bonsai models are built on it."""

from collections.abc import Collection

from tritforge.architectures.base import Architecture, Config, LayerWeights, Norm
from tritforge.architectures.dimensions import Dimensions
from tritforge.architectures.input_norms import InputNorms, has_input_norms
from tritforge.architectures.llama import Llama
from tritforge.architectures.operations import Floats
from tritforge.formats.json_section import Section


class Qwen3(Llama):
    gguf_names: tuple[str, ...] = ("qwen3",)
    class_names: tuple[str, ...] = ("Qwen3ForCausalLM",)
    model_type: str | None = "qwen3"
    kin = "qwen3"

    rope_kinds: tuple[str, ...] = ("default", "linear", "yarn")
    rotates_pairs = False
    default_context = 32768
    default_head_dim: int | None = 128
    usual_theta = 1e6

    def check_window(self, top: Section, context: int) -> None:
        """`sliding_window` means nothing unless it is switched on."""
        if top.unchecked("use_sliding_window"):
            raise top.unsupported("use_sliding_window")
        if any(kind != "full_attention" for kind in top.get("layer_types", list, [])):
            raise top.unsupported("layer_types")

    def norms(self, sizes: Dimensions, layer: int = 0) -> list[Norm]:
        return [*super().norms(sizes, layer), *head_norms(sizes)]

    def heads(self, config: Config, weights: LayerWeights, name: str, x: Floats) -> Floats:
        heads = super().heads(config, weights, name, x)
        return heads if name == "v" else weights.norm(f"self_attn.{name}_norm", heads)

    def holding(self, tensor_names: Collection[str]) -> Architecture:
        return QWEN3_EMBEDDING if has_input_norms(tensor_names) else self


class Qwen3Embedding(InputNorms, Qwen3):
    """As in bitnet-embedding-0.6b."""

    class_names = ("Qwen3Model",)
    model_type = None
    kin = "qwen3 embedding"


def head_norms(sizes: Dimensions) -> list[Norm]:
    return [Norm(f"self_attn.{name}_norm", f"attn_{name}_norm", sizes.head_dim) for name in "qk"]


QWEN3, QWEN3_EMBEDDING = Qwen3(), Qwen3Embedding()
ARCHITECTURES = (QWEN3, QWEN3_EMBEDDING)
