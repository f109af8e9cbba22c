"""What a GGUF file's types do to a model, so that a type's own loss is no mismatch."""

from pathlib import Path
from statistics import mode

import gguf

from tritforge.architectures.base import Config, Kind
from tritforge.architectures.operations import Floats
from tritforge.checkpoint.grouping import find_grouping
from tritforge.checkpoint.records import Checkpoint
from tritforge.checkpoint.weights import Dialect
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import Header
from tritforge.formats.weight_formats import FORMATS
from tritforge.verify.file_weights import first_missing, tensors_in
from tritforge.verify.weights import EMBEDDINGS, HEAD

_ROUNDED = {"F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"}
_GROUPS = {name.upper() for name in FORMATS}
# A ternary type has no excuse: it must hold the checkpoint's weights as they are.
_EXACT = {"F32", "I2_S", *_GROUPS}


class Storage:
    """The type that a file gives each of a model's matrices. No weight is read from the file."""

    def __init__(self, config: Config, source: Path, header: Header, checkpoint: Checkpoint | None) -> None:
        tensors, types = tensors_in(header, config), {info.name: info.type_name for info in header.tensors}
        if missing := first_missing(header, tensors):
            raise ModelError(
                f"{header.path} has no {missing}, so it is not a whole conversion of {source}",
                remedy="give the file that was made from this checkpoint",
            )
        matrices = {
            name: types[tensor.gguf_name]
            for name, tensor in tensors.items()
            if tensor.kind in (Kind.MATRIX, Kind.EXPERTS)
        }
        tables = {name: matrices.pop(name) for name in (EMBEDDINGS, HEAD)}
        self.types: dict[str, str] = {}
        if checkpoint:  # Low-bit weights fit every type without loss.
            self.types = {name: tables[name] for name in _float_tables(checkpoint)}
            self.types |= {} if checkpoint.is_ternary else matrices
        self.has_groups = mode(matrices.values()) in _GROUPS
        gates = {types[tensor.gguf_name] for tensor in tensors.values() if tensor.kind is Kind.GATE}
        self.low_bit_gates = bool(gates & {"I2_S", *_GROUPS})
        self.projection_block = max(map(_input_block, matrices.values()))
        self.head_block = _input_block(tables[HEAD])

    @property
    def unknown_types(self) -> list[str]:
        """The file's types whose rounding cannot be repeated here."""
        return sorted(set(self.types.values()) - _EXACT - _ROUNDED)

    def round(self, name: str, rows: Floats) -> Floats:
        if self.types.get(name) not in _ROUNDED:
            return rows
        kind = gguf.GGMLQuantizationType[self.types[name]]
        return gguf.dequantize(gguf.quantize(rows, kind), kind)


def _float_tables(checkpoint: Checkpoint) -> list[str]:
    tables = {EMBEDDINGS: checkpoint.embeddings, HEAD: checkpoint.head}
    may_be_low_bit = checkpoint.dialect is Dialect.GROUPS
    return [
        name for name, table in tables.items() if not (may_be_low_bit and find_grouping(table.float_slabs()))
    ]


def _input_block(type_name: str) -> int:
    """For how many values the engine has one scale, when it rounds the input of such a matrix to int8."""
    if type_name in _GROUPS:
        return 128
    return 256 if type_name.endswith("_K") or type_name.startswith("IQ") else 32
