"""The secret that a worker and its clients share."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from tritforge.errors import EngineError
from tritforge.host.paths import Home

VARIABLE = "TRITFORGE_WORKER_KEY"
_SHORTEST, _LONGEST = 16, 1024


def key_file(home: Home) -> Path:
    return home.root / "worker.key"


def key_source(home: Home) -> str:
    return VARIABLE if os.environ.get(VARIABLE, "").strip() else str(key_file(home))


def worker_key(home: Home) -> str:
    """The variable's, or else that in the home, which is made if need be."""
    if given := os.environ.get(VARIABLE, "").strip():
        return _checked(given, VARIABLE, "unset it")
    file = key_file(home)
    if not file.exists():
        _create(file)
    if os.name == "posix" and file.stat().st_mode & 0o077:
        raise EngineError(
            f"other accounts can read or change the workers' key in {file}",
            remedy="run `chmod 600` on it, or delete it to get a new one",
        )
    with file.open("rb") as stored:
        data = stored.read(4 * _LONGEST)
    # PowerShell's `>` writes UTF-16.
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    return _checked(text.strip(), str(file), "delete it to get a new one")


def _create(file: Path) -> None:
    """Two workers that start together must end up with one key, and neither may read half of it."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f"{file.name}.", suffix=".partial", dir=file.parent) as folder:
        new = Path(folder, file.name)
        new.touch(0o600)
        new.write_text(secrets.token_hex(32) + "\n", "ascii")
        with suppress(FileExistsError):
            if os.name == "nt":
                new.rename(file)
            else:  # where renaming would replace the other's
                os.link(new, file)


def _checked(key: str, source: str, remedy: str) -> str:
    if not (_SHORTEST <= len(key) <= _LONGEST and key.isascii() and key.isprintable()):
        raise EngineError(
            f"the workers' key in {source} is not one line of {_SHORTEST} to {_LONGEST} ASCII characters",
            remedy=f"give such a key, or {remedy}",
        )
    return key
