"""Putting a model's file and its Modelfile into a folder together, over nothing but an unedited export."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tritforge.convert.gguf_file import PlannedFile
from tritforge.errors import ModelError
from tritforge.host.files import digest, file_sha256, replacing
from tritforge.host.progress import Reporter
from tritforge.host.space import require_space

GGUF, MODELFILE = "model.gguf", "Modelfile"
_MARK = "# Written by tritforge export, which replaces it only while it is unedited: "
_HASH = f"# The SHA-256 of {GGUF}: "


def check_replaceable(folder: Path) -> None:
    """The Modelfile's first line vouches for the rest of it, and its second for the model's file."""
    modelfile, weights = folder / MODELFILE, folder / GGUF
    first, _, rest = (modelfile.read_text("utf-8", "replace") if modelfile.is_file() else "").partition("\n")
    if os.path.lexists(modelfile) and (modelfile.is_symlink() or first != _MARK + digest(rest)):
        raise _taken(modelfile)
    is_plain = weights.is_file() and not weights.is_symlink()
    if os.path.lexists(weights) and not (rest and is_plain and rest.startswith(_HASH + file_sha256(weights))):
        raise _taken(weights)


def write_export(folder: Path, planned: PlannedFile, commands: str, reporter: Reporter) -> Path:
    """Return the Modelfile. An earlier export stays until both new files are on the disk."""
    require_space(folder / GGUF, planned.nbytes)
    with _created(folder), replacing(folder / GGUF) as weights:
        with reporter.step(f"Writing {folder / GGUF}") as advance:
            planned.write(weights, advance)
        with weights.open("rb+") as file:
            os.fsync(file.fileno())  # a network drive may report only now that it is full
        text = f"{_HASH}{file_sha256(weights)}\n{commands}"
        with replacing(folder / MODELFILE) as modelfile:
            modelfile.write_bytes(f"{_MARK}{digest(text)}\n{text}".encode())
            check_replaceable(folder)  # again, since writing may have taken minutes
            # A kill between the two renames must not leave the new Modelfile beside the old weights.
            (folder / GGUF).unlink(missing_ok=True)
    return folder / MODELFILE


@contextmanager
def _created(folder: Path) -> Iterator[None]:
    """Removes the folders that it made, if the block fails."""
    new = [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for each in new:
            with suppress(OSError):
                each.rmdir()
        raise


def _taken(file: Path) -> ModelError:
    return ModelError(
        f"{file} would be overwritten, and is not known to be an unedited export",
        remedy="give another folder with -o, or move that file away",
    )
