"""How the library tells its caller what it is doing, since only the CLI prints."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[float, float], None]
"""Takes the work done so far and the total, in any one unit. A total of 0 is unknown."""


class Reporter:
    """Reports nothing. The CLI overrides every method."""

    @contextmanager
    def step(self, title: str) -> Iterator[Advance]:
        """Wrap a long piece of work."""
        yield lambda done, total: None

    def note(self, message: str) -> None:
        """Say one line about a choice that was made."""

    def warn(self, message: str) -> None:
        """Say one line about something that may be wrong."""

    def log(self, line: str) -> None:
        """Pass on a line of a tool's log, which the user has asked to see."""


class Collector(Reporter):
    """For Python programs, which get the warnings as a list."""

    def __init__(self) -> None:
        self.warnings: list[str] = []

    def warn(self, message: str) -> None:
        self.warnings.append(message)


SILENT = Reporter()
