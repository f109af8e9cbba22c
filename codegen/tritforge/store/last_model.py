"""The models that have been set up in a home. The last one is what `run` takes when it is given none."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tritforge.host.files import digest
from tritforge.host.paths import Home
from tritforge.host.stamps import Stamp


@dataclass(frozen=True)
class Selection:
    path: Path
    kernel: str | None = None  # for a published file, which cannot name one itself
    quant: str | None = None  # what its set-up was asked for


def remember(home: Home, selection: Selection, as_default: bool = True) -> None:
    others = [other for other in recall_all(home) if other.path.is_file()]
    _write(home, [selection, *others] if as_default else [*others[:1], selection, *others[1:]])


def forget(home: Home, files: Sequence[Path]) -> None:
    """The default passes to the model that was set up before."""
    gone = {file.resolve() for file in files}
    _write(
        home, [kept for kept in recall_all(home) if kept.path.resolve() not in gone and kept.path.is_file()]
    )
    for file in files:
        _use_mark(home, file).unlink(missing_ok=True)


def _write(home: Home, selections: Sequence[Selection]) -> None:
    def record(selection: Selection) -> dict[str, str | None]:
        path = selection.path.absolute()
        # Relative where it can be, so that the checkout may be moved.
        path = path.relative_to(home.root) if path.is_relative_to(home.root) else path
        return {"path": str(path), "kernel": selection.kernel, "quant": selection.quant}

    records = [dict(unique) for unique in dict.fromkeys(tuple(record(each).items()) for each in selections)]
    Stamp.DEFAULT_MODEL.write(home.models, {**records[0], "earlier": records[1:]} if records else {})


def note_use(home: Home, file: Path) -> None:
    """A file for each model, so that runs at the same time need no lock."""
    with suppress(OSError):  # a home that cannot be written can still run
        _use_mark(home, file).parent.mkdir(parents=True, exist_ok=True)
        _use_mark(home, file).touch()


def last_use(home: Home, file: Path) -> float | None:
    mark = _use_mark(home, file)
    return mark.stat().st_mtime if mark.exists() else None


def _use_mark(home: Home, file: Path) -> Path:
    return home.models / ".used" / digest(file.resolve())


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
