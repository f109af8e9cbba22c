"""How large a listed model's files are, worked out from its dimensions."""

import math
from collections.abc import Iterator
from pathlib import Path

from tritforge.architectures.base import Kind
from tritforge.formats.ggml_types import F32, I2_S, ID_OF_NAME, Q8_0, size_of
from tritforge.formats.gguf_header import Header, TensorInfo
from tritforge.shapes.published import LOW_BIT
from tritforge.shapes.shape_file import ListedModel

_FLOAT_BYTES = {"f16": 2, "f32": 4}


def tensor_bytes(model: ListedModel, weights: str) -> int:
    """Of its file with the layers' matrices in this type. The tokenizer adds some megabytes."""
    return sum(tensor.nbytes for tensor in _tensors(model, weights))


def usual_type(model: ListedModel) -> str:
    """That of the file which a set-up takes or writes."""
    types = model.published.weights
    if (download := model.settings.get("download")) in types:
        return str(download)
    return types[0] if download else min(types, key=lambda name: tensor_bytes(model, name))


def download_bytes(model: ListedModel) -> int:
    download, tensors = model.settings.get("download"), list(_tensors(model, usual_type(model)))
    if download in _FLOAT_BYTES:
        return _FLOAT_BYTES[download] * sum(math.prod(tensor.shape) for tensor in tensors)
    if download == "packed":
        return sum(
            t.nbytes if t.type_id == I2_S else _FLOAT_BYTES["f16"] * math.prod(t.shape) for t in tensors
        )
    return sum(tensor.nbytes for tensor in tensors)


def expected_header(model: ListedModel) -> Header:
    """As much of its usual file's header as the shape tells: the architecture's sizes, and the tensors."""
    architecture = model.architecture
    keys = architecture.gguf_keys(architecture.usual_config(model.dimensions))
    metadata = {f"{architecture.name}.{key}": value for key, value in keys.items()}
    tensors = tuple(_tensors(model, usual_type(model)))
    return Header(Path(model.name), {"general.architecture": architecture.name, **metadata}, {}, tensors)


def _tensors(model: ListedModel, weights: str) -> Iterator[TensorInfo]:
    sizes, low_bit = model.dimensions, ID_OF_NAME[weights]
    gates = low_bit if model.published.gates == LOW_BIT else ID_OF_NAME[model.published.gates or "f32"]

    def info(name: str, shape: tuple[int, ...], type_id: int) -> TensorInfo:
        nbytes = size_of(type_id, math.prod(shape[:-1]), shape[-1])
        return TensorInfo(Path(model.name), name, shape, type_id, offset=0, nbytes=nbytes, type_name="")

    tables = {"token_embd.weight": model.published.embedding}
    if not (model.tied or model.architecture.embeds):
        tables["output.weight"] = model.published.head
    for name, kind in tables.items():
        type_id = Q8_0 if kind is None else low_bit if kind == LOW_BIT else ID_OF_NAME[kind]
        yield info(name, (sizes.vocab_size, sizes.hidden_size), type_id)
    types = {Kind.MATRIX: low_bit, Kind.EXPERTS: low_bit, Kind.GATE: gates}
    for layer in range(sizes.num_hidden_layers):
        for tensor in model.architecture.tensors(sizes, layer):
            yield info(f"blk.{layer}.{tensor.gguf_name}", tensor.shape, types.get(tensor.kind, F32))


def bytes_by_type(model: ListedModel) -> dict[str, int]:
    return {weights: tensor_bytes(model, weights) for weights in model.published.weights}
