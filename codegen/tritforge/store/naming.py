"""What a MODEL argument means: a folder, a file, a hub id, or a name that a shape file lists."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tritforge.architectures.base import Architecture
from tritforge.architectures.dimensions import Dimensions, Matmul
from tritforge.convert import open_model
from tritforge.errors import ModelError, ShapeError
from tritforge.host import advice
from tritforge.host.paths import Home, users_path
from tritforge.host.progress import Reporter
from tritforge.shapes.catalog import find_listed, recognise
from tritforge.shapes.shape_file import ListedModel
from tritforge.shapes.tiles import Tile
from tritforge.store import hub


@dataclass(frozen=True)
class Reference:
    """Either a path that exists, or a model elsewhere: on the hub, in a shape file, or both."""

    path: Path | None = None
    repo: str | None = None
    listed: ListedModel | None = None

    def stored(self, home: Home) -> Path | None:
        """Its folder or file, if this machine has one."""
        return (
            hub.find_download(self.repo, hub.folder_for(self.repo, home.models)) if self.repo else self.path
        )


def resolve(model: str | os.PathLike[str], catalog: Callable[[], Sequence[ListedModel]]) -> Reference:
    """What exists here wins, and nothing is asked of the network. Only text can be an id or a name."""
    path = users_path(model)
    if model == "":
        raise ModelError("model is empty", remedy="give a folder, a GGUF file or a hub id")
    if path.exists():
        hub.check_finished(path)
        return Reference(path)
    if isinstance(model, str):
        try:
            listed = find_listed(catalog(), model)
        except ShapeError as unlisted:  # a faulty shape file, too, must not stop a model that needs none
            if hub.names_a_repo(model):
                return Reference(repo=model)
            if path.name == model and path.suffix.lower() not in (".gguf", ".bin"):
                raise ModelError(
                    f"{model} is no file or folder, and {unlisted.cause}", remedy=unlisted.remedy
                ) from None
        else:
            named = (repo for repo in listed.repos if model.lower() in (repo.lower(), _name_in(repo).lower()))
            return Reference(repo=next(named, next(iter(listed.repos), None)), listed=listed)
    raise ModelError(
        f"{path} does not exist",
        remedy=f"check the path, or download a model with {advice.option('-hr', 'ORG/NAME')}",
    )


def _name_in(repo: str) -> str:
    return repo.rpartition("/")[2]


def require_stored(home: Home, reference: Reference) -> Path:
    """For commands that would not be worth a download."""
    if path := reference.stored(home):
        return path
    repo = require_repo(reference)
    raise ModelError(f"{repo} has not been downloaded", remedy=f"run {advice.set_up(('-hr', repo))} first")


def require_repo(reference: Reference) -> str:
    if reference.repo:
        return reference.repo
    assert reference.listed
    raise ModelError(
        f"{reference.listed.place} gives {reference.listed.name} no hub id",
        remedy="give the model's folder, or add `repos` to that file",
    )


@dataclass(frozen=True)
class NamedModel:
    """A model's shape, for commands that need no weights."""

    label: str
    architecture: Architecture
    dimensions: Dimensions
    tied: bool
    listed: ListedModel | None

    @property
    def matmuls(self) -> Sequence[Matmul]:
        return self.architecture.matmuls(self.dimensions)

    @property
    def tiles(self) -> Sequence[Tile]:
        return self.listed.tiles if self.listed else ()


def find_model(home: Home, text: str, catalog: Sequence[ListedModel], reporter: Reporter) -> NamedModel:
    reference = resolve(text, lambda: catalog)
    if listed := reference.listed:
        return NamedModel(listed.name, listed.architecture, listed.dimensions, listed.tied, listed)
    path = require_stored(home, reference).absolute()
    label, model = (path if path.is_dir() else path.parent).resolve().name, open_model(path)
    listed = recognise(catalog, model.dimensions, label, reporter)
    return NamedModel(label, model.architecture, model.dimensions, model.tied, listed)
