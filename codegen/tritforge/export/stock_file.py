"""A model as a GGUF file for a stock engine, and the reasons why that engine might compute it wrongly."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf
import numpy as np

from tritforge.architectures import rotation
from tritforge.architectures.registry import gguf_architecture
from tritforge.convert import checksum, from_gguf
from tritforge.convert.encode import Encoder
from tritforge.convert.gguf_file import Chunks, PlannedFile, PlannedTensor
from tritforge.convert.model import gguf_dimensions
from tritforge.convert.options import CHECKSUM_KEY
from tritforge.formats.ggml_types import I2_S, Q1_0, Q4_0, TQ2_0, TYPES
from tritforge.formats.gguf_header import Header, TensorInfo
from tritforge.formats.weight_formats import FORMATS
from tritforge.host.paths import Home
from tritforge.host.progress import Reporter
from tritforge.verify.engine_vocabulary import engine_ids
from tritforge.verify.sample import SENTENCES
from tritforge.verify.token_check import PROBES

_UNKNOWN_TYPES = {I2_S, *(row.type_id for row in FORMATS.values() if not row.in_ollama)}
_Q2_K = gguf.GGMLQuantizationType.Q2_K.value
_FILE_TYPES = {_Q2_K: 10, Q4_0: 2, Q1_0: 40}
_NOT_STOCK = ("tokenizer.tritforge.", rotation.PREFIX)
# As of Ollama 0.24. It splits text by a default, and says nothing, where it does not know the name.
_KNOWN_SPLITS = (
    *("default", "dbrx", "falcon", "falcon3", "gpt-2", "gpt-4o", "llama-bpe", "llama3"),
    *("qwen2", "qwen35", "smollm", "tekken"),
)


def arithmetic_objection(header: Header) -> str | None:
    if any(key.startswith(rotation.PREFIX) for key in header.metadata):
        return "it lacks the Hadamard rotation that these weights expect"
    if header.architecture == "maple":
        return "it lacks the architecture maple"
    if any(tensor.type_name == "F8_E4M3" for tensor in header.tensors):
        return "it lacks the type F8_E4M3"
    return gguf_architecture(header).stock_objection(gguf_dimensions(header), tied=header.is_tied)


def tokenizer_objection(home: Home, header: Header, reporter: Reporter) -> str | None:
    """Without our keys, our engine splits text as llama.cpp's own code does."""
    metadata = from_gguf.for_stock(header) if header.has_i2s else header.metadata
    if (split := metadata.get("tokenizer.ggml.pre", "default")) not in _KNOWN_SPLITS:
        return f"it may lack the tokenizer {split!r}"
    texts = [*SENTENCES, *PROBES]
    with TemporaryDirectory(prefix="tritforge-") as folder:
        stock = {key: value for key, value in metadata.items() if not key.startswith(_NOT_STOCK)}
        from_gguf.write_header_alone(replace(header, metadata=stock), file := Path(folder, "vocabulary.gguf"))
        theirs = engine_ids(file, home.bin, texts)
    ours = engine_ids(header.path, home.bin, texts)
    differing = [text for text, a, b in zip(texts, ours, theirs, strict=True) if a != b]
    if plain := [text for text in differing if text.isascii()]:
        return f"it lacks this tokenizer, and gives other ids for {plain[0][:60]!r}"
    if differing:
        reporter.warn(
            f"a stock engine splits some text that is not ASCII differently, such as {differing[0][:20]!r}"
        )
    return None


def plan_stock_file(header: Header, reporter: Reporter) -> PlannedFile:
    """Each tensor of a type that Ollama lacks gets the smallest of its types that holds it exactly."""
    from_gguf.check_copyable(header)
    encoder = Encoder(header.path, reporter)

    def planned(info: TensorInfo) -> PlannedTensor:
        if info.type_id not in _UNKNOWN_TYPES:
            return from_gguf.copied(info)
        tensor = from_gguf.in_smallest_type(info, (Q1_0, TQ2_0, Q4_0), encoder)
        return _as_q2_k(tensor) if tensor.type_id == TQ2_0 else tensor

    tensors = list(map(planned, header.tensors))
    changed = Counter(
        new.type_id for new, old in zip(tensors, header.tensors, strict=True) if new.type_id != old.type_id
    )
    file_type = header.metadata.get("general.file_type")
    if changed:
        file_type = _FILE_TYPES.get(changed.most_common(1)[0][0], gguf.LlamaFileType.MOSTLY_F16)
        if not header.has_i2s:  # a hole would become sound weights of 0
            checksum.refuse_impossible_weights(header)
    writer = from_gguf.stock_keys(header, reporter)
    if isinstance(file_type, int) and 0 <= file_type < 1 << 32:
        writer.add_file_type(file_type)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_string(CHECKSUM_KEY, checksum.PLACEHOLDER)
    return PlannedFile(writer, tensors)


def _as_q2_k(tensor: PlannedTensor) -> PlannedTensor:
    """Q2_K lays its codes out as TQ2_0 does, and a weight is d * scale * code - dmin * min.

    With every 4-bit scale and min at 1, and dmin equal to d, that is TQ2_0's d * (code - 1).
    """
    before, after = TYPES[TQ2_0][2], TYPES[_Q2_K][2]

    def chunks() -> Chunks:
        for chunk in tensor.chunks():
            blocks = chunk.reshape(-1, before)
            yield np.hstack([np.full((len(blocks), 16), 0x11, np.uint8), blocks, blocks[:, -2:]])

    return replace(tensor, type_id=_Q2_K, nbytes=tensor.nbytes // before * after, chunks=chunks)
