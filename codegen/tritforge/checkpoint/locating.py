"""Telling what a path holds, by its contents and never by its name, without reading any weights."""

import re
from pathlib import Path

from tritforge.checkpoint import names
from tritforge.errors import ModelError
from tritforge.host import advice

_PICKLE_SUFFIXES = (".pt", ".pth", ".ckpt", ".pkl")
_PART_SUFFIXES = (".safetensors", ".json", *_PICKLE_SUFFIXES)


def is_gguf_file(path: Path) -> bool:
    """Whether it is meant as one: a file that is no checkpoint, and no part of one."""
    return path.is_file() and not is_llama2c(path) and path.suffix.lower() not in _PART_SUFFIXES


def is_llama2c(path: Path) -> bool:
    """That format has no signature, and GGUF files are sometimes named .bin too."""
    if path.suffix.lower() != ".bin" or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) != b"GGUF"


def llama2c_files(files: dict[str, Path]) -> list[Path]:
    """The .bin files that may be checkpoints: PyTorch and its trainers use that extension too."""
    others = ("tok", "pytorch_model", "training_args", "optimizer", "scheduler", "adapter")
    return [path for name, path in files.items() if name.endswith(".bin") and not name.startswith(others)]


def no_such_path(path: Path) -> ModelError:
    remedy = f"check the path, or download a model with {advice.option('-hr', 'ORG/NAME')}"
    return ModelError(f"{path} does not exist", remedy=remedy)


def holds_checkpoint(folder: Path) -> bool:
    files = names.list_files(folder)
    has_llama2c_tokenizer = any(re.fullmatch(r"tok(enizer|\d+)\.bin", name) for name in files)
    return bool(names.weight_names(files)) or (has_llama2c_tokenizer and bool(llama2c_files(files)))


def locate(path: Path) -> Path:
    """The model's folder, or its file in the formats where one file is a model."""
    if not path.exists():
        raise no_such_path(path)
    if path.is_file():
        if path.suffix.lower() in _PICKLE_SUFFIXES:
            raise names.pickled_weights(str(path.parent), path.name)
        if path.suffix.lower() not in _PART_SUFFIXES:
            return path
        raise ModelError(f"{path} is only part of a model", remedy=f"give its folder, {path.parent}")
    if (path / "snapshots").is_dir() and (path / "blobs").is_dir():
        return _cached_snapshot(path)
    return path


def _cached_snapshot(repository: Path) -> Path:
    """In a hub cache, a repository's folder has one snapshot for each commit."""
    snapshots = sorted(path for path in (repository / "snapshots").iterdir() if path.is_dir())
    main = repository / "refs" / "main"
    if len(snapshots) > 1 and main.is_file():
        commit = main.read_text(encoding="ascii", errors="replace").strip()
        snapshots = [path for path in snapshots if path.name == commit]
    if len(snapshots) != 1:
        raise ModelError(
            f"{repository} has no snapshot of its main branch", remedy="give one folder of snapshots/"
        )
    return snapshots[0]
