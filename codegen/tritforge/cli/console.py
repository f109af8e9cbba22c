"""Tables on standard output; progress and messages on standard error."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from tritforge.cli.faults import printable
from tritforge.cli.streams import harmless
from tritforge.host.progress import Advance, Reporter

if TYPE_CHECKING:
    from rich.console import Console

_PLAIN_UPDATE_SECONDS = 20


def console(stderr: bool = False) -> "Console":
    """Rich alone would keep bold text and moving bars under NO_COLOR."""
    from rich.console import Console  # slow to import, and a warm start only has a note to print

    plain = bool(os.environ.get("NO_COLOR"))
    made = Console(stderr=stderr, soft_wrap=stderr, highlight=False, force_terminal=False if plain else None)
    if not made.file.isatty():
        made.width = 400  # so that no name is folded on its way to grep
    return made


class RichReporter(Reporter):
    @cached_property
    def _console(self) -> "Console":
        return console(stderr=True)

    def _say(self, message: str, label: str = "", style: str = "") -> None:
        from rich.text import Text

        self._console.print(Text.assemble((label, style), printable(message)))

    def note(self, message: str) -> None:
        if "_console" in vars(self):  # which may be drawing a bar
            self._say(message)
        else:
            self.log(printable(message) + "\n")

    def warn(self, message: str) -> None:
        self._say(message, "warning: ", "yellow")

    def fault(self, message: str) -> None:
        """One that does not end the command."""
        self._say(message, "error: ", "red")

    def aside(self, text: str) -> None:
        """A model's reasoning, as it comes."""
        self._console.out(harmless(text), style="dim", end="")

    @property
    def is_live(self) -> bool:
        return self._console.is_interactive

    def log(self, line: str) -> None:
        print(harmless(line), end="", file=sys.stderr, flush=True)

    def done(self, message: str) -> None:
        self._say(message, "Ready: ", "bold green")

    @contextmanager
    def step(self, title: str) -> Iterator[Advance]:
        started = time.monotonic()
        with self.bar(title) if self._console.is_interactive else self._lines(title) as advance:
            yield advance
        if self._console.is_interactive:
            self._say(f"{title} ({time.monotonic() - started:.0f} s)", "ok ", "green")

    @contextmanager
    def bar(self, title: str) -> Iterator[Advance]:
        from rich import progress  # slow to import, and a warm start has no steps

        columns = (
            progress.SpinnerColumn("line"),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
        )
        with progress.Progress(*columns, console=self._console, transient=True, refresh_per_second=4) as bar:
            task = bar.add_task(printable(title), total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total or None)

    @contextmanager
    def _lines(self, title: str) -> Iterator[Advance]:
        """For a pipe or a CI log: a line now and then."""
        self._say(f"{title}...")
        started = last = time.monotonic()

        def advance(done: float, total: float) -> None:
            nonlocal last
            if time.monotonic() - last >= _PLAIN_UPDATE_SECONDS:
                last = time.monotonic()
                self._say(f"{title}... {done / total:.0%}" if total else f"{title}... {last - started:.0f} s")

        yield advance
