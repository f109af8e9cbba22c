"""llama.cpp's back end for this machine's GPU: a library of its own, which only `--gpu` loads."""

import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

from tritforge.engine.build import EngineOptions, compile_targets
from tritforge.engine.installed import SERVER, Gpu, read_gpu, sources_digest
from tritforge.errors import BuildError
from tritforge.host.compilers import Compilers
from tritforge.host.files import replacing
from tritforge.host.gpus import NO_GPU, Backend
from tritforge.host.paths import Home, program
from tritforge.host.progress import Reporter
from tritforge.host.stamps import Stamp

_SETTINGS = {
    "cuda": ("-DCMAKE_CUDA_ARCHITECTURES=native",),
    "metal": ("-DGGML_METAL_EMBED_LIBRARY=ON",),
    "vulkan": (),
}


def ensure_backend(
    home: Home, backend: Backend, compilers: Compilers, options: EngineOptions, reporter: Reporter
) -> Gpu:
    """The server must have been built, since it is what tries the result."""
    if compilers.zig:
        raise BuildError(
            f"the {backend} back end needs the system's own compiler",
            remedy="install GCC or Clang and name it in CC and CXX, or leave out --gpu",
        )
    arguments = (f"-DGGML_{backend.upper()}=ON", "-DGGML_BACKEND_DL=ON", "-DGGML_NATIVE=OFF")
    options = replace(options, cmake_args=(*arguments, *_SETTINGS[backend], *options.cmake_args))
    files = compile_targets(
        home, [f"ggml-{backend}"], compilers, options, reporter, f"the {backend} back end"
    )
    built = next(file for file in files if f"ggml-{backend}" in file.name)
    library = home.bin / "gpu" / built.name  # beside the server, every run would load it
    with replacing(library) as partial:
        shutil.copy(built, partial)
    if not (devices := _devices(home, library)):
        raise BuildError(f"llama.cpp's {backend} back end finds no GPU that it can use", remedy=NO_GPU)
    record = {"sources": sources_digest(), "library": built.name, "devices": devices}
    Stamp.GPU.write(home.bin, record)
    gpu = read_gpu(home)
    assert gpu
    return gpu


def _devices(home: Home, library: Path) -> dict[str, str]:
    command = [str(program(home.bin, SERVER)), "--list-devices"]
    environment = {**os.environ, **Gpu(library, {}).environment}
    said = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", env=environment)
    return dict(re.findall(r"(?m)^  ((?:CUDA|MTL|Vulkan)\d+): (.*) \(\d+ MiB", said.stdout))
