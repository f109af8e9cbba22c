"""Setting a model up from a Python program."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from tritforge import pipeline
from tritforge.convert.conversion import check_options
from tritforge.convert.preparing import Conversion
from tritforge.errors import ModelError, from_os_error
from tritforge.formats.gguf_header import read_header
from tritforge.host import advice
from tritforge.host.paths import Home, users_path
from tritforge.host.progress import Collector
from tritforge.runtime.sizing import run_sizes
from tritforge.runtime.traits import AGENT_TOKENS
from tritforge.store.model_settings import model_settings
from tritforge.store.naming import resolve


@dataclass(frozen=True)
class ReadyModel:
    """What `setup` made."""

    gguf: Path
    """The model's file."""
    library_dir: Path
    """The folder with libllama, the kernels and llama.cpp's tools."""
    warnings: tuple[str, ...] = ()
    """What the command line would have warned of, such as token ids that differ."""
    context: int = field(default=AGENT_TOKENS, compare=False)
    """The tokens of context that a chat with it would get, within the memory that is free now."""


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

    `model` is a folder, a GGUF file, a hub id or listed name as a string, or None for the bundled model.
    `shapes` are more folders of shape files, and `home` stands for TRITFORGE_HOME. Every fault is a
    TritforgeError.
    """
    quant, embd_type = str(quant).lower(), embd_type and str(embd_type).lower()
    check_options(quant, embd_type)  # before a download
    folders = [shapes] if isinstance(shapes, str | os.PathLike) else shapes

    collector = Collector()
    try:
        with advice.coming_in_by(advice.WayIn(python=True)):
            place = Home.find(root=home)
            options = pipeline.present_options(place)
            options = replace(options, shape_folders=list(map(users_path, folders)) or options.shape_folders)
            named = None if model is None else resolve(place, model, options.shape_folders)
            if revision is not None and not (named and named.repo):
                raise ModelError("revision needs a hub id", remedy="give ORG/NAME, or leave revision out")
            conversion = Conversion(quant, embd_type, ternarize)
            request = pipeline.ModelRequest(named, conversion, pretuned, revision)
            result = pipeline.set_up(place, request, options, collector)
            header = read_header(result.selection.path)
            context = run_sizes(header, model_settings(place, header)).context
    except OSError as error:
        raise from_os_error(error) from error
    return ReadyModel(result.selection.path.absolute(), place.bin, tuple(collector.warnings), context)
