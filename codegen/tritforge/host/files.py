"""Writing files so that an interrupted run leaves nothing that looks finished."""

import hashlib
import json
import os
import re
import socket
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from tritforge.host.locking import holder


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, and rename it to `path` if the block succeeds.

    The name belongs to the writer, so two homes that share a folder never write into one file, and a
    rerun in the same home reuses what a killed run left.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = own_partial(path)
    partial.unlink(missing_ok=True)
    try:
        yield partial
        with partial.open("rb+" if os.name == "nt" else "rb") as written:
            os.fsync(written.fileno())
        _rename_over(partial, path)
    except OSError as error:
        # A failed write() does not know its file, and "No space left on device" needs one.
        error.filename = error.filename or str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def own_partial(path: Path) -> Path:
    return path.with_name(f"{path.name}.{digest(socket.gethostname(), holder())[:8]}.partial")


def target_of_partial(path: Path) -> Path | None:
    """The file that some writer's `replacing` meant this one to become."""
    named = re.fullmatch(r"(.+)\.[0-9a-f]{8}\.partial", path.name)
    return path.with_name(named[1]) if named else None


def _rename_over(new: Path, path: Path) -> None:
    try:
        new.replace(path)
    except PermissionError:
        if os.name != "nt" or path.suffix not in (".exe", ".dll"):
            raise
        path.replace(
            path.with_name(f"{path.name}.{os.getpid()}.old")
        )  # one that is running can only be moved
        new.replace(path)


def is_partial(path: Path, name: str) -> bool:
    """Whether this is what `replacing` left of a file of that name."""
    return path.name.startswith(f"{name}.") and path.suffix == ".partial"


def write_if_changed(path: Path, text: str) -> None:
    data = text.encode()
    if not path.is_file() or path.read_bytes() != data:
        with replacing(path) as partial:
            partial.write_bytes(data)


def open_log(path: Path, mode: str) -> IO[str]:
    """Only its owner can read it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)
    path.chmod(0o600)
    return path.open(mode, buffering=1, encoding="utf-8", errors="replace")


def digest(*values: object) -> str:
    """A short name for these values: anything that JSON holds, and paths."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


def file_sha256(path: Path) -> str:
    hasher = hashlib.sha256()
    for block in _blocks(path):
        hasher.update(block)
    return hasher.hexdigest()


def file_crc(path: Path, start: int = 0, crc: int = 0) -> int:
    """Quick enough for gigabytes, and good against accidents only. `crc` is that of what came before."""
    for block in _blocks(path, start):
        crc = zlib.crc32(block, crc)
    return crc


def _blocks(path: Path, start: int = 0) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(start)
        while block := file.read(1 << 20):
            yield block
