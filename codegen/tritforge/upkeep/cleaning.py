"""Freeing what can be made again. A home may be any folder, so only what we put there is considered."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from tritforge.host.outputs import Output
from tritforge.host.paths import Home, long_path
from tritforge.host.stamps import Stamp
from tritforge.store.partials import all_partials

_MODEL_SUFFIXES = (".bin", ".gguf", ".pt", ".pth", ".safetensors")


@dataclass(frozen=True)
class Disposable:
    path: Path
    size: int
    model: Path | None  # one that somebody put inside, which saves the whole folder


def find_disposable(home: Home) -> list[Disposable]:
    paths = home.outputs()
    if Stamp.ENGINE.path(home.bin).is_file() or Stamp.KERNELS.path(home.bin).is_file():
        paths.append(home.bin)
    copies = [home.output(Output.GPU_COPIES), home.output(Output.LORA_COPIES)]
    return [_inspect(path, path in copies) for path in paths] + [
        _inspect(path, True) for path in all_partials(home)
    ]


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        # Stamps first, so that an interrupted removal leaves nothing that looks finished.
        for folder, _, _ in os.walk(path):
            for stamp in Stamp:
                stamp.remove(Path(folder))
        shutil.rmtree(long_path(path))
    else:
        path.unlink()


def _inspect(path: Path, holds_copies: bool) -> Disposable:
    files = [path]
    if path.is_dir() and not path.is_symlink():
        files = [Path(folder, name) for folder, _, names in os.walk(long_path(path)) for name in names]
    models = (file for file in files if _may_be_a_model(file) and not holds_copies)
    return Disposable(path, sum(file.lstat().st_size for file in files), next(models, None))


def _may_be_a_model(file: Path) -> bool:
    return file.suffix.lower() in _MODEL_SUFFIXES and "CMakeFiles" not in file.parts  # whose probes are .bin
