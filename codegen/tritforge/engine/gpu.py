"""llama.cpp's back end for this machine's GPU: a library of its own, which only `--gpu` loads."""

import shutil
from dataclasses import replace
from pathlib import Path

from tritforge.engine.build import EngineOptions, compile_targets
from tritforge.engine.installed import sources_digest
from tritforge.host.compilers import Compilers
from tritforge.host.files import replacing
from tritforge.host.gpus import VULKAN_PACKAGES, Backend
from tritforge.host.paths import Home
from tritforge.host.progress import Reporter
from tritforge.host.stamps import Stamp

_SETTINGS = {
    "cuda": ("-DCMAKE_CUDA_ARCHITECTURES=native",),
    "metal": ("-DGGML_METAL_EMBED_LIBRARY=ON",),
    "vulkan": (),
}
_NEEDS = {
    "cuda": "the whole CUDA Toolkit, with cuBLAS and NVML",
    "metal": "Xcode's command line tools",
    "vulkan": f"the Vulkan SDK ({VULKAN_PACKAGES})",
}


def ensure_backend(
    home: Home, backend: Backend, compilers: Compilers, options: EngineOptions, reporter: Reporter
) -> Path:
    arguments = (f"-DGGML_{backend.upper()}=ON", "-DGGML_BACKEND_DL=ON", "-DGGML_NATIVE=OFF")
    options = replace(options, cmake_args=(*arguments, *_SETTINGS[backend], *options.cmake_args))
    title, remedy = f"the {backend} back end", f"install {_NEEDS[backend]}, or leave out --gpu"
    files = compile_targets(home, [f"ggml-{backend}"], compilers, options, reporter, title, remedy)
    built = next(file for file in files if f"ggml-{backend}" in file.name)
    library = home.bin / "gpu" / built.name  # beside the server, every run would load it
    with replacing(library) as partial:
        shutil.copy(built, partial)
    Stamp.GPU.write(home.bin, {"sources": sources_digest(), "library": built.name})
    return library
