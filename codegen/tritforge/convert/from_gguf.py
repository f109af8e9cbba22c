"""Planning a copy of a GGUF file with its ternary tensors in another type."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from tritforge.architectures import rotation
from tritforge.architectures.base import Kind
from tritforge.architectures.operations import Floats
from tritforge.architectures.registry import BY_GGUF_NAME, gguf_architecture
from tritforge.checkpoint.grouping import Grouping, find_grouping
from tritforge.checkpoint.stored import StoredTensor, slabs
from tritforge.checkpoint.weights import Ternary, not_ternary, single_scale
from tritforge.convert.encode import Encoder
from tritforge.convert.gguf_file import Chunks, PlannedFile, PlannedTensor
from tritforge.convert.model import gguf_dimensions, projection_type
from tritforge.convert.options import CHECKSUM_KEY, KERNEL_KEY, RECIPE_KEY, SOURCE_KEY, TYPE_IDS
from tritforge.convert.runnable import check_decodable
from tritforge.convert.stock import check_stock_can_run
from tritforge.errors import ModelError
from tritforge.formats import groups, i2s
from tritforge.formats.ggml_types import I2_S, I2_S_TAIL, LAYOUT_OF_TYPE, TQ2_0, TYPES
from tritforge.formats.gguf_header import ARRAY, Array, Header, TensorInfo
from tritforge.host import advice
from tritforge.host.progress import Reporter

_SPLIT_KEY = "tokenizer.ggml.pre"
TABLES = ("token_embd.weight", "output.weight")
_DECODABLE = ("F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_K", "Q5_K", "Q6_K", *map(str.upper, groups.ENCODINGS))
# The format version is copied, never added: a published file's copy still needs the engine's corrections.
_REWRITTEN_KEYS = (
    KERNEL_KEY,
    SOURCE_KEY,
    RECIPE_KEY,
    CHECKSUM_KEY,
    "split.no",
    "split.count",
    "split.tensors.count",
    "general.architecture",
    "general.file_type",
    "general.quantization_version",
    "general.alignment",
)


def plan(
    source: Header, quant: str, embd_type: str | None, i2s_block: int, reporter: Reporter
) -> PlannedFile:
    type_id = TYPE_IDS[quant]
    check_decodable(source)
    _check_source(source, type_id)
    architecture, sizes = gguf_architecture(source), gguf_dimensions(source)
    if type_id == TQ2_0:
        check_stock_can_run(source.path, architecture, sizes, tied=source.is_tied)
    writer = _with_keys(source, source.metadata) if type_id == I2_S else stock_keys(source, reporter)
    encoder = Encoder(source.path, reporter)
    projections = {
        f"blk.{index}.{tensor.gguf_name}"
        for index in range(sizes.num_hidden_layers)
        for tensor in architecture.tensors(sizes, index)
        if tensor.kind in (Kind.MATRIX, Kind.EXPERTS)
    }
    # In a file of groups, what has another type is meant to: a draft block, or a head that is not low-bit.
    by_type = projection_type(source) in LAYOUT_OF_TYPE and type_id != I2_S

    def tensor(info: TensorInfo) -> PlannedTensor:
        if info.name in TABLES and info.type_id != I2_S:
            return _table(info, type_id, embd_type, encoder)
        is_low_bit = info.type_id in LAYOUT_OF_TYPE if by_type else info.name in projections
        if len(info.shape) < 2 or not (is_low_bit or info.type_id == I2_S):
            return copied(info)
        if I2_S in (type_id, info.type_id):
            return _with_one_scale(info, type_id, i2s_block, encoder)
        return _in_groups(info, type_id, encoder)

    return PlannedFile(writer, list(map(tensor, source.tensors)))


def in_smallest_type(info: TensorInfo, type_ids: Sequence[int], encoder: Encoder) -> PlannedTensor:
    """A low-bit tensor in the first of these types that holds it exactly, or else in the last."""
    if info.type_id == I2_S:
        grouping: Grouping | None = Grouping(info.shape[-1], one_bit=False, scale_error=0)
    else:
        grouping = find_grouping(_float_slabs(info))
    type_id = next((each for each in type_ids if grouping and grouping.fits(each)), type_ids[-1])
    if info.type_id == I2_S:
        return _with_one_scale(info, type_id, i2s.BLOCK, encoder)
    return _grouped(info, type_id, grouping, encoder)


def stock_keys(source: Header, reporter: Reporter) -> gguf.GGUFWriter:
    metadata = for_stock(source) if source.has_i2s else source.metadata
    writer = _with_keys(source, metadata)
    if (exact_split := source.metadata.get(_SPLIT_KEY)) != metadata.get(_SPLIT_KEY):
        reporter.note("The pre-tokenizer is written as falcon, the nearest that stock llama.cpp has.")
        writer.add_string("tokenizer.tritforge.pre", str(exact_split))  # our engine still splits by this name
    return writer


def for_stock(source: Header) -> dict[str, Any]:
    """Stock llama.cpp rejects the first name and splits the second as Llama 3. Its `falcon` differs from
    these only in keeping up to three digits together, which their vocabularies never merge."""
    is_falcon = source.metadata.get(_SPLIT_KEY) in ("falcon_e", "falcon3")
    return source.metadata | ({_SPLIT_KEY: "falcon"} if is_falcon else {})


def write_header_alone(source: Header, path: Path) -> None:
    PlannedFile(_with_keys(source, source.metadata), []).write_header(path)


def _with_keys(source: Header, metadata: dict[str, Any]) -> gguf.GGUFWriter:
    writer = gguf.GGUFWriter(None, source.architecture)
    for key, value in metadata.items():
        if key not in _REWRITTEN_KEYS:
            _copy_key(writer, source, key, value)
    return writer


def _check_source(source: Header, type_id: int) -> None:
    held, named = projection_type(source), BY_GGUF_NAME.get(source.architecture)
    is_rotated = any(name.startswith(rotation.PREFIX) for name in source.metadata)
    suits_i2s = named and not is_rotated and (named.kin == "llama" or gguf_architecture(source).embeds)
    if held in LAYOUT_OF_TYPE and type_id == I2_S and not suits_i2s:
        raise ModelError(
            f"{source.path} holds {TYPES[held][0]} weights, with a scale for each group, and I2_S has one "
            "for a tensor",
            remedy=f"run the file as it is, or use {advice.option('-q', 'q2_0')}",
        )
    if not (suits_i2s if source.has_i2s or type_id == I2_S else named or held in LAYOUT_OF_TYPE):
        reason = (
            f"{TYPES.get(type_id, ('I2_S',))[0]} is not written from such a {source.architecture[:40]!r} file"
        )
    elif type_id == I2_S and any(tensor.name.endswith(".scale") for tensor in source.tensors):
        reason = "it keeps its scales in tensors of their own"
    else:
        check_copyable(source)
        return
    raise _refusal(source, reason)


def check_copyable(source: Header) -> None:
    names = [*source.metadata, *(tensor.name for tensor in source.tensors)]
    if not all(name.isascii() and name.isprintable() for name in names):
        raise _refusal(source, "a key or a tensor has a damaged name")
    if any(0 in tensor.shape for tensor in source.tensors):
        raise _refusal(source, "it has an empty tensor")


def _refusal(source: Header, reason: str) -> ModelError:
    return ModelError(
        f"{source.path} cannot be converted: {reason}", remedy="convert the model's checkpoint instead"
    )


def _copy_key(writer: gguf.GGUFWriter, source: Header, key: str, value: object) -> None:
    def raw(item: object) -> object:
        return item.encode(errors="surrogateescape") if isinstance(item, str) else item

    if not isinstance(value, Array):
        writer.add_key_value(key, raw(value), gguf.GGUFValueType(source.value_types[key]))
    elif len(value):  # gguf cannot write an empty one
        items = [raw(item) for item in value.values()]
        writer.add_key_value(key, items, gguf.GGUFValueType(ARRAY), gguf.GGUFValueType(value.element_type))


def _stored(info: TensorInfo) -> StoredTensor:
    return StoredTensor(info.path, info.name, "U8", (info.nbytes,), info.offset)


def copied(info: TensorInfo) -> PlannedTensor:
    def chunks() -> Chunks:
        return (_stored(info).raw(*span) for span in slabs(info.nbytes, 1))

    return PlannedTensor(info.name, info.shape, info.type_id, info.nbytes, chunks)


def _table(info: TensorInfo, type_id: int, embd_type: str | None, encoder: Encoder) -> PlannedTensor:
    """Low-bit embeddings take the layers' type if it holds them. Only `embd_type` ever rounds a table."""
    wanted = TYPE_IDS[embd_type] if embd_type else type_id
    may_follow = info.type_name in _DECODABLE and wanted in LAYOUT_OF_TYPE
    if len(info.shape) != 2 or info.type_id == wanted or not (embd_type or may_follow):
        return copied(info)
    load = partial(_float_slabs, info)
    grouping = find_grouping(load())
    if grouping and grouping.fits(wanted) and not grouping.scale_error:
        return encoder.grouped(info.name, info.shape, wanted, grouping, load)
    return (
        encoder.floats(info.name, (info.shape[0], info.shape[1]), wanted, load) if embd_type else copied(info)
    )


def _in_groups(info: TensorInfo, wanted: int, encoder: Encoder) -> PlannedTensor:
    """Reads all of it, to refuse whatever the type would not hold."""
    if info.type_id == wanted and wanted in LAYOUT_OF_TYPE:
        return copied(info)
    type_id = encoder.fitting(wanted, info.shape[-1])
    return _grouped(info, type_id, find_grouping(_float_slabs(info)), encoder)


def _grouped(info: TensorInfo, type_id: int, grouping: Grouping | None, encoder: Encoder) -> PlannedTensor:
    if grouping is None and info.type_id in LAYOUT_OF_TYPE:
        raise ModelError(
            f"{_stored(info)} holds code 3, for twice the scale, so it is not ternary",
            remedy="run the file as it is",
        )
    if grouping is None:
        raise not_ternary(str(_stored(info)))
    if not grouping.scales_fit:
        raise ModelError(
            f"{_stored(info)} has a scale outside the range of float16", remedy="run the file as it is"
        )
    if not grouping.fits(type_id):
        raise ModelError(
            f"{_stored(info)} has {grouping}, which {TYPES[type_id][0]} cannot hold",
            remedy=f"use {advice.option('-q', grouping.holding_type)}",
        )
    return encoder.grouped(info.name, info.shape, type_id, grouping, partial(_float_slabs, info))


def _with_one_scale(info: TensorInfo, type_id: int, i2s_block: int, encoder: Encoder) -> PlannedTensor:
    if len(info.shape) != 2:
        return copied(info)
    shape = (info.shape[0], info.shape[1])

    def ternary() -> Ternary:
        if info.type_id == I2_S:
            return _read_i2s(_stored(info), *shape, i2s_block)
        return single_scale(np.concatenate(list(_float_slabs(info))), str(_stored(info)))

    if type_id == I2_S:
        return encoder.i2s(info.name, shape, ternary)
    return encoder.ternary(info.name, shape, type_id, ternary)


def _float_slabs(info: TensorInfo) -> Iterator[Floats]:
    """Experts count as further rows."""
    stored, count, columns = _stored(info), math.prod(info.shape[:-1]), info.shape[-1]
    if info.type_name not in _DECODABLE:
        raise ModelError(
            f"{stored} is {info.type_name}, which cannot be read", remedy="convert the checkpoint instead"
        )
    row_bytes = info.nbytes // count
    for start, stop in slabs(count, columns):
        raw = stored.raw(start * row_bytes, stop * row_bytes).reshape(stop - start, row_bytes)
        with np.errstate(invalid="ignore"):
            if encoding := groups.BY_TYPE_ID.get(info.type_id):
                rows = encoding.decode(raw, columns)
            else:
                rows = gguf.dequantize(raw, gguf.GGMLQuantizationType(info.type_id))
        if not np.isfinite(rows).all():
            raise ModelError(f"{stored} holds NaN or infinity", remedy="download the file again")
        yield rows


def _read_i2s(stored: StoredTensor, rows: int, columns: int, block: int) -> Ternary:
    raw: NDArray[np.uint8] = stored.raw()
    if fault := i2s.find_fault(raw):
        raise ModelError(f"{stored} holds {fault}", remedy="download the file again")
    return Ternary(i2s.unpack(raw[:-I2_S_TAIL], rows, columns, block), i2s.scale_of(raw))
