"""Deleting a model. Only what tritforge downloaded or wrote is touched."""

import filecmp
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tritforge.checkpoint import names
from tritforge.checkpoint.receipt import read_receipt
from tritforge.convert.conversion import is_whole_file_of_ours
from tritforge.convert.options import QUANT_TYPES
from tritforge.convert.recipe import converted_files, converted_path
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import read_header
from tritforge.host.files import target_of_partial
from tritforge.host.paths import BUNDLED_MODEL, Home
from tritforge.runtime.prefixes import prefix_folder, stored_bytes
from tritforge.store import hub
from tritforge.store.derived import derived_folders
from tritforge.store.inventory import Stored, stored_models
from tritforge.store.last_model import forget
from tritforge.store.ownership import is_our_download
from tritforge.store.partials import partials_in


@dataclass(frozen=True)
class Removal:
    freed: int
    kept: Path | None  # the user's own file, or the folder that still holds some
    unchecked: list[Path]  # downloads that stay, since only the hub could tell whether they were edited


def remove_model(home: Home, path: Path) -> Removal:
    """`path` is a model's folder, or one of its files. Callers hold the lock."""
    is_whole = path.is_dir()
    folder = path if is_whole else path.parent
    parts = None if is_whole else _with_idle_encoders(folder, _parts(path))
    downloads = _downloads(folder, parts)
    ours = [file for file, is_ours in downloads.items() if is_ours] + _written_files(home, folder, parts)
    unchecked = [file for file, is_ours in downloads.items() if is_ours is None and file not in ours]
    partials = partials_in(home, folder)
    if not is_whole:
        ours += filter(is_whole_file_of_ours, converted_files(path).values())
        made_of_it = [path, *(converted_path(path, quant) for quant in QUANT_TYPES)]
        partials = [partial for partial in partials if target_of_partial(partial) in made_of_it]
    ours += [file for partial in partials for file in (partial, *partial.rglob("*")) if file.is_file()]
    ggufs = [*Stored("", path, ()).ggufs, *ours]
    is_listed = any(
        model.path.resolve() == path.resolve() and model.selections for model in stored_models(home)
    )
    if not (ours or unchecked or is_listed or (path / hub.RECEIPT).is_file()):
        raise ModelError(
            f"tritforge did not download or write {path}", remedy="delete it yourself if you mean to"
        )

    derived = {
        copies for file in ggufs for copies in (*derived_folders(home, file), prefix_folder(home, file))
    }
    freed = sum(file.lstat().st_size for file in set(ours)) + sum(map(stored_bytes, derived))
    forget(home, ggufs)
    for file in ours:
        file.unlink(missing_ok=True)
    for copies in derived:
        shutil.rmtree(copies, ignore_errors=True)
    is_empty = is_whole or not names.list_files(folder)
    if is_empty and not unchecked and (hub.release(folder) or _is_bundled_copy(home, folder)):
        with suppress(OSError):  # it holds something of the user's
            folder.rmdir()
    return Removal(freed, path if path.exists() else None, unchecked)


def _parts(file: Path) -> set[str]:
    with suppress(ModelError):
        return {part.name for part in read_header(file).files}
    return {file.name}


def _with_idle_encoders(folder: Path, parts: set[str]) -> set[str]:
    """An encoder goes with the last of the files that it serves."""
    rest = [file.name for file in names.list_files(folder).values() if file.name not in parts]
    return (
        parts if names.gguf_names(rest) or names.weight_names(rest) else parts | {*names.encoder_names(rest)}
    )


def _downloads(folder: Path, only: set[str] | None) -> dict[Path, bool | None]:
    receipt = read_receipt(folder)
    if receipt is None:
        return {}
    asked = [name for name in receipt.fetched(folder) if only is None or name in only]
    return {folder / name: is_our_download(receipt, folder, name) for name in asked}


def _written_files(home: Home, folder: Path, only: set[str] | None) -> list[Path]:
    """In a folder of the user's own, a converted file may be all that is left of a model, and so stays."""
    can_be_made = hub.origin(folder) or names.has_all_weights(names.list_files(folder))
    converted = [file for file in converted_files(folder).values() if only is None or file.name in only]
    files = [file for file in converted if can_be_made and is_whole_file_of_ours(file)]
    if _is_bundled_copy(home, folder):
        originals = (file for file in BUNDLED_MODEL.iterdir() if only is None or file.name in only)
        copies = ((folder / file.name, file) for file in originals)
        files += [copy for copy, file in copies if copy.is_file() and filecmp.cmp(copy, file, shallow=False)]
    return files


def _is_bundled_copy(home: Home, folder: Path) -> bool:
    return folder.resolve() == home.models.resolve() / BUNDLED_MODEL.name
