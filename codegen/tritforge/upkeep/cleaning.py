"""Freeing what can be made again. A home may be any folder, so only what we put there is considered."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from tritforge.host.paths import Home

_IN_BUILD = (
    "chat-page",
    "codegen",
    "cross",
    "downloads/llama_cpp_python-*.tar.gz",
    "downloads/pip",
    "engine",
    "kernels",
    "sanitize",
    "token-checks",
    "tuning",
)
_LOGS = (
    "bench",
    "chat-page",
    "download",
    "engine",
    "install",
    "kernels",
    "patch",
    "run",
    "server-[0-9]*",
    "tuning",
    "verify",
    "worker-[0-9]*",
)
_MODEL_SUFFIXES = (".bin", ".gguf", ".pt", ".pth", ".safetensors")


@dataclass(frozen=True)
class Disposable:
    path: Path
    size: int
    model: Path | None  # one that somebody put inside, which saves the whole folder


def find_disposable(home: Home) -> list[Disposable]:
    paths = [path for pattern in _IN_BUILD for path in sorted(home.build.glob(pattern))]
    if any((home.bin / stamp).is_file() for stamp in ("engine.json", "kernels.json")):
        paths.append(home.bin)
    paths += sorted(home.sources.glob("llama.cpp-" + "[0-9a-f]" * 12 + "*"))
    paths += [log for name in _LOGS for log in sorted(home.logs.glob(f"{name}.log"))]
    return [_inspect(path) for path in paths]


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        # Stamps first, so that an interrupted removal leaves nothing that looks finished.
        for stamp in (*path.glob("*.json"), *path.glob(".patched"), *path.glob("*/.configured")):
            stamp.unlink()
        shutil.rmtree(path)
    else:
        path.unlink()


def _inspect(path: Path) -> Disposable:
    files = [path]
    if path.is_dir() and not path.is_symlink():
        files = [Path(folder, name) for folder, _, names in os.walk(path) for name in names]
    models = (file for file in files if _may_be_a_model(file))
    return Disposable(path, sum(file.lstat().st_size for file in files), next(models, None))


def _may_be_a_model(file: Path) -> bool:
    return file.suffix.lower() in _MODEL_SUFFIXES and "CMakeFiles" not in file.parts  # whose probes are .bin
