"""The functions that other programs may rely on, which the package exports."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from tritforge import pipeline
from tritforge.convert.conversion import check_options
from tritforge.errors import ModelError, from_os_error
from tritforge.host.paths import Home, users_path
from tritforge.host.progress import Reporter
from tritforge.store.hub import names_a_repo


@dataclass(frozen=True)
class ReadyModel:
    """What `setup` made."""

    gguf: Path
    """The model's file."""
    library_dir: Path
    """The folder with libllama, the kernels and llama.cpp's tools."""
    warnings: tuple[str, ...] = ()
    """What the command line would have warned of, such as token ids that differ."""


class _Collector(Reporter):
    def __init__(self) -> None:
        self.warnings: list[str] = []

    def warn(self, message: str) -> None:
        self.warnings.append(message)


def setup(
    model: str | os.PathLike[str] | None = None,
    *,
    quant: str = "i2_s",
    revision: str | None = None,
    embd_type: str | None = None,
    ternarize: bool = False,
    pretuned: bool = False,
    shapes: Iterable[str | os.PathLike[str]] = (),
    home: str | os.PathLike[str] | None = None,
) -> ReadyModel:
    """Download, convert and build whatever is missing, as `tritforge setup` does. Print nothing.

    `model` is a folder, a GGUF file, a hub id as a string, or None for the bundled model. `shapes` are
    more folders of shape files, and `home` stands for TRITFORGE_HOME. Every fault is a TritforgeError.
    """
    quant, embd_type = str(quant).lower(), embd_type and str(embd_type).lower()
    check_options(quant, embd_type)  # before a download
    if model == "":
        raise ModelError("model is empty", remedy="give a folder, a GGUF file or a hub id")
    folders = [shapes] if isinstance(shapes, str | os.PathLike) else shapes

    collector = _Collector()
    try:
        repo = model if isinstance(model, str) and names_a_repo(model) else None
        if revision is not None and repo is None:
            raise ModelError(
                "revision needs a hub id", remedy="give the model as ORG/NAME, or leave revision out"
            )
        folder = None if model is None or repo else users_path(model)
        request = pipeline.ModelRequest(folder, repo, revision, quant, embd_type, ternarize, pretuned)
        place = Home.find(root=home)
        options = replace(pipeline.present_options(place), shape_folders=list(map(users_path, folders)))
        result = pipeline.set_up(place, request, options, collector)
    except OSError as error:
        raise from_os_error(error) from error
    return ReadyModel(result.selection.path.absolute(), place.bin, tuple(collector.warnings))
