"""A file of the same tensors for each contestant, kept below models/bench/."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tritforge.architectures.base import Architecture
from tritforge.architectures.bitnet import SILU_BITNET, SQUARED_RELU_BITNET
from tritforge.bench.subjects import STOCK_TYPE, Subject
from tritforge.bench.synth import synthesize
from tritforge.bench.synth_gguf import Blueprint, synthesize_gguf
from tritforge.bench.traffic import head_of
from tritforge.convert.conversion import convert_file
from tritforge.convert.model import open_model, projection_type
from tritforge.convert.options import TYPE_IDS, layout_of
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import Header
from tritforge.host.files import digest
from tritforge.host.paths import Home
from tritforge.host.progress import Reporter
from tritforge.pipeline import exclusive
from tritforge.shapes.tiles import LAYOUTS


@dataclass
class Files:
    by_quant: dict[str, Path] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # what a reader of the figures has to know


def prepare_files(
    home: Home, subject: Subject, quants: Iterable[str], embd_type: str | None, reporter: Reporter
) -> Files:
    """Write the files that are not there yet. Past the first, one that the model cannot have is left out."""
    files = Files()
    with exclusive(home, reporter):
        for quant in quants:
            try:
                files.by_quant[quant] = _file(home, subject, quant, embd_type, files.notes, reporter)
            except ModelError as error:
                if not files.by_quant or (quant != STOCK_TYPE and quant in subject.usual_quants):
                    raise
                files.notes.append(f"{quant} is left out. {error}")
    return files


def _file(
    home: Home, subject: Subject, quant: str, embd_type: str | None, notes: list[str], reporter: Reporter
) -> Path:
    model, source = subject.model, subject.source
    name = f"ggml-model-{quant}{f'-{embd_type}' if embd_type else ''}.gguf"
    if source and not (subject.encodings and quant in LAYOUTS):
        folder = _folder(home, model.name, source.resolve())
        if source.is_file() or subject.encodings:
            headers = open_model(source).ggufs
            if ready := [header.path for header in headers if _serves(header, quant, embd_type)]:
                return ready[0]
            source = headers[0].path if headers else source
    elif model.fits_checkpoint:
        architecture = model.architecture
        if quant not in LAYOUTS and architecture is SQUARED_RELU_BITNET:
            architecture = SILU_BITNET
            notes.append(f"{quant} has SiLU for squared ReLU, which stock llama.cpp lacks.")
        source = folder = _random_checkpoint(home, model, architecture, reporter)
    else:
        path = _folder(home, model.name, asdict(model.dimensions), asdict(model.published)) / name
        synthesize_gguf(model, path, quant, embd_type=embd_type, reporter=reporter)
        if not subject.random_weights:
            notes.append(f"{quant} has random weights of the same shapes, as it holds no scales for groups.")
        return path
    return convert_file(source, folder / name, quant=quant, embd_type=embd_type, reporter=reporter).path


def _serves(header: Header, quant: str, embd_type: str | None) -> bool:
    head = head_of(header)
    return (
        projection_type(header) == TYPE_IDS[quant]
        and (quant not in LAYOUTS or layout_of(header, None) == quant)
        and (embd_type is None or (head is not None and head.type_id == TYPE_IDS[embd_type]))
        and "," not in str(header.path)
    )


def _folder(home: Home, name: str, *identity: object) -> Path:
    # llama-bench would split the path at a comma.
    return home.models / "bench" / f"{name[:80].replace(',', '-')}-{digest(*identity)[:8]}"


def _random_checkpoint(home: Home, model: Blueprint, architecture: Architecture, reporter: Reporter) -> Path:
    folder = _folder(home, model.name, asdict(model.dimensions), architecture.name, model.tied)
    with suppress(ModelError):  # absent, or left unfinished
        if open_model(folder).checkpoint:
            return folder
    synthesize(model.dimensions, folder, architecture=architecture, tied=model.tied, reporter=reporter)
    return folder
