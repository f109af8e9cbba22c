"""Finding out that a disk is too small before spending minutes on filling it."""

import errno
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tritforge.errors import TritforgeError


def require_space(path: Path, nbytes: int) -> None:
    absolute = path.resolve()
    existing = next(place for place in (absolute, *absolute.parents) if place.exists())
    free = shutil.disk_usage(existing).free
    if free < nbytes:
        raise TritforgeError(
            f"{path} needs {nbytes / 1e6:,.0f} MB and its disk has {free / 1e6:,.0f} MB free. "
            "Free some space, or choose another disk."
        )


@contextmanager
def writing(path: Path, nbytes: int) -> Iterator[None]:
    """Wrap the writing of about `nbytes` to `path`."""
    try:
        require_space(path, nbytes)
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = "Free some space, or choose another disk" if full else "Choose a place that you can write to"
        raise TritforgeError(f"Cannot write {path}: {error.strerror}. {remedy}.") from error
