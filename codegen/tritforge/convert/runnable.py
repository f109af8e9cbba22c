"""Telling a model's GGUF file from the other files that are published beside it.

Whether a model's file can run is for the engine to say: see runtime/refusals.py.
"""

from pathlib import Path

from tritforge.convert.options import FORMAT_VERSION, FORMAT_VERSION_KEY
from tritforge.errors import ModelError
from tritforge.formats.ggml_types import I2_S, RUNNABLE_NAMES, TYPES, fits_i2s
from tritforge.formats.gguf_header import Header, TensorInfo, read_header
from tritforge.host import advice

_DRAFT_ARCHITECTURES = ("dflash", "dspark", "eagle3", "gemma4-assistant")


class CompanionError(ModelError):
    """The file is sound, but is published beside a model and is none itself."""


def check_runnable(path: Path) -> Header:
    header = read_header(path)
    if not header.architecture or not header.tensors:
        raise ModelError(
            f"{path} holds no model: it lacks an architecture or tensors", remedy="give a model's file"
        )
    _refuse_companion(header)
    for tensor in header.tensors:
        _refuse_foreign_type(path, tensor)
    return header


def check_decodable(header: Header) -> None:
    """For code that reads a file's weights itself, without the engine."""
    if header.metadata.get(FORMAT_VERSION_KEY, FORMAT_VERSION) != FORMAT_VERSION:
        raise ModelError(
            f"{header.path} was written by a newer tritforge", remedy="update, or convert the model again"
        )
    for tensor in header.tensors:
        if tensor.type_id == I2_S:
            is_whole = len(tensor.shape) == 2 and fits_i2s(*tensor.shape)
        else:
            is_whole = tensor.type_id not in TYPES or tensor.shape[-1] % TYPES[tensor.type_id][1] == 0
        if not is_whole:
            raise ModelError(
                f"{header.path} has the tensor {tensor.name[:80]!r} of shape {list(tensor.shape)}, which is "
                f"not whole blocks of {tensor.type_name}",
                remedy="download or convert it again",
            )


def _refuse_companion(header: Header) -> None:
    kind, names = header.metadata.get("general.type"), [tensor.name for tensor in header.tensors]
    has_only_draft_block = any(".nextn." in name for name in names) and not any(
        name.startswith("blk.0.") for name in names
    )
    if kind == "mmproj" or header.architecture == "clip":
        what = "an image or audio encoder (mmproj)"
    elif kind == "adapter":
        what = "an adapter"
    elif header.architecture in _DRAFT_ARCHITECTURES or has_only_draft_block:
        what = "only a draft for speculative decoding"
    else:
        return
    raise CompanionError(
        f"{header.path} holds {what}, and cannot run by itself",
        remedy="give the file of the model that it belongs to",
    )


def _refuse_foreign_type(path: Path, tensor: TensorInfo) -> None:
    """Such a file often lies beside one of the same model that does run."""
    if tensor.type_name in ("TL1", "TL2"):
        raise ModelError(
            f"{path} is a bitnet.cpp {tensor.type_name} file, laid out for tiles that it does not record",
            remedy="use the model's I2_S file, or its checkpoint, with "
            + advice.option("-q", tensor.type_name.lower()),
        )
    if tensor.type_name not in RUNNABLE_NAMES:
        raise ModelError(
            f"{path} stores tensors as {tensor.type_name} (id {tensor.type_id}), which belongs to another "
            "version or fork of llama.cpp",
            remedy="use another file of this model, or convert its checkpoint",
        )
