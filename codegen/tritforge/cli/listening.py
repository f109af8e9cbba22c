"""What `serve` and `worker` share: running until they are told to stop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tritforge.cli.console import RichReporter


@contextmanager
def until_stopped(
    shown: str, ready: str, log: Path | None, reporter: RichReporter
) -> Iterator[Callable[[], None]]:
    """Yield what to call once it answers. `shown` is the one line of standard output, for scripts."""
    answered = False

    def announce() -> None:
        nonlocal answered
        answered = True
        reporter.done(ready)
        reporter.note("Ctrl-C stops it." + (f" Its log is {log}" if log else ""))
        print(shown, flush=True)

    try:
        yield announce
    except KeyboardInterrupt:
        if not answered:
            raise
        reporter.note("Stopped.")
