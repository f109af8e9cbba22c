"""How the library tells its caller what it is doing, since only the CLI prints."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[float, float], None]
"""Takes the work done so far and the total, in any one unit."""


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


SILENT = Reporter()
