"""One writer at a time. Only the standard library: the launchers use this before anything is installed."""

import fcntl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

_held: list[int] = []


@contextmanager
def locked(path: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """Hold a lock that the system frees when its holders die. `on_wait` is called before waiting for it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(file, fcntl.LOCK_EX)
        _held.append(file.fileno())
        try:
            yield
        finally:
            _held.remove(file.fileno())
            fcntl.flock(file, fcntl.LOCK_UN)


def held_locks() -> tuple[int, ...]:
    """Descriptors for children to inherit, so that a rerun waits for compilers that outlive a kill."""
    return tuple(_held)
