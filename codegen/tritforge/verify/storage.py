"""Rounding a checkpoint's weights to a GGUF file's types, so that a type's own loss is no mismatch."""

import gguf

from tritforge.architectures.operations import Floats
from tritforge.checkpoint.records import Checkpoint
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import Header
from tritforge.verify.forward import EMBEDDINGS, HEAD

_ROUNDED = {"F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"}
# A ternary type has no excuse: it must hold the checkpoint's weights as they are.
_EXACT = {"F32", "I2_S", "TQ1_0", "TQ2_0"}


class Storage:
    """The type that a file gives each of a checkpoint's float matrices. No weight is read from the file."""

    def __init__(self, checkpoint: Checkpoint, header: Header) -> None:
        tensors = {tensor.name.removesuffix(".weight"): tensor for tensor in header.tensors}
        wanted = {
            EMBEDDINGS: ("token_embd", checkpoint.embeddings.shape),
            HEAD: ("output" if "output" in tensors else "token_embd", checkpoint.head.shape),
        }
        for index in range(len(checkpoint.layers)):
            for matrix in checkpoint.config.architecture.matrices(checkpoint.config.dimensions):
                wanted[f"{index}.{matrix.name}"] = (f"blk.{index}.{matrix.gguf_name}", matrix.shape)
        for stored, shape in wanted.values():
            if stored not in tensors or tensors[stored].shape != shape:
                raise ModelError(
                    f"{header.path} has no {stored} of {shape[0]}x{shape[1]}, so it is not a whole "
                    f"conversion of {checkpoint.folder}",
                    remedy="give the file that was made from this checkpoint",
                )
        # Ternary projections fit every type without loss.
        lossy = (EMBEDDINGS, HEAD) if checkpoint.is_ternary else wanted
        self.types = {name: tensors[wanted[name][0]].type_name for name in lossy}

    @property
    def unknown_types(self) -> list[str]:
        """The file's types whose rounding cannot be repeated here."""
        return sorted(set(self.types.values()) - _EXACT - _ROUNDED)

    def round(self, name: str, rows: Floats) -> Floats:
        if self.types.get(name) not in _ROUNDED:
            return rows
        kind = gguf.GGMLQuantizationType[self.types[name]]
        return gguf.dequantize(gguf.quantize(rows, kind), kind)
