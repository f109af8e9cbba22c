"""What a MODEL argument means: a folder, a file, a hub id, or a name that a shape file lists."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tritforge.checkpoint.locating import no_such_path
from tritforge.errors import ModelError, UnlistedError
from tritforge.host import advice
from tritforge.host.paths import Home, users_path
from tritforge.store import hub

if TYPE_CHECKING:
    from tritforge.shapes.shape_file import ListedModel


@dataclass(frozen=True)
class Reference:
    """Either a path that exists, or a model elsewhere: on the hub, in a shape file, or both."""

    home: Home
    path: Path | None = None
    repo: str | None = None
    name: str | None = None  # by which a shape file may list it
    shape_folders: Sequence[Path] = ()

    def listed(self) -> "ListedModel | None":
        with suppress(UnlistedError):
            return _find_listed(self.home, self.name, self.shape_folders) if self.name else None
        return None

    def stored(self) -> Path | None:
        """Its folder or file, if this machine has one."""
        if self.repo is None:
            return self.path
        return hub.find_download(self.repo, hub.folder_for(self.repo, self.home.models))

    def require_stored(self) -> Path:
        """For commands that would not be worth a download."""
        if path := self.stored():
            return path
        repo = self.require_repo()
        raise ModelError(
            f"{repo} has not been downloaded", remedy=f"run {advice.set_up(('-hr', repo))} first"
        )

    def require_repo(self) -> str:
        if self.repo is None:
            raise ModelError(
                f"the shape file of {self.name} gives no hub id",
                remedy="give the model's folder, or add `repos` to that file",
            )
        return self.repo


def resolve(home: Home, model: str | os.PathLike[str], shape_folders: Sequence[Path] = ()) -> Reference:
    """What exists here wins, and nothing is asked of the network. Only text can be an id or a name."""
    path = users_path(model)
    if model == "":
        raise ModelError("model is empty", remedy="give a folder, a GGUF file or a hub id")
    if path.exists():
        hub.check_finished(path)
        return Reference(home, path)
    if isinstance(model, str) and hub.names_a_repo(model):
        return Reference(home, None, model, model, shape_folders)
    if isinstance(model, str) and path.suffix.lower() not in (".gguf", ".bin"):
        try:
            repos = _find_listed(home, model, shape_folders).repos
        except UnlistedError as unlisted:
            if path.name == model:
                cause = f"{model} is no file or folder, and {unlisted.cause}"
                raise ModelError(cause, remedy=unlisted.remedy) from None
        else:
            named = [repo for repo in repos if f"/{repo}".lower().endswith(f"/{model}".lower())]
            return Reference(home, None, next(iter([*named, *repos]), None), model, shape_folders)
    raise no_such_path(path)


def _find_listed(home: Home, name: str, shape_folders: Sequence[Path]) -> "ListedModel":
    from tritforge.shapes.catalog import (  # slow to import, and a run seldom needs it
        find_listed,
        load_catalog,
    )

    return find_listed(load_catalog(shape_folders, home), name)
