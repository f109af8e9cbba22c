"""Reading a model's JSON and text files, within bounds."""

import json
from pathlib import Path
from typing import Any

from tritforge.errors import ModelError

_AGAIN = "download or export the model again"
_RIGHT_FILE = "check that it is the right file"


def refuse_lfs_pointer(path: Path, start: bytes) -> None:
    """`start` is the file's first bytes. A clone made without Git LFS holds these in place of large files."""
    if start.startswith(b"version https://git-lfs"):
        raise ModelError(
            f"{path} is a Git LFS pointer, not the file itself", remedy="run `git lfs pull` in its folder"
        )


def read_bytes(path: Path, limit: int) -> bytes:
    """The whole of a regular file of at most `limit` bytes."""
    if not path.is_file():  # opening a named pipe would wait for a writer
        raise ModelError(f"{path} is missing or is not a file", remedy=_AGAIN)
    if path.stat().st_size > limit:
        raise ModelError(f"{path} is larger than the limit of {limit:,} bytes", remedy=_RIGHT_FILE)
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ModelError(
            f"{path} cannot be read ({error.strerror})", remedy="check its permissions"
        ) from error
    refuse_lfs_pointer(path, data)
    return data


def read_text(path: Path, limit: int) -> str:
    """With every line ending as a line feed."""
    try:
        return read_bytes(path, limit).decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise _not_text(path, error) from error


def read_json(path: Path, limit: int) -> dict[str, Any]:
    """The JSON object in a file of at most `limit` bytes."""
    return parse_json(read_bytes(path, limit), path)


def parse_json(data: bytes, path: Path) -> dict[str, Any]:
    """The JSON object in `data`, which came from `path`."""
    try:
        value = json.loads(data)
    except RecursionError:
        raise ModelError(f"{path} nests too deeply", remedy=_RIGHT_FILE) from None
    except UnicodeDecodeError as error:
        raise _not_text(path, error) from error
    except ValueError as error:
        raise ModelError(f"{path} is not valid JSON ({error})", remedy=_AGAIN) from error
    if not isinstance(value, dict):
        raise ModelError(f"{path} does not hold a JSON object", remedy=_RIGHT_FILE)
    return value


def _not_text(path: Path, error: UnicodeDecodeError) -> ModelError:
    return ModelError(
        f"{path} is not UTF-8 text (at byte {error.start})", remedy=f"save it as UTF-8, or {_AGAIN}"
    )
