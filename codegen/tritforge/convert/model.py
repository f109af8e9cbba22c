"""A model as the user names it: a checkpoint to convert, or GGUF files that run as they are."""

from dataclasses import dataclass, replace
from pathlib import Path

from tritforge.architectures.base import Architecture
from tritforge.architectures.dimensions import Dimensions, Matmul
from tritforge.architectures.registry import gguf_architecture
from tritforge.checkpoint import names
from tritforge.checkpoint.folder import read_checkpoint
from tritforge.checkpoint.grouping import sample_groupings
from tritforge.checkpoint.locating import holds_checkpoint, is_llama2c, locate
from tritforge.checkpoint.records import Checkpoint
from tritforge.checkpoint.weights import Dialect
from tritforge.convert.group_types import lossless_type
from tritforge.convert.options import SOURCE_KEY, TYPE_IDS
from tritforge.convert.runnable import CompanionError, check_runnable
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import Header
from tritforge.formats.weight_formats import FORMATS
from tritforge.host.progress import SILENT
from tritforge.shapes.published import LOW_BIT, Published


@dataclass(frozen=True)
class Model:
    architecture: Architecture
    dimensions: Dimensions
    checkpoint: Checkpoint | None = None
    ggufs: tuple[Header, ...] = ()  # where there is no checkpoint
    passed_over: tuple[str, ...] = ()  # why the GGUF files beside those cannot run

    @property
    def matmuls(self) -> tuple[Matmul, ...]:
        return self.architecture.matmuls(self.dimensions, head=self.published.low_bit_head)

    @property
    def published(self) -> Published:
        if self.checkpoint and self.checkpoint.dialect is Dialect.GROUPS:
            tables = (self.checkpoint.embeddings, self.checkpoint.head)
            embedding, head = (LOW_BIT if any(sample_groupings([table])) else "f16" for table in tables)
            quant = lossless_type(self.checkpoint, "i2_s", SILENT)
            return Published((quant,) if quant in FORMATS else (), embedding, head)
        if self.checkpoint:
            return Published() if self.checkpoint.is_ternary else Published(())
        return Published.of(next((header for header in self.ggufs if header.has_i2s), self.ggufs[0]))

    @property
    def tied(self) -> bool:
        if self.checkpoint:
            return self.checkpoint.tied
        return self.ggufs[0].is_tied

    @property
    def tokenizer_folder(self) -> Path | None:
        """Where the Hugging Face tokenizer files are, if the model has any."""
        if self.checkpoint is None or self.checkpoint.llama2c_tokenizer:
            return None
        return self.checkpoint.folder

    def choose_published(self) -> Header:
        """The I2_S file that another program wrote, beside which a copy of ours may lie."""
        published = tuple(header for header in self.ggufs if SOURCE_KEY not in header.metadata)
        if not published:
            raise ModelError(
                f"{self.ggufs[0].path} was written by tritforge, in the usual layout",
                remedy="name the file that bitnet.cpp wrote",
            )
        return replace(self, ggufs=published).choose_gguf("i2_s")

    def choose_gguf(self, quant: str, preferred: Path | None = None) -> Header:
        """The only file, or else the one that has the preferred name or holds the type asked for."""
        named = [header for header in self.ggufs if preferred and header.path.name == preferred.name]
        typed = [header for header in self.ggufs if projection_type(header) == TYPE_IDS[quant]]
        plain = [header for header in typed if header.path.name == "ggml-model-i2_s.gguf"]
        for candidates in (self.ggufs, named, typed, plain):
            if len(candidates) == 1:
                return candidates[0]
        listing = ", ".join(header.path.name for header in self.ggufs[:4])
        raise ModelError(
            f"{self.ggufs[0].path.parent} holds several models ({listing})", remedy="name one file"
        )


def open_model(path: Path, *, ternarize: bool = False) -> Model:
    """Recognise a folder or a file, reading little more than its headers."""
    path = locate(path)
    headers, faults = _runnable_ggufs(path)
    if headers:
        shown = next((header for header in headers if header.has_i2s), headers[0])
        return Model(gguf_architecture(shown), gguf_dimensions(shown), ggufs=headers, passed_over=faults)
    checkpoint = read_checkpoint(path, ternarize=ternarize)
    return Model(checkpoint.config.architecture, checkpoint.config.dimensions, checkpoint)


def projection_type(header: Header) -> int | None:
    """The type of most of the layers' matrices. general.file_type means something else in every fork."""
    types = [t.type_id for t in header.tensors if t.name.startswith("blk.") and len(t.shape) > 1]
    return max(set(types), key=types.count, default=None)


def _runnable_ggufs(path: Path) -> tuple[tuple[Header, ...], tuple[str, ...]]:
    if not path.is_dir():
        return (() if is_llama2c(path) else (check_runnable(path),)), ()
    if holds_checkpoint(path):
        return (), ()
    files = names.list_files(path)
    headers, faults = [], []
    for name in names.gguf_names(files):
        try:
            headers.append(check_runnable(files[name]))
        except ModelError as fault:  # a bitnet.cpp folder may hold a TL2 file beside the I2_S one
            faults.append(fault)
    if faults and not headers:
        raise min(faults, key=lambda fault: isinstance(fault, CompanionError))
    return tuple(headers), tuple(str(fault) for fault in faults if not isinstance(fault, CompanionError))


def gguf_dimensions(header: Header) -> Dimensions:
    return gguf_architecture(header).gguf_dimensions(header)
