"""The models that have been set up in a home. The last one is what `run` takes when it is given none."""

from dataclasses import dataclass
from pathlib import Path

from tritforge.host.paths import Home
from tritforge.host.stamps import Stamp


@dataclass(frozen=True)
class Selection:
    path: Path
    kernel: str | None = None  # for a published file, which cannot name one itself
    quant: str | None = None  # what its set-up was asked for


def remember(home: Home, selection: Selection) -> None:
    def record(selection: Selection) -> dict[str, str | None]:
        path = selection.path.absolute()
        # Relative where it can be, so that the checkout may be moved.
        path = path.relative_to(home.root) if path.is_relative_to(home.root) else path
        return {"path": str(path), "kernel": selection.kernel, "quant": selection.quant}

    last = record(selection)
    earlier = [record(other) for other in recall_all(home) if other.path.is_file()]
    Stamp.DEFAULT_MODEL.write(home.models, {**last, "earlier": [other for other in earlier if other != last]})


def recall(home: Home) -> Selection | None:
    return next(iter(recall_all(home)), None)


def recall_all(home: Home) -> list[Selection]:
    """The newest first."""
    stamp, selections = Stamp.DEFAULT_MODEL.read(home.models), []
    earlier = stamp.get("earlier")
    for record in [stamp, *(earlier if isinstance(earlier, list) else ())]:
        match record:
            case {"path": str(path), "kernel": str() | None as kernel}:
                selections.append(Selection(home.root / path, kernel, record.get("quant")))
    return selections
