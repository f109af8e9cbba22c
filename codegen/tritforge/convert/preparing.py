"""Set-up's step from a folder or a file to a sound GGUF file."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tritforge.checkpoint.locating import is_gguf_file
from tritforge.convert.checksum import ChangedFileError, check_sound
from tritforge.convert.conversion import Prepared, convert_file, ensure_gguf, warn_against_ternarizing
from tritforge.convert.group_types import lossless_type
from tritforge.convert.model import Model, open_model
from tritforge.convert.provenance import is_outdated, source_of
from tritforge.convert.recipe import converted_files, converted_path, recipe_of
from tritforge.convert.runnable import check_runnable
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import read_header
from tritforge.host import advice
from tritforge.host.progress import Reporter
from tritforge.shapes.tiles import LAYOUTS

_FOR_FLOAT_MODELS = "q8_0"


@dataclass(frozen=True)
class Conversion:
    quant: str | None = None  # None is that of a converted file that is there, or else the one that suits
    embd_type: str | None = None
    ternarize: bool = False
    arm_layout: bool = False
    reuse: bool = False  # a converted file keeps the options that made it


def prepare(source: Path, wanted: Conversion, reporter: Reporter) -> tuple[Model, str, Prepared]:
    """The model, the type that was chosen for it, and its file."""
    existing = _runnable(converted_files(source)) if wanted.reuse else {}
    quant = wanted.quant or next(iter(existing), None)
    if quant and quant in existing and (renewed := _renew(source, existing[quant], reporter)):
        return renewed
    model = open_model(source, ternarize=wanted.ternarize or (quant in existing and quant in LAYOUTS))
    quant = quant or _suitable_type(model, reporter)
    if wanted.ternarize:
        warn_against_ternarizing(model, reporter)
    if model.checkpoint:
        quant = lossless_type(model.checkpoint, quant, reporter)
    if model.checkpoint and quant in existing:
        check_file(existing[quant], reporter)
        return model, quant, Prepared(existing[quant], converted=False)

    # What is read in the ARM layout is written beside its source, which may have the usual name.
    named = model.choose_published().path if wanted.arm_layout and model.ggufs else source
    gguf = ensure_gguf(
        model,
        converted_path(named, quant),
        quant=quant,
        embd_type=wanted.embd_type,
        arm_layout=wanted.arm_layout,
        reporter=reporter,
    )
    if not (model.checkpoint or gguf.converted):
        check_file(gguf.path, reporter)
    return model, quant, gguf


def _renew(source: Path, file: Path, reporter: Reporter) -> tuple[Model, str, Prepared] | None:
    """Convert a file again with its own options, if its source has changed."""
    header = read_header(file)
    if not ((recipe := recipe_of(header)) and is_outdated(header) and (origin := source_of(header))):
        return None
    reporter.note(f"{advice.shown(origin)} has changed, so it is converted again.")
    if not is_gguf_file(origin):
        return prepare(source, Conversion(recipe.quant, recipe.embd_type, recipe.ternarize), reporter)
    gguf = convert_file(
        origin,
        file,
        quant=recipe.quant,
        embd_type=recipe.embd_type,
        arm_layout=recipe.arm_layout,
        reporter=reporter,
    )
    return open_model(origin), recipe.quant, gguf


def check_file(path: Path, reporter: Reporter) -> None:
    """One that is to run as it is."""
    try:
        check_sound(read_header(path))
    except ChangedFileError as changed:
        reporter.warn(str(changed))


def _runnable(files: dict[str, Path]) -> dict[str, Path]:
    """bitnet.cpp gives the same names to files that only it can read."""
    runnable = {}
    for quant, file in files.items():
        with suppress(ModelError):
            runnable[quant] = check_runnable(file).path
    return runnable


def _suitable_type(model: Model, reporter: Reporter) -> str:
    if model.checkpoint is None or model.checkpoint.is_ternary:
        return "i2_s"
    reporter.note(
        f"This model's weights are ordinary floats, so it is converted to {_FOR_FLOAT_MODELS}. If they are "
        f"the latent weights of ternary training, use {advice.option('--ternarize')} instead."
    )
    return _FOR_FLOAT_MODELS
