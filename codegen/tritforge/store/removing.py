"""Deleting a model. Only what tritforge downloaded or wrote is touched."""

import filecmp
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tritforge.checkpoint import names
from tritforge.convert.options import SOURCE_KEY
from tritforge.convert.recipe import converted_files
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import read_header
from tritforge.host.paths import BUNDLED_MODEL, Home
from tritforge.store import hub
from tritforge.store.derived import derived_folders
from tritforge.store.inventory import Stored, stored_models
from tritforge.store.last_model import forget


@dataclass(frozen=True)
class Removal:
    freed: int
    kept: Path | None  # the user's own file, or the folder that still holds some


def remove_model(home: Home, path: Path) -> Removal:
    """`path` is a model's folder, or one of its files. Callers hold the lock."""
    is_whole = path.is_dir()
    folder = path if is_whole else path.parent
    ours = _our_files(home, folder)
    if not is_whole:
        parts = [path]
        with suppress(ModelError):
            parts = read_header(path).files
        ours = [file for file in ours if file.name in {part.name for part in parts}]
        ours += filter(_is_converted, converted_files(path).values())
    ggufs = [*Stored("", path, ()).ggufs, *ours]
    is_listed = any(
        model.path.resolve() == path.resolve() and model.selections for model in stored_models(home)
    )
    if not (ours or is_listed or (path / hub.RECEIPT).is_file()):
        raise ModelError(
            f"tritforge did not download or write {path}", remedy="delete it yourself if you mean to"
        )

    derived = [copies for file in ggufs for copies in derived_folders(home, file) if copies.is_dir()]
    freed = sum(
        file.lstat().st_size for file in {*ours, *(f for copies in derived for f in copies.rglob("*.gguf"))}
    )
    forget(home, ggufs)
    for file in ours:
        file.unlink(missing_ok=True)
    for copies in derived:
        shutil.rmtree(copies, ignore_errors=True)
    is_empty = is_whole or not names.list_files(folder)
    if is_empty and (hub.release(folder) or _is_bundled_copy(home, folder)):
        with suppress(OSError):  # it holds something of the user's
            folder.rmdir()
    return Removal(freed, path if path.exists() else None)


def _our_files(home: Home, folder: Path) -> list[Path]:
    """In a folder of the user's own, a converted file may be all that is left of a model, and so stays."""
    can_be_made = hub.origin(folder) or names.has_all_weights(names.list_files(folder))
    files = hub.fetched_files(folder)
    files += [file for file in converted_files(folder).values() if _is_converted(file) and can_be_made]
    if _is_bundled_copy(home, folder):
        copies = ((folder / file.name, file) for file in BUNDLED_MODEL.iterdir())
        files += [copy for copy, file in copies if copy.is_file() and filecmp.cmp(copy, file, shallow=False)]
    return list(dict.fromkeys(files))


def _is_bundled_copy(home: Home, folder: Path) -> bool:
    return folder.resolve() == home.models.resolve() / BUNDLED_MODEL.name


def _is_converted(file: Path) -> bool:
    """bitnet.cpp gives its files the same names."""
    with suppress(ModelError):
        return SOURCE_KEY in read_header(file).metadata
    return False
