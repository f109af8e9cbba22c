"""Telling what a path holds, by its contents and never by its name."""

import re
from pathlib import Path

from tritforge.checkpoint import llama2c, names
from tritforge.checkpoint.huggingface import read_huggingface
from tritforge.checkpoint.records import Checkpoint
from tritforge.errors import ModelError
from tritforge.host import advice


def read_checkpoint(path: Path, *, ternarize: bool = False) -> Checkpoint:
    """Open a Hugging Face or llama2.c checkpoint, reading headers and a sample of the weights.

    `ternarize` takes unmarked float weights for the latent weights of ternary training.
    """
    path = locate(path)
    if path.is_file():
        return llama2c.read_llama2c(path, ternarize=ternarize)
    files = names.list_files(path)
    if _has_safetensors(files):
        return read_huggingface(path, ternarize=ternarize)
    match llama2c.checkpoint_files(files):
        case [only]:
            return llama2c.read_llama2c(only, ternarize=ternarize)
        case [first, second, *_]:
            raise ModelError(
                f"{path} holds several models ({first.name}, {second.name})", remedy="name one file"
            )
    if names.gguf_names(files):
        raise ModelError(
            f"{path} holds a GGUF file but not its checkpoint", remedy="give the checkpoint's folder"
        )
    if names.INDEX in files:
        return read_huggingface(path, ternarize=ternarize)  # which names the missing shard
    raise names.no_weights(str(path), (file.name for file in files.values()))


def holds_checkpoint(folder: Path) -> bool:
    files = names.list_files(folder)
    has_llama2c_tokenizer = any(re.fullmatch(r"tok(enizer|\d+)\.bin", name) for name in files)
    return _has_safetensors(files) or (has_llama2c_tokenizer and bool(llama2c.checkpoint_files(files)))


def locate(path: Path) -> Path:
    """The model's folder, or its file in the formats where one file is a model."""
    if not path.exists():
        raise ModelError(
            f"{path} does not exist",
            remedy=f"check the path, or download a model with {advice.option('-hr', 'ORG/NAME')}",
        )
    if path.is_file():
        if path.suffix.lower() in names.PICKLE_SUFFIXES:
            raise names.pickled_weights(str(path.parent), path.name)
        if path.suffix.lower() not in names.PART_SUFFIXES:
            return path
        raise ModelError(f"{path} is only part of a model", remedy=f"give its folder, {path.parent}")
    if (path / "snapshots").is_dir() and (path / "blobs").is_dir():
        return _cached_snapshot(path)
    return path


def _has_safetensors(files: dict[str, Path]) -> bool:
    return bool(names.weight_names(files))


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
