"""What the shape files say about a GGUF file. The answer is cached, because finding it imports slowly."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from tritforge import __version__
from tritforge.formats.gguf_header import Array, Header
from tritforge.host.files import digest, file_sha256, write_if_changed
from tritforge.host.outputs import Output
from tritforge.host.paths import Home
from tritforge.shapes.folders import searched_folders, shape_files
from tritforge.shapes.settings import ModelSettings
from tritforge.store.built_shapes import shape_folders


def model_settings(home: Home, header: Header) -> ModelSettings:
    """Raises ShapeError if a shape file is invalid, since that one may be the model's."""
    folders = shape_folders(home)
    inputs = _inputs(home, header, folders)
    cache = home.output(Output.MODEL_SETTINGS) / f"{digest(header.path.resolve())}.json"
    with suppress(OSError, ValueError, LookupError, TypeError):  # a damaged cache is as good as none
        return ModelSettings(**json.loads(cache.read_bytes())[inputs])
    settings = _look_up(home, header, folders)
    with suppress(OSError):  # a home that cannot be written can still run
        write_if_changed(cache, json.dumps({inputs: asdict(settings)}))
    return settings


def _inputs(home: Home, header: Header, folders: Sequence[Path]) -> str:
    files = [file for folder in searched_folders(home, folders) for file in shape_files(folder)]
    return digest(
        __version__,
        [file_sha256(file) for file in files],
        _labels(header),
        {key: len(value) if isinstance(value, Array) else value for key, value in header.metadata.items()},
        [(tensor.name, tensor.shape, tensor.type_name) for tensor in header.tensors],
    )


def _labels(header: Header) -> list[str]:
    return [header.path.name, header.path.parent.resolve().name]


def _look_up(home: Home, header: Header, folders: Sequence[Path]) -> ModelSettings:
    from tritforge.shapes.catalog import identify, load_catalog  # imports YAML and NumPy

    thinks = _template_thinks(header)
    if listed := identify(load_catalog(folders, home), header, _labels(header)):
        settings = ModelSettings(listed.name, **{"thinks": thinks, **listed.settings})
        repo = listed.repos[0] if listed.mmproj and listed.repos else None
        return replace(settings, mmproj=listed.mmproj, mmproj_repo=repo)
    return ModelSettings(thinks=thinks)


def _template_thinks(header: Header) -> bool:
    """Whether its chat template has a switch for thinking, or begins the answer with an open thought."""
    if header.metadata.get(f"{header.architecture}.pooling_type"):  # embedding models keep their base's
        return False
    template = str(header.metadata.get("tokenizer.chat_template", ""))
    return "enable_thinking" in template or template.rfind("<think>") > template.rfind("</think>")
