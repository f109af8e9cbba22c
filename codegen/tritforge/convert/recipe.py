"""How a file was converted, as it records that itself: so that it can be checked, and made again."""

import json
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tritforge.checkpoint import names
from tritforge.checkpoint.locating import holds_checkpoint, locate
from tritforge.convert.options import EMBD_TYPES, QUANT_TYPES, RECIPE_KEY, TYPE_IDS
from tritforge.errors import ModelError
from tritforge.formats.ggml_types import I2_S
from tritforge.formats.gguf_header import Header, read_header
from tritforge.host import advice

_EMBEDDINGS = "token_embd.weight"
_SAMPLES, _SAMPLE_BYTES = 64, 16 << 10
SAMPLED_WHOLE = _SAMPLES * _SAMPLE_BYTES


@dataclass(frozen=True)
class Recipe:
    quant: str
    embd_type: str | None = None
    ternarize: bool = False
    samples: dict[str, str] = field(default_factory=dict)  # of a checkpoint folder's files
    in_groups: bool = False  # the checkpoint has several scales in a tensor, so it has no I2_S file
    arm_layout: bool = False

    def text(self) -> str:
        rare = ("in_groups", "arm_layout")
        return json.dumps({key: value for key, value in asdict(self).items() if value or key not in rare})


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


def answers_to(file: Path, held: str, asked: str | None) -> bool:
    """Whether a converted file will do for the type that is asked for."""
    if asked is None or TYPE_IDS[held] == TYPE_IDS[asked]:
        return True
    with suppress(ModelError):
        recipe = recipe_of(read_header(file)) if TYPE_IDS[asked] == I2_S else None
        return bool(recipe and recipe.in_groups)
    return False


def origin_of(path: Path) -> tuple[Path, str] | None:
    """The checkpoint for which a set-up would write this file, and the type that it would write."""
    stem, _, quant = path.stem.rpartition("-")
    llama2c = path.with_name(f"{stem}.bin")
    source = llama2c if llama2c.is_file() else path.parent
    if quant in QUANT_TYPES and converted_path(source, quant) == path:
        with suppress(ModelError):
            if source.is_file() or holds_checkpoint(locate(source)):
                return source, quant
    return None


def set_up_again(header: Header) -> str | None:
    """The set-up that would write this file again with the same options, if its checkpoint is there."""
    if not (origin := origin_of(header.path)):
        return None
    source, quant = origin
    # The first release recorded no recipe. Asking to ternarize changes nothing where the weights say so.
    table = next((tensor.type_name.lower() for tensor in header.tensors if tensor.name == _EMBEDDINGS), None)
    recipe = recipe_of(header) or Recipe(quant, table if table in EMBD_TYPES else None, header.has_i2s)
    options: list[advice.Option] = [("-md", source), ("-q", quant)]
    options += [("--embd-type", recipe.embd_type)] if recipe.embd_type else []
    return advice.set_up(*options, *[("--ternarize", None)] * recipe.ternarize)


def remedy_for_damage(header: Header) -> str:
    again = set_up_again(header)
    return f"convert it again with {again}" if again else "delete it, then download or convert it again"


def changed_source(header: Header) -> Path | None:
    """A file of the checkpoint beside this one that is new, gone, or different in its samples."""
    recipe = recipe_of(header)
    if not (recipe and recipe.samples) or header.path != converted_path(header.path.parent, recipe.quant):
        return None
    folder = header.path.parent
    with suppress(ModelError):
        folder = locate(folder)
    now = sample_files(folder, names.checkpoint_files(folder))
    # Without its weights, which people delete to save space, only what is left of a checkpoint counts.
    compared = {**now, **recipe.samples} if names.has_all_weights(now) else now
    return next((folder / name for name in compared if now.get(name) != recipe.samples.get(name)), None)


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
