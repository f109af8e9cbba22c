"""Deciding whether a file needs writing, and putting it in place without losing another."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from tritforge.checkpoint import names
from tritforge.checkpoint.holes import refuse_holes
from tritforge.checkpoint.records import Checkpoint
from tritforge.checkpoint.weights import Dialect
from tritforge.convert.checksum import is_sealed, refuse_impossible_weights
from tritforge.convert.group_types import lossless_type
from tritforge.convert.model import Model, open_model, projection_type
from tritforge.convert.options import (
    EMBD_TYPES,
    QUANT_TYPES,
    SOURCE_KEY,
    TYPE_IDS,
)
from tritforge.convert.provenance import provenance
from tritforge.convert.recipe import Recipe, sample_files
from tritforge.errors import ModelError
from tritforge.formats.ggml_types import LAYOUT_OF_TYPE, PQ2_0, TYPES
from tritforge.formats.gguf_header import Header, read_header
from tritforge.formats.i2s import ARM_BLOCK, BLOCK
from tritforge.host import advice
from tritforge.host.files import replacing
from tritforge.host.progress import SILENT, Reporter
from tritforge.host.space import require_space
from tritforge.shapes.tiles import LAYOUTS


@dataclass(frozen=True)
class Prepared:
    path: Path  # the file to run
    converted: bool  # whether it was written just now


def ensure_gguf(
    model: Model,
    output: Path,
    *,
    quant: str,
    embd_type: str | None = None,
    arm_layout: bool = False,
    reporter: Reporter = SILENT,
) -> Prepared:
    """Convert a checkpoint unless `output` is current. A GGUF runs as it is, unless it must be rewritten."""
    check_options(quant, embd_type)
    if model.checkpoint is not None:
        return _convert(model.checkpoint, output, quant, embd_type, arm_layout, reporter)
    if arm_layout:
        return _convert(model.choose_published(), output, quant, embd_type, arm_layout, reporter)
    header = model.choose_gguf(quant, preferred=output)
    for fault in model.passed_over:
        reporter.warn(f"Using {header.path.name}, since {fault}")
    if header.has_i2s and quant == "tq2_0":
        return _convert(header, output, quant, embd_type, arm_layout, reporter)
    held = projection_type(header)
    is_older_q2_0 = (held, quant) == (PQ2_0, "q2_0")  # such files are named so
    if held in LAYOUT_OF_TYPE and (quant in LAYOUTS or is_older_q2_0):
        reporter.note(f"{header.path.name} holds {TYPES[held][0]} weights, and runs as it is, with no copy.")
    elif held != TYPE_IDS[quant]:
        reporter.note(f"{header.path.name} does not hold {quant} tensors, and runs in the types that it has.")
    if embd_type:
        reporter.note(
            f"{header.path.name} runs as it is. {advice.command('convert')} changes its embeddings."
        )
    return Prepared(header.path, converted=False)


def convert_file(
    source: Path,
    output: Path,
    *,
    quant: str,
    embd_type: str | None = None,
    ternarize: bool = False,
    arm_layout: bool = False,
    reporter: Reporter = SILENT,
) -> Prepared:
    """Write a checkpoint, or a GGUF file of ternary weights, to `output`."""
    check_options(quant, embd_type)
    model = open_model(source, ternarize=ternarize)
    if ternarize:
        warn_against_ternarizing(model, reporter)
    chosen = model.checkpoint or model.choose_gguf("i2_s")
    return _convert(chosen, output, quant, embd_type, arm_layout, reporter)


def warn_against_ternarizing(model: Model, reporter: Reporter) -> None:
    if model.checkpoint and model.checkpoint.dialect is Dialect.GROUPS:
        reporter.warn(
            f"{advice.option('--ternarize')} is ignored. This model is low-bit already, with a scale for "
            "each group of weights, and rounding it to one scale for a tensor would ruin it."
        )


def check_options(quant: str, embd_type: str | None) -> None:
    if quant not in QUANT_TYPES:
        raise ModelError(f"{quant!r} is not a type", remedy=f"choose from {', '.join(QUANT_TYPES)}")
    if embd_type not in (None, *EMBD_TYPES):
        raise ModelError(
            f"{embd_type!r} is not an embedding type", remedy=f"choose from {', '.join(EMBD_TYPES)}"
        )


def _convert(
    source: Checkpoint | Header,
    output: Path,
    quant: str,
    embd_type: str | None,
    arm_layout: bool,
    reporter: Reporter,
) -> Prepared:
    if arm_layout and not (isinstance(source, Header) and source.has_i2s):
        raise ModelError("only an I2_S GGUF file can have the ARM layout", remedy="leave that option out")
    _check_output(output, source.files)
    if isinstance(source, Checkpoint):
        quant = lossless_type(source, quant, reporter)
    dialect = source.dialect if isinstance(source, Checkpoint) else None
    recipe = Recipe(
        quant,
        embd_type,
        ternarize=dialect is Dialect.LATENT,
        in_groups=dialect is Dialect.GROUPS,
        arm_layout=arm_layout,
    )
    made_from = provenance(source.files, dialect, recipe)
    if is_whole_file_of_ours(output, made_from):
        return Prepared(output, converted=False)

    from tritforge.convert import from_checkpoint, from_gguf  # they import gguf, which is slow

    samples = {}
    if isinstance(source, Checkpoint):
        planned = from_checkpoint.plan(source, quant, embd_type, reporter)
        refuse_holes(source)
        if not source.llama2c_tokenizer:
            samples = sample_files(source.folder, names.checkpoint_files(source.folder))
    else:
        planned = from_gguf.plan(source, quant, embd_type, ARM_BLOCK if arm_layout else BLOCK, reporter)
        if not source.has_i2s:  # a hole would become sound weights of 0
            refuse_impossible_weights(source)
    planned.stamp(replace(recipe, samples=samples), made_from)
    require_space(output, planned.nbytes)
    with replacing(output) as partial:
        with reporter.step(f"Converting to {output.name}") as advance:
            planned.write(partial, advance)
        if output.exists() and not is_whole_file_of_ours(output):  # another home may have written it
            _move_aside(output, reporter)
    return Prepared(output, converted=True)


def _check_output(output: Path, sources: Iterable[Path]) -> None:
    if output.exists() and not output.is_file():
        raise ModelError(f"{output} is a folder or a device", remedy="give the name of a .gguf file to write")
    if output.exists() and any(output.samefile(source) for source in sources):
        raise ModelError(
            f"{output} is the source itself, which is never modified", remedy="give another name"
        )


def is_whole_file_of_ours(path: Path, made_from: str | None = None) -> bool:
    """By its checksum, since tools that edit a file keep our keys. `made_from` asks for a source too."""
    try:
        header = read_header(path)
    except ModelError:
        return False
    if SOURCE_KEY not in header.metadata or made_from not in (None, header.metadata[SOURCE_KEY]):
        return False
    return is_sealed(header)


def _move_aside(path: Path, reporter: Reporter) -> None:
    places = (path.with_name(f"{path.stem}.old{count or ''}{path.suffix}") for count in itertools.count())
    vacant = next(place for place in places if not place.exists())
    path.rename(vacant)
    reporter.warn(f"{path} may be damaged, edited or not ours. It is kept as {vacant.name}.")
