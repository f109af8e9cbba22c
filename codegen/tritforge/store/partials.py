"""What an interrupted download or conversion leaves beside a model."""

import json
import time
from contextlib import suppress
from pathlib import Path

from tritforge.checkpoint.receipt import RECEIPT, read_receipt
from tritforge.convert.options import QUANT_TYPES
from tritforge.errors import ModelError
from tritforge.host.files import digest, own_partial, target_of_partial, write_if_changed
from tritforge.host.outputs import Output
from tritforge.host.paths import BUNDLED_MODEL, Home

STAGE = ".tritforge-update"  # files arrive here, and leave once they are whole and checked
CLIENTS_NOTES = Path(".cache", "huggingface", "download")  # left by huggingface_hub, in release 0.1

_IDLE_SECONDS = 600


def note_folder(home: Home, folder: Path) -> None:
    """Before converting into it, so that `clean` finds a folder that no finished set-up has recorded."""
    place = folder.resolve()
    write_if_changed(home.output(Output.MODEL_CHECKS) / f"folder-{digest(place)}", json.dumps(str(place)))


def all_partials(home: Home) -> list[Path]:
    notes = home.output(Output.MODEL_CHECKS).glob(f"folder-{'?' * 16}")
    folders = [home.models, *home.models.glob("*"), *(Path(json.loads(note.read_bytes())) for note in notes)]
    places = sorted({folder.resolve() for folder in folders if folder.is_dir()})
    return [partial for folder in places for partial in partials_in(home, folder)]


def partials_in(home: Home, folder: Path) -> list[Path]:
    """Files, and the folder of a download's parts. Callers hold the lock."""
    found = [file for file in sorted(folder.glob("*.partial")) if _is_abandoned(home, file)]
    if (folder / RECEIPT).is_file():
        found += sorted((folder / CLIENTS_NOTES).rglob("*.incomplete"))
        found += folder.glob(STAGE)
    return found


def _is_abandoned(home: Home, partial: Path) -> bool:
    """Outside this home's models, another home may be writing it at this moment."""
    target = target_of_partial(partial)
    if target is None or not _is_written_by_us(home, target):
        return False
    is_inside = partial.parent.resolve().is_relative_to(home.models.resolve())
    is_idle = time.time() - partial.lstat().st_mtime > _IDLE_SECONDS
    return is_inside or is_idle or partial == own_partial(target)


def _is_written_by_us(home: Home, file: Path) -> bool:
    if file.name == RECEIPT or file.name.endswith(tuple(f"-{quant}.gguf" for quant in QUANT_TYPES)):
        return True
    if file.parent.resolve() == home.models.resolve() / BUNDLED_MODEL.name:
        return (BUNDLED_MODEL / file.name).is_file()
    with suppress(ModelError):
        receipt = read_receipt(file.parent)
        return receipt is not None and file.name in receipt.sizes
    return False
