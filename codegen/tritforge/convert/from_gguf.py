"""Planning a copy of a GGUF file with its ternary tensors in another type."""

from collections.abc import Iterator

import gguf
import numpy as np
from numpy.typing import NDArray

from tritforge.architectures.operations import Floats
from tritforge.architectures.registry import BY_GGUF_NAME, gguf_architecture
from tritforge.checkpoint.stored import StoredTensor, slabs
from tritforge.checkpoint.weights import Ternary, single_scale
from tritforge.convert.encode import Encoder
from tritforge.convert.gguf_file import PlannedFile, PlannedTensor
from tritforge.convert.model import gguf_dimensions
from tritforge.convert.options import CHECKSUM_KEY, KERNEL_KEY, RECIPE_KEY, SOURCE_KEY, TYPE_IDS
from tritforge.convert.stock import check_stock_can_run
from tritforge.errors import ModelError
from tritforge.formats import i2s
from tritforge.formats.ggml_types import I2_S, I2_S_TAIL, TQ2_0
from tritforge.formats.gguf_header import ARRAY, Array, Header, TensorInfo
from tritforge.host.progress import Reporter

_TABLES = ("token_embd.weight", "output.weight")
_DECODABLE = ("F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_K", "Q5_K", "Q6_K", "TQ1_0", "TQ2_0")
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
    _check_source(source, type_id)
    architecture, sizes = gguf_architecture(source), gguf_dimensions(source)
    metadata, exact_split = dict(source.metadata), None
    if type_id == TQ2_0:
        check_stock_can_run(source.path, architecture, sizes, tied=source.is_tied)
    # Stock llama.cpp rejects the first name and splits the second as Llama 3. Its `falcon` differs from
    # these only in keeping up to three digits together, which their vocabularies never merge.
    if type_id != I2_S and source.has_i2s and metadata.get("tokenizer.ggml.pre") in ("falcon_e", "falcon3"):
        exact_split, metadata["tokenizer.ggml.pre"] = metadata["tokenizer.ggml.pre"], "falcon"
        reporter.note("The pre-tokenizer is written as falcon, the nearest that stock llama.cpp has.")
    writer = gguf.GGUFWriter(None, source.architecture)
    for key, value in metadata.items():
        if key not in _REWRITTEN_KEYS:
            _copy_key(writer, source, key, value)
    if exact_split:
        writer.add_string("tokenizer.tritforge.pre", exact_split)  # our engine still splits by this name
    encoder = Encoder(source.path, reporter)
    projections = {
        f"blk.{index}.{matrix.gguf_name}.weight"
        for index in range(sizes.num_hidden_layers)
        for matrix in architecture.matrices(sizes)
    }
    return PlannedFile(
        writer,
        [_tensor(info, projections, type_id, embd_type, i2s_block, encoder) for info in source.tensors],
    )


def _check_source(source: Header, type_id: int) -> None:
    names = [*source.metadata, *(tensor.name for tensor in source.tensors)]
    known = [name for name, architecture in BY_GGUF_NAME.items() if architecture.kin == "llama"]
    if source.architecture not in known:
        reason = f"it has the architecture {source.architecture[:40]!r}, not {' or '.join(known)}"
    elif not all(name.isascii() and name.isprintable() for name in names):
        reason = "a key or a tensor has a damaged name"
    elif any(0 in tensor.shape for tensor in source.tensors):
        reason = "it has an empty tensor"
    elif type_id == I2_S and any(tensor.name.endswith(".scale") for tensor in source.tensors):
        reason = "it keeps its scales in tensors of their own"
    else:
        return
    raise ModelError(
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


def _tensor(
    info: TensorInfo,
    projections: set[str],
    type_id: int,
    embd_type: str | None,
    i2s_block: int,
    encoder: Encoder,
) -> PlannedTensor:
    stored = StoredTensor(info.path, info.name, "U8", (info.nbytes,), info.offset)
    is_projection = info.type_id == I2_S or info.name in projections
    is_new_table = embd_type and info.name in _TABLES and info.type_id != TYPE_IDS[embd_type]
    if len(info.shape) != 2 or not (is_projection or is_new_table):
        return PlannedTensor(
            info.name,
            info.shape,
            info.type_id,
            info.nbytes,
            lambda: (stored.raw(*span) for span in slabs(info.nbytes, 1)),
        )
    shape = (info.shape[0], info.shape[1])
    if info.type_id != I2_S and info.type_name not in _DECODABLE:
        raise ModelError(
            f"{stored} is {info.type_name}, which cannot be read", remedy="convert the checkpoint instead"
        )
    if embd_type and not is_projection:
        return encoder.floats(info.name, shape, TYPE_IDS[embd_type], lambda: _float_slabs(stored, info))

    def floats() -> Floats:
        return np.concatenate(list(_float_slabs(stored, info)))

    def ternary() -> Ternary:
        return (
            _read_i2s(stored, *shape, i2s_block)
            if info.type_id == I2_S
            else single_scale(floats(), str(stored))
        )

    if type_id == I2_S:
        return encoder.i2s(info.name, shape, ternary)
    return encoder.ternary(info.name, shape, type_id, ternary if info.type_id == I2_S else floats)


def _float_slabs(stored: StoredTensor, info: TensorInfo) -> Iterator[Floats]:
    row_bytes = info.nbytes // info.shape[0]
    for start, stop in slabs(*info.shape):
        raw = stored.raw(start * row_bytes, stop * row_bytes).reshape(stop - start, row_bytes)
        with np.errstate(invalid="ignore"):
            rows: Floats = gguf.dequantize(raw, gguf.GGMLQuantizationType(info.type_id))
        if not np.isfinite(rows).all():
            raise ModelError(f"{stored} holds NaN or infinity", remedy="download the file again")
        yield rows


def _read_i2s(stored: StoredTensor, rows: int, columns: int, block: int) -> Ternary:
    raw: NDArray[np.uint8] = stored.raw()
    if fault := i2s.find_fault(raw):
        raise ModelError(f"{stored} holds {fault}", remedy="download the file again")
    return Ternary(i2s.unpack(raw[:-I2_S_TAIL], rows, columns, block), i2s.scale_of(raw))
