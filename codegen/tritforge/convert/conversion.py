"""Deciding whether a file needs writing, and putting it in place without losing another."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tritforge import __version__
from tritforge.checkpoint import Checkpoint
from tritforge.convert.model import Model, open_model, projection_type
from tritforge.convert.options import CONVERTER_VERSION, EMBD_TYPES, QUANT_TYPES, SOURCE_KEY, TYPE_IDS
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import Header, read_header
from tritforge.host.files import digest, replacing
from tritforge.host.progress import SILENT, Reporter
from tritforge.host.space import require_space


@dataclass(frozen=True)
class Prepared:
    path: Path  # the file to run
    converted: bool  # whether it was written just now


def ensure_gguf(
    model: Model, output: Path, *, quant: str, embd_type: str | None = None, reporter: Reporter = SILENT
) -> Prepared:
    """Convert a checkpoint unless `output` is current. A GGUF runs as it is, or is exported as TQ2_0."""
    check_options(quant, embd_type)
    if model.checkpoint is not None:
        return _convert(model.checkpoint, output, quant, embd_type, reporter)
    header = model.choose_gguf(quant, preferred=output)
    for fault in model.passed_over:
        reporter.warn(f"Using {header.path.name}, since {fault}")
    if header.has_i2s and quant == "tq2_0":
        return _convert(header, output, quant, embd_type, reporter)
    if projection_type(header) != TYPE_IDS[quant]:
        reporter.note(f"{header.path.name} does not hold {quant} tensors, and runs in the types that it has.")
    if embd_type:
        reporter.note(f"{header.path.name} runs as it is. To change its embeddings, use `tritforge convert`.")
    return Prepared(header.path, converted=False)


def convert_file(
    source: Path,
    output: Path,
    *,
    quant: str,
    embd_type: str | None = None,
    ternarize: bool = False,
    reporter: Reporter = SILENT,
) -> Prepared:
    """Write a checkpoint, or a GGUF file of ternary weights, to `output`."""
    check_options(quant, embd_type)
    model = open_model(source, ternarize=ternarize)
    return _convert(model.checkpoint or model.choose_gguf("i2_s"), output, quant, embd_type, reporter)


def check_options(quant: str, embd_type: str | None) -> None:
    if quant not in QUANT_TYPES:
        raise ModelError(f"{quant!r} is not a type", remedy=f"choose from {', '.join(QUANT_TYPES)}")
    if embd_type not in (None, *EMBD_TYPES):
        raise ModelError(
            f"{embd_type!r} is not an embedding type", remedy=f"choose from {', '.join(EMBD_TYPES)}"
        )


def _convert(
    source: Checkpoint | Header, output: Path, quant: str, embd_type: str | None, reporter: Reporter
) -> Prepared:
    files, dialect = (
        (source.files, source.dialect.name) if isinstance(source, Checkpoint) else ([source.path], "")
    )
    _check_output(output, files)
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    fingerprint = digest(stamps, dialect, quant, embd_type, __version__, CONVERTER_VERSION)
    existing = _fingerprint_of(output)
    if existing == fingerprint:
        return Prepared(output, converted=False)

    from tritforge.convert import from_checkpoint, from_gguf  # they import gguf, which is slow

    if isinstance(source, Checkpoint):
        planned = from_checkpoint.plan(source, quant, embd_type, reporter)
    else:
        planned = from_gguf.plan(source, quant, embd_type, reporter)
    planned.stamp(quant, fingerprint)
    require_space(output, planned.nbytes)
    with replacing(output) as partial:
        with reporter.step(f"Converting to {output.name}") as advance:
            planned.write(partial, advance)
        if existing is None and output.exists():
            _move_aside(output, reporter)
    return Prepared(output, converted=True)


def _check_output(output: Path, sources: Iterable[Path]) -> None:
    if output.exists() and not output.is_file():
        raise ModelError(f"{output} is a folder or a device", remedy="give the name of a .gguf file to write")
    if output.exists() and any(output.samefile(source) for source in sources):
        raise ModelError(
            f"{output} is the source itself, which is never modified", remedy="give another name"
        )


def _fingerprint_of(path: Path) -> str | None:
    """None unless this is a whole file that we wrote."""
    try:
        fingerprint = read_header(path).metadata.get(SOURCE_KEY)
    except ModelError:
        return None
    return fingerprint if isinstance(fingerprint, str) else None


def _move_aside(path: Path, reporter: Reporter) -> None:
    places = (path.with_name(f"{path.stem}.old{count or ''}{path.suffix}") for count in itertools.count())
    vacant = next(place for place in places if not place.exists())
    path.rename(vacant)
    reporter.warn(f"{path} was not written by tritforge, or is damaged. It is kept as {vacant.name}.")
