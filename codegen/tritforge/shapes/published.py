"""How a model's files store it, which decides the kernels that run it."""

from dataclasses import asdict, dataclass

from tritforge.architectures import rotation
from tritforge.formats.gguf_header import Header
from tritforge.formats.layouts import GROUP_RIVALS
from tritforge.formats.weight_formats import FORMATS, is_binary
from tritforge.shapes.tiles import LAYOUTS

I2_S = "i2_s"
WEIGHT_TYPES = (I2_S, *FORMATS)
LOW_BIT = "low_bit"  # stored like the layers' matrices
TABLE_TYPES = (LOW_BIT, "f16", "q8_0", "q4_0", "q4_k", "q6_k")
GATE_TYPES = ("f32", "bf16", LOW_BIT)


@dataclass(frozen=True)
class Published:
    weights: tuple[str, ...] = (I2_S,)  # the usual one first; none for a model that is not low-bit
    embedding: str | None = None  # None leaves the type to the converter
    head: str | None = None
    rotation_block: int | None = None
    gates: str | None = None  # of a delta net's ssm_alpha and ssm_beta; None is F32

    @classmethod
    def of(cls, header: Header) -> "Published":
        types = {tensor.name: tensor.type_name.lower() for tensor in header.tensors}
        in_layers = [kind for name, kind in types.items() if name.startswith("blk.") and kind in WEIGHT_TYPES]

        def table(name: str) -> str | None:
            kind = types.get(name, types.get("token_embd.weight"))
            return LOW_BIT if kind in FORMATS else kind if kind in TABLE_TYPES else None

        gates = types.get("blk.0.ssm_alpha.weight")
        block = header.metadata.get(f"{rotation.PREFIX}.block_size")
        return cls(
            tuple(sorted(dict.fromkeys(in_layers), key=in_layers.count, reverse=True)),
            table("token_embd.weight"),
            table("output.weight"),
            block if type(block) is int else None,
            LOW_BIT if gates in WEIGHT_TYPES else "bf16" if gates == "bf16" else None,
        )

    @property
    def layouts(self) -> tuple[str, ...]:
        of_each = (LAYOUTS if name == I2_S else (FORMATS[name].layout,) for name in self.weights)
        own = [layout for layouts in of_each for layout in layouts]
        return tuple(dict.fromkeys([*own, *GROUP_RIVALS] if set(own) & set(GROUP_RIVALS) else own))

    @property
    def low_bit_head(self) -> bool:
        return self.head == LOW_BIT

    def fields(self) -> dict[str, object]:
        """As a shape file spells it, leaving out the defaults."""
        if not self.weights or I2_S in self.weights:
            return {}
        return {key: value for key, value in asdict(self).items() if value} | {"weights": list(self.weights)}

    def covers(self, other: "Published") -> bool:
        """Whether a file stored that way can hold the same weights.

        Bonsai's ternary, 1-bit and rotated models have each other's dimensions, and those of Qwen's.
        """
        if I2_S in self.weights:  # which we convert to any type
            return not (other.rotation_block or other.low_bit_head or any(map(is_binary, other.weights)))
        bits = set(map(is_binary, self.weights)) & set(map(is_binary, other.weights))
        return bool(bits) and bool(self.rotation_block) == bool(other.rotation_block)
