"""What a MODEL argument means: a folder, a file, a hub id, or the name of a listed or stored model.

All but a file may end in :TAG, which chooses among GGUF files as it does in llama.cpp and Ollama.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tritforge.checkpoint.locating import no_such_path
from tritforge.errors import ModelError, UnlistedError
from tritforge.host import advice
from tritforge.host.paths import BUNDLED_MODEL, Home, users_path
from tritforge.store import hub
from tritforge.store.built_shapes import listed_repos, shape_folders
from tritforge.store.bundled import bundled_folder, converted_bundled
from tritforge.store.folders import tagged_file
from tritforge.store.inventory import find_stored, holds_a_model

if TYPE_CHECKING:
    from tritforge.shapes.shape_file import ListedModel


@dataclass(frozen=True)
class Reference:
    """Either a path that exists, or a model elsewhere: bundled, on the hub, in a shape file, or both."""

    home: Home
    path: Path | None = None
    repo: str | None = None
    name: str | None = None  # by which a shape file may list it
    shape_folders: Sequence[Path] = ()
    tag: str | None = None  # of one of the repository's or the folder's files
    is_bundled: bool = False  # and not yet converted in this home
    for_workers: bool = False  # whom another of its files may suit

    def listed(self) -> "ListedModel | None":
        with suppress(UnlistedError):
            return _find_listed(self.home, self.name, self.shape_folders) if self.name else None
        return None

    def stored(self) -> Path | None:
        """Its folder or file, if this machine has one."""
        if self.is_bundled:
            return copy if (copy := bundled_folder(self.home)).is_dir() else None
        if self.repo is None:
            return self.path
        folder = hub.find_download(self.repo, hub.folder_for(self.repo, self.home.models))
        return hub.find_tagged(folder, self.tag) if folder and self.tag else folder

    def require_stored(self) -> Path:
        """For commands that would not be worth a download."""
        if self.is_bundled:
            return converted_bundled(self.home)
        if path := self.stored():
            return path
        repo = self.require_repo() + (f":{self.tag}" if self.tag else "")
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


def on_hub(home: Home, text: str) -> Reference:
    """A hub id, whatever this machine has of that name."""
    repo, tag = _split_tag(text)
    return Reference(home, repo=repo, tag=tag)


def resolve(home: Home, model: str | os.PathLike[str], shape_folders: Sequence[Path] = ()) -> Reference:
    """What exists here wins, and nothing is asked of the network. Only text can be an id or a name."""
    path = users_path(model)
    if model == "":
        raise ModelError("model is empty", remedy="give a folder, a GGUF file or a hub id")
    if path.exists():
        hub.check_finished(path)
        return Reference(home, path)
    if isinstance(model, str) and (parts := _split_tag(model))[0] != model:
        return _tagged(resolve(home, parts[0], shape_folders), parts[1])
    if isinstance(model, str) and hub.names_a_repo(model):
        return Reference(home, None, model, model, shape_folders)
    if isinstance(model, str) and path.suffix.lower() not in (".gguf", ".bin"):
        if (repos := listed_repos(home, shape_folders).get(model.lower())) is not None:
            named = [repo for repo in repos if f"/{repo}".lower().endswith(f"/{model}".lower())]
            return Reference(home, None, next(iter([*named, *repos]), None), model, shape_folders)
        stored = find_stored(home, model) if path.name == model else None
        is_copy = stored is None or (stored.path == bundled_folder(home) and not hub.origin(stored.path))
        if model.lower() == BUNDLED_MODEL.name and is_copy and not (stored and stored.ggufs):
            return Reference(home, is_bundled=True)
        if stored:
            return Reference(home, stored.path)
        try:
            _find_listed(home, model, shape_folders)
        except UnlistedError as unlisted:
            if path.name == model:
                cause = f"{model} is no file or folder, and {unlisted.cause}"
                raise ModelError(cause, remedy=unlisted.remedy) from None
    raise no_such_path(path)


def may_name_a_model(home: Home, word: str) -> bool:
    """As against a question. What looks like a name counts, so that a misspelt one is reported."""
    name = _split_tag(word)[0]
    if re.fullmatch(r"[\w.~:/\\-]*[A-Za-z][\w.~:/\\-]*", word) and re.search(r"[-_/\\\d]|[.:]\w", word):
        return True
    with suppress(OSError, ValueError):  # too long for a path
        if name and (path := users_path(name)).exists():
            return holds_a_model(path)
    return name.lower() in listed_repos(home, shape_folders(home)) or find_stored(home, name) is not None


def _split_tag(text: str) -> tuple[str, str | None]:
    """One letter before the colon is a drive. To Ollama, `latest` means no wish."""
    if not (parts := re.fullmatch(r"(.+[^:]):([^:/\\]*)", text)):
        return text, None
    return parts[1], None if parts[2].lower() in ("", "latest") else parts[2]


def _tagged(model: Reference, tag: str | None) -> Reference:
    if tag is None:
        return model
    if model.path or model.is_bundled:
        return Reference(model.home, tagged_file(model.require_stored(), tag), tag=tag)
    return replace(model, name=None, repo=model.require_repo(), tag=tag)  # a shape cannot stand for a file


def _find_listed(home: Home, name: str, shape_folders: Sequence[Path]) -> "ListedModel":
    from tritforge.shapes.catalog import (  # slow to import, and a run seldom needs it
        find_listed,
        load_catalog,
    )

    return find_listed(load_catalog(shape_folders, home), name)
