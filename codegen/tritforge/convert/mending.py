"""Noticing damage in a GGUF file, and converting it again where its checkpoint is at hand."""

from pathlib import Path

from tritforge.checkpoint.folder import holds_checkpoint
from tritforge.convert.checksum import has_changed, impossible_weights
from tritforge.convert.conversion import convert_file
from tritforge.convert.options import QUANT_TYPES
from tritforge.convert.recipe import Recipe, converted_path, recipe_of
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import Header, read_header
from tritforge.host import advice
from tritforge.host.progress import Reporter


class ChangedFileError(ModelError):
    """The file may still run: people do edit a GGUF file's metadata in place."""


def check_sound(header: Header) -> None:
    """Reads the whole file."""
    remedy = "delete it, then download or convert it again"
    if origin_of(header.path):
        remedy = f"convert it again with {advice.set_up(('-md', header.path))}"
    if fault := impossible_weights(header):
        raise ModelError(f"{header.path} is damaged: {fault}", remedy=remedy)
    if has_changed(header):
        raise ChangedFileError(
            f"{header.path} has changed since it was written", remedy=f"unless you edited it, {remedy}"
        )


def ensure_sound(path: Path, reporter: Reporter) -> bool:
    """Return whether the file had to be converted again. The damaged one is kept under another name."""
    recipe = None
    try:
        header = read_header(path)
        recipe = recipe_of(header)
        check_sound(header)
    except ModelError as fault:
        if origin := origin_of(path):
            source, quant = origin
            recipe = recipe if recipe and recipe.quant == quant else Recipe(quant)
            return convert_file(
                source,
                path,
                quant=quant,
                embd_type=recipe.embd_type,
                ternarize=recipe.ternarize,
                reporter=reporter,
            ).converted
        if not isinstance(fault, ChangedFileError):
            raise
        reporter.warn(str(fault))
    return False


def origin_of(path: Path) -> tuple[Path, str] | None:
    """The checkpoint for which a set-up would write this file, and the type that it would write."""
    stem, _, quant = path.stem.rpartition("-")
    llama2c = path.with_name(f"{stem}.bin")
    source = llama2c if llama2c.is_file() else path.parent
    if quant not in QUANT_TYPES or converted_path(source, quant) != path:
        return None
    return (source, quant) if source.is_file() or holds_checkpoint(source) else None
