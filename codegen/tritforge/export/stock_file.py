"""A model as a GGUF file for a stock engine, and the reasons why that engine might compute it wrongly."""

import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tritforge.architectures import rotation
from tritforge.architectures.registry import gguf_architecture
from tritforge.convert import from_gguf
from tritforge.convert.conversion import convert_file
from tritforge.convert.model import gguf_dimensions, projection_type
from tritforge.formats.ggml_types import I2_S, TQ1_0, TQ2_0
from tritforge.formats.gguf_header import Header
from tritforge.formats.weight_formats import FORMATS
from tritforge.host.files import replacing
from tritforge.host.paths import Home
from tritforge.host.progress import Reporter
from tritforge.host.space import require_space
from tritforge.verify.engine_vocabulary import engine_ids
from tritforge.verify.sample import SENTENCES
from tritforge.verify.token_check import PROBES

_UNKNOWN_TYPES = {I2_S, *(row.type_id for row in FORMATS.values() if not row.in_ollama)}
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


def write_stock_file(header: Header, output: Path, reporter: Reporter) -> None:
    """The weights stay exact. Q4_0 holds those whose groups are too small for TQ2_0."""
    if len(header.files) == 1 and not any(tensor.type_id in _UNKNOWN_TYPES for tensor in header.tensors):
        require_space(output, header.file_bytes)
        with replacing(output) as partial:
            shutil.copyfile(header.path, partial)
        return
    is_coarse = projection_type(header) in (I2_S, TQ1_0, TQ2_0) and not arithmetic_objection(header)
    tables = [
        tensor.type_id in _UNKNOWN_TYPES for tensor in header.tensors if tensor.name in from_gguf.TABLES
    ]
    embd_type = "q4_0" if all(tables) else "q8_0" if any(tables) else None
    convert_file(
        header.path, output, quant="tq2_0" if is_coarse else "q4_0", embd_type=embd_type, reporter=reporter
    )
