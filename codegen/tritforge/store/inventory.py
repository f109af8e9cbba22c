"""The models on this machine: those below the home's models/, and those elsewhere that have been set up."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tritforge.checkpoint import names
from tritforge.convert.recipe import origin_of
from tritforge.errors import ModelError
from tritforge.host.paths import Home
from tritforge.store import hub
from tritforge.store.last_model import Selection, recall_all


@dataclass(frozen=True)
class Stored:
    name: str
    path: Path  # its folder, or its file where that shares a folder with other things
    selections: tuple[Selection, ...]  # the newest set-up first

    @property
    def files(self) -> list[Path]:
        """Without what is hidden, or lies in a folder below."""
        if self.path.is_dir():
            return [file for file in names.list_files(self.path).values() if file.is_file()]
        return list(dict.fromkeys([self.path, *(selection.path for selection in self.selections)]))

    @property
    def ggufs(self) -> list[Path]:
        files = {file.name: file for file in self.files}
        return [files[name] for name in names.gguf_names(files)]

    @property
    def selection(self) -> Selection | None:
        """What would run without a set-up."""
        only = Selection(self.ggufs[0]) if len(self.ggufs) == 1 else None
        return next(iter(self.selections), only)


def stored_models(home: Home) -> list[Stored]:
    places: dict[Path, list[Selection]] = {}
    entries = sorted(home.models.iterdir()) if home.models.is_dir() else []
    for entry in filter(holds_a_model, entries):
        places[entry] = []
    known = {place.resolve(): place for place in places}
    for selection in recall_all(home):
        if selection.path.is_file():
            place = known.get(selection.path.parent.resolve()) or _place_of(selection.path)
            places.setdefault(known.setdefault(place.resolve(), place), []).append(selection)
    return [
        Stored(place.name if place.is_dir() else place.stem, place, tuple(own))
        for place, own in places.items()
    ]


def find_stored(home: Home, name: str) -> Stored | None:
    """By its name in any letter case."""
    found = [model for model in stored_models(home) if model.name.lower() == name.lower()]
    if len(found) > 1:
        places = " and ".join(str(model.path) for model in found)
        raise ModelError(f"{name} could mean {places}", remedy="give the path")
    return found[0] if found else None


def holds_only_an_encoder(path: Path) -> bool:
    """As a repository's folder does when the model's own file lies elsewhere."""
    files = names.list_files(path) if path.is_dir() else {}
    return bool(files) and len(names.encoder_names(files)) == len(files)


def holds_a_model(entry: Path) -> bool:
    with suppress(ModelError):
        files = [entry.name] if entry.is_file() else names.list_files(entry) if entry.is_dir() else []
        is_download = (entry / hub.RECEIPT).is_file()
        return bool(
            not entry.name.startswith(".")
            and (is_download or names.gguf_names(files) or names.weight_names(files))
        )
    return False


def _place_of(file: Path) -> Path:
    if (file.parent / hub.RECEIPT).is_file() or file.name.startswith("ggml-model"):
        return file.parent
    return (origin_of(file) or (file,))[0]
