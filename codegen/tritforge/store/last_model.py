"""The model that was set up last, which `run` takes when it is given none."""

from dataclasses import dataclass
from pathlib import Path

from tritforge.host.paths import Home
from tritforge.host.stamps import Stamp


@dataclass(frozen=True)
class Selection:
    path: Path
    kernel: str | None = None  # for a published file, which cannot name one itself


def remember(home: Home, selection: Selection) -> None:
    # Relative where it can be, so that the checkout may be moved.
    path = selection.path.absolute()
    path = path.relative_to(home.root) if path.is_relative_to(home.root) else path
    Stamp.DEFAULT_MODEL.write(home.models, {"path": str(path), "kernel": selection.kernel})


def recall(home: Home) -> Selection | None:
    match Stamp.DEFAULT_MODEL.read(home.models):
        case {"path": str(path), "kernel": str() | None as kernel}:
            return Selection(home.root / path, kernel)
    return None
