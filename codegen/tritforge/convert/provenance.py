"""Whether a converted file was made from its source as that is now."""

from collections.abc import Iterable
from contextlib import suppress
from enum import Enum
from pathlib import Path

from tritforge.checkpoint import names
from tritforge.checkpoint.locating import locate
from tritforge.convert.options import CONVERTER_VERSION, QUANT_TYPES, SOURCE_KEY
from tritforge.convert.recipe import Recipe, changed_source, converted_path, origin_of, recipe_of
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import Header, read_header
from tritforge.host.file_states import crc_once
from tritforge.host.files import digest

_SALT = "0.1.0"  # of the provenance in users' files, which a new release must not outdate


def provenance(
    files: Iterable[Path], dialect: Enum | None, recipe: Recipe, converter: int = CONVERTER_VERSION
) -> str:
    """By content: copies, archives and image layers give different files the same times."""
    contents = [(file.name, file.stat().st_size, crc_once(file)) for file in files]
    return digest(contents, dialect, recipe.quant, recipe.embd_type, recipe.arm_layout, _SALT, converter)


def source_of(header: Header) -> Path | None:
    """The checkpoint or the published GGUF file from which a set-up wrote this file, if it is still there."""
    recipe, path = recipe_of(header), header.path
    if recipe is None or not path.name.endswith(f"-{recipe.quant}.gguf"):
        return None
    if origin := origin_of(path):
        return origin[0]
    if recipe.samples or not (recipe.quant == "tq2_0" or recipe.arm_layout):
        return None
    in_folder = converted_path(path.parent, recipe.quant) == path
    published = [
        file
        for file in names.list_files(path.parent).values()
        if (in_folder or converted_path(file, recipe.quant) == path) and _is_published_i2s(file)
    ]
    return published[0] if len(published) == 1 else None


def is_outdated(header: Header) -> bool:
    """Reads all of the source. Raises where that has changed but can no longer be converted."""
    recipe, source = recipe_of(header), source_of(header)
    edited = changed_source(header)
    if edited and source is None:
        raise ModelError(
            f"{edited} has changed since {header.path.name} was converted, and the weights are gone",
            remedy="put the weights back, or undo the edit, or move that file away",
        )
    if edited or not (recipe and source):
        return bool(edited)
    from tritforge.convert.model import open_model  # slow to import

    try:
        model = open_model(source, ternarize=recipe.ternarize)
    except ModelError:  # it could be opened then, and converting it again says what is wrong now
        return True
    files = (model.checkpoint or model.ggufs[0]).files
    dialect = model.checkpoint.dialect if model.checkpoint else None
    by_any_converter = (provenance(files, dialect, recipe, each) for each in range(CONVERTER_VERSION, 0, -1))
    return str(header.metadata.get(SOURCE_KEY)) not in by_any_converter


def watched_files(path: Path) -> list[Path]:
    """All that `is_outdated` may depend on, found by names alone. Empty if no set-up writes such a name."""
    if path.suffix != ".gguf" or path.stem.rpartition("-")[2] not in QUANT_TYPES:
        return []
    files = [path]
    with suppress(ModelError):
        folder = path.parent
        files += names.checkpoint_files(locate(folder))
        beside = names.list_files(folder)
        weights = (".safetensors",) if names.weight_names(beside) else (".gguf",)
        files += [file for name, file in beside.items() if name.endswith((".bin", *weights))]
    return [file for file in files if file.is_file()]


def _is_published_i2s(file: Path) -> bool:
    with suppress(ModelError):
        header = read_header(file) if names.gguf_names([file.name]) else None
        return header is not None and header.has_i2s and SOURCE_KEY not in header.metadata
    return False
