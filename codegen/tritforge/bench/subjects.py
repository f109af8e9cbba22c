"""The models under test, and a file of the same tensors for each contestant, kept below models/bench/."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tritforge.architectures.base import Architecture
from tritforge.architectures.bitnet import SILU_BITNET, SQUARED_RELU_BITNET
from tritforge.architectures.dimensions import Matmul
from tritforge.bench.synth import synthesize
from tritforge.convert.conversion import convert_file
from tritforge.convert.model import open_model, projection_type
from tritforge.convert.options import TYPE_IDS, layout_of
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import Header, TensorInfo
from tritforge.host.files import digest
from tritforge.host.paths import Home
from tritforge.host.progress import Reporter
from tritforge.pipeline import exclusive
from tritforge.shapes.shape_file import ListedModel
from tritforge.shapes.tiles import LAYOUTS
from tritforge.store.naming import resolve

BASELINE = "tq2_0"
QUANTS = (*LAYOUTS, BASELINE)


@dataclass(frozen=True)
class Subject:
    name: str
    matmuls: Sequence[Matmul]
    source: Path | ListedModel


@dataclass
class Files:
    by_quant: dict[str, Path] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # what a reader of the figures has to know


def find_subject(home: Home, text: str, shape_folders: Sequence[Path]) -> Subject:
    reference = resolve(home, text, shape_folders)
    if listed := reference.listed():
        return Subject(listed.name, listed.matmuls, listed)
    path = reference.require_stored()
    whole = path.resolve()
    name = whole.parent.name if whole.name.startswith("ggml-model-") else whole.name.removesuffix(".gguf")
    return Subject(name, open_model(path).matmuls, path.absolute())


def head_of(header: Header) -> TensorInfo | None:
    """The output head, which is the table of embeddings where the two are tied."""
    tensors = {tensor.name: tensor for tensor in header.tensors}
    return tensors.get("output.weight") or tensors.get("token_embd.weight")


def prepare_files(
    home: Home, subject: Subject, quants: Iterable[str], embd_type: str | None, reporter: Reporter
) -> Files:
    """Write the files that are not there yet. The baseline is left out if the model can have none."""
    files = Files()
    with exclusive(home, reporter):
        for quant in quants:
            if isinstance(subject.source, Path):
                source, folder = subject.source, _folder(home, subject.name, subject.source.resolve())
            else:
                architecture = subject.source.architecture
                if quant == BASELINE and architecture is SQUARED_RELU_BITNET:
                    architecture = SILU_BITNET
                    files.notes.append(f"{BASELINE} has SiLU for squared ReLU, which stock llama.cpp lacks.")
                source = folder = _random_checkpoint(home, subject.source, architecture, reporter)
            try:
                files.by_quant[quant] = _file(source, folder, quant, embd_type, reporter)
            except ModelError as error:
                if quant != BASELINE or not files.by_quant:
                    raise
                files.notes.append(f"{BASELINE} is left out. {error}")
    return files


def _folder(home: Home, name: str, *identity: object) -> Path:
    # llama-bench would split the path at a comma.
    return home.models / "bench" / f"{name[:80].replace(',', '-')}-{digest(*identity)[:8]}"


def _random_checkpoint(
    home: Home, model: ListedModel, architecture: Architecture, reporter: Reporter
) -> Path:
    folder = _folder(home, model.name, asdict(model.dimensions), architecture.name, model.tied)
    with suppress(ModelError):  # absent, or left unfinished
        if open_model(folder).checkpoint:
            return folder
    synthesize(model.dimensions, folder, architecture=architecture, tied=model.tied, reporter=reporter)
    return folder


def _file(source: Path, folder: Path, quant: str, embd_type: str | None, reporter: Reporter) -> Path:
    if source.is_file() and "," not in str(source):
        for header in open_model(source).ggufs:
            head = head_of(header)
            same_weights = projection_type(header) == TYPE_IDS[quant] and layout_of(header, None) in (
                quant,
                None,
            )
            if same_weights and (embd_type is None or (head and head.type_id == TYPE_IDS[embd_type])):
                return source
    output = folder / f"ggml-model-{quant}{f'-{embd_type}' if embd_type else ''}.gguf"
    return convert_file(source, output, quant=quant, embd_type=embd_type, reporter=reporter).path
