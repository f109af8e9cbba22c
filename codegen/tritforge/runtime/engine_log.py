"""Where an engine's log goes. Only its owner can read it, and a home that cannot be written does without."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from tritforge.host.files import open_log
from tritforge.runtime import logs


class EngineLog:
    """Written only if the engine fails."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def add(self, line: str) -> None:
        pass

    def save(self, lines: Sequence[str]) -> Path | None:
        return logs.saved(lines, self._path)


class ServerLog(EngineLog):
    """Written as it comes, by any number of engines."""

    def __init__(self, path: Path) -> None:
        self.path: Path | None = None
        self._file: IO[str] | None = None
        with suppress(OSError):
            self._file, self.path = open_log(path, "w"), path

    def add(self, line: str) -> None:
        with suppress(OSError):  # a full disk
            if self._file:
                self._file.write(line)

    def save(self, lines: Sequence[str]) -> Path | None:
        return self.path
