"""One writer at a time. Only the standard library: the launchers use this before anything is installed."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

if sys.platform == "win32":
    import msvcrt

    _TAKEN = PermissionError

    def _take(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def _release(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    _TAKEN = BlockingIOError

    def _take(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _release(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


_held: dict[int, Path] = {}


@contextmanager
def locked(path: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """Hold a lock that the system frees when its holders die. `on_wait` is called before waiting for it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        if not _try_to_take(file.fileno()):
            on_wait()
            while not _try_to_take(file.fileno()):  # Windows cannot wait for a lock
                time.sleep(0.1)
        _held[file.fileno()] = path
        try:
            yield
        finally:
            del _held[file.fileno()]
            _release(file.fileno())


def _try_to_take(descriptor: int) -> bool:
    try:
        _take(descriptor)
    except _TAKEN:
        return False
    return True


def holder() -> str:
    """A name that no other writer has at this moment: the locks that are held, or else this process."""
    return " ".join(map(str, _held.values())) or str(os.getpid())


def held_locks() -> tuple[int, ...]:
    """Descriptors for children to inherit, so that a rerun waits for compilers that outlive a kill."""
    return () if sys.platform == "win32" else tuple(_held)
