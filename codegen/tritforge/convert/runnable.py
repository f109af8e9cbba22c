"""Refusing, before the engine starts, a GGUF file that it would misread or reject obscurely."""

from pathlib import Path

from tritforge.architectures.dimensions import MAX_ENGINE_LAYERS
from tritforge.convert.options import FORMAT_VERSION, FORMAT_VERSION_KEY, KERNEL_KEY, NAMED_KERNELS
from tritforge.errors import ModelError
from tritforge.formats.ggml_types import I2_S, RUNNABLE_NAMES, STOCK_TYPES, fits_i2s
from tritforge.formats.gguf_header import Header, TensorInfo, read_header
from tritforge.host import advice


def check_runnable(path: Path) -> Header:
    header = read_header(path)
    if not header.architecture or not header.tensors:
        raise ModelError(
            f"{path} holds no model: it lacks an architecture or tensors", remedy="give a model's file"
        )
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
    if tensor.type_id != I2_S and tensor.shape[-1] % STOCK_TYPES[tensor.type_id][1]:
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
