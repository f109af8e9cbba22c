"""Finding out that a disk is too small before spending minutes on filling it."""

import shutil
from pathlib import Path

from tritforge.errors import FREE_SPACE, TritforgeError


def require_space(path: Path, nbytes: int) -> None:
    absolute = path.resolve()
    existing = next(place for place in (absolute, *absolute.parents) if place.exists())
    free = shutil.disk_usage(existing).free
    if free < nbytes:
        raise TritforgeError(
            f"{path} needs {nbytes / 1000000.0:,.0f} MB and its disk has {free / 1000000.0:,.0f} MB free",
            remedy=FREE_SPACE,
        )
