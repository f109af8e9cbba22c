"""Refusing, before the engine starts, a GGUF file that it would misread or reject obscurely."""

from pathlib import Path

from tritforge.architectures.dimensions import MAX_ENGINE_LAYERS
from tritforge.convert.options import FORMAT_VERSION, FORMAT_VERSION_KEY, KERNEL_KEY, NAMED_KERNELS
from tritforge.errors import ModelError
from tritforge.formats.ggml_types import I2_S, RUNNABLE_NAMES, TYPES, fits_i2s
from tritforge.formats.gguf_header import Header, TensorInfo, read_header
from tritforge.host import advice

_DRAFT_ARCHITECTURES = ("dflash", "dspark", "eagle3", "gemma4-assistant")

_ROTATION = "prism.hadamard."
_KNOWN_ROTATIONS = {
    "version": (1, 2),
    "transform": ("normalized-sylvester-walsh-hadamard",),
    "axis": ("input-last-dimension",),
    "sign_mode": ("explicit", "identity"),
}


class CompanionError(ModelError):
    """The file is sound, but is published beside a model and is none itself."""


def check_runnable(path: Path) -> Header:
    header = read_header(path)
    if not header.architecture or not header.tensors:
        raise ModelError(
            f"{path} holds no model: it lacks an architecture or tensors", remedy="give a model's file"
        )
    _refuse_companion(header)
    _check_rotation(header)
    if header.metadata.get(FORMAT_VERSION_KEY, FORMAT_VERSION) != FORMAT_VERSION:
        raise ModelError(
            f"{path} was written by a newer tritforge", remedy="update, or convert the model again"
        )
    if header.metadata.get(KERNEL_KEY, "i2_s") not in ("i2_s", *NAMED_KERNELS):
        raise ModelError(f"{path} names an unknown kernel in {KERNEL_KEY}", remedy="convert the model again")
    layers = header.metadata.get(f"{header.architecture}.block_count")
    if isinstance(layers, int) and not 1 <= layers <= MAX_ENGINE_LAYERS:
        raise ModelError(
            f"{path} has {layers} layers, and llama.cpp runs from 1 to {MAX_ENGINE_LAYERS}",
            remedy="use another model, or download this one again",
        )
    for tensor in header.tensors:
        _check_tensor(path, tensor)
    return header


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


def _check_rotation(header: Header) -> None:
    """Without a version, llama.cpp would take rotated weights for plain ones and give nonsense."""
    if not any(key.startswith(_ROTATION) for key in header.metadata):
        return
    for key, known in _KNOWN_ROTATIONS.items():
        value = header.metadata.get(_ROTATION + key)
        if value not in known:
            found = "missing" if value is None else ascii(value)[:60]
            raise ModelError(
                f"{header.path} has a Hadamard rotation that cannot be applied: {_ROTATION}{key} is {found}, "
                f"not {' or '.join(map(str, known))}",
                remedy="use another file of this model, or a newer tritforge",
            )


def _check_tensor(path: Path, tensor: TensorInfo) -> None:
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
    if tensor.type_id != I2_S and tensor.shape[-1] % TYPES[tensor.type_id][1]:
        raise ModelError(
            f"{path} has rows of {tensor.shape[-1]} weights in {tensor.name[:80]!r}, which "
            f"{tensor.type_name} cannot hold",
            remedy="download or convert it again",
        )
    if tensor.type_id == I2_S and not (len(tensor.shape) == 2 and fits_i2s(*tensor.shape)):
        raise ModelError(
            f"{path} has the I2_S tensor {tensor.name[:80]!r} of shape {list(tensor.shape)}, but I2_S holds "
            "only matrices of whole 128-weight blocks, with rows a multiple of 4 long",
            remedy=f"convert its checkpoint with {advice.option('-q', 'tq2_0')}",
        )
