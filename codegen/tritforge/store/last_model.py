"""The model that was set up last, which `run` takes when it is given none."""

import json
from dataclasses import dataclass
from pathlib import Path

from tritforge.host.files import write_if_changed
from tritforge.host.paths import Home


@dataclass(frozen=True)
class Selection:
    path: Path
    kernel: str | None = None  # for a published file, which cannot name one itself


def _record(home: Home) -> Path:
    return home.models / ".last-model.json"


def remember(home: Home, selection: Selection) -> None:
    # Relative where it can be, so that the checkout may be moved.
    path = selection.path.absolute()
    path = path.relative_to(home.root) if path.is_relative_to(home.root) else path
    write_if_changed(_record(home), json.dumps({"path": str(path), "kernel": selection.kernel}))


def recall(home: Home) -> Selection | None:
    try:
        record = json.loads(_record(home).read_bytes())
        return Selection(home.root / record["path"], record["kernel"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
