"""How a file was converted, as it records that itself: so that it can be checked, and made again."""

import json
import zlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tritforge.checkpoint import names
from tritforge.convert.options import EMBD_TYPES, QUANT_TYPES, RECIPE_KEY
from tritforge.formats.gguf_header import Header

_SAMPLES, _SAMPLE_BYTES = 64, 16 << 10


@dataclass(frozen=True)
class Recipe:
    quant: str
    embd_type: str | None = None
    ternarize: bool = False
    samples: dict[str, str] = field(default_factory=dict)  # of a checkpoint folder's files

    def text(self) -> str:
        return json.dumps(asdict(self))


def converted_path(source: Path, quant: str) -> Path:
    """A model that is one file may share its folder with others, so its name goes into the result's."""
    if source.is_file():
        return source.with_name(f"{source.stem}-{quant}.gguf")
    return source / f"ggml-model-{quant}.gguf"


def converted_files(source: Path) -> dict[str, Path]:
    """What set-ups have written for this checkpoint, by type."""
    return {quant: file for quant in QUANT_TYPES if (file := converted_path(source, quant)).is_file()}


def recipe_of(header: Header) -> Recipe | None:
    try:
        recipe = Recipe(**json.loads(header.metadata.get(RECIPE_KEY, "")))
    except (ValueError, TypeError, RecursionError):
        return None
    known = recipe.quant in QUANT_TYPES and recipe.embd_type in (None, *EMBD_TYPES)
    return recipe if known and isinstance(recipe.samples, dict) else None


def changed_source(header: Header) -> Path | None:
    """A file of the checkpoint beside this one that is new, gone or different. Quick enough for every run."""
    recipe, folder = recipe_of(header), header.path.parent
    if not (recipe and recipe.samples) or header.path != converted_path(folder, recipe.quant):
        return None
    now = sample_files(folder, names.checkpoint_files(folder))
    if not set(names.weight_names(recipe.samples)) <= set(now):  # deleted, to save space
        return None
    changed = (name for name in {**now, **recipe.samples} if now.get(name) != recipe.samples.get(name))
    return next((folder / name for name in changed), None)


def sample_files(folder: Path, files: Iterable[Path]) -> dict[str, str]:
    return {file.relative_to(folder).as_posix(): _sample(file) for file in files if file.is_file()}


def _sample(file: Path) -> str:
    """Covers all of a file up to a megabyte, and evenly spaced pieces of a larger one."""
    size, crc = file.stat().st_size, 0
    with file.open("rb") as data:
        for start in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
            data.seek(start)
            crc = zlib.crc32(data.read(_SAMPLE_BYTES), crc)
    return f"{size}:{crc:08x}"
