"""The GPUs that a built back end finds today. With none, llama.cpp would silently run on the CPU."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tritforge.engine.installed import SERVER
from tritforge.errors import EngineError
from tritforge.host.gpus import NO_GPU
from tritforge.host.paths import Home, program


@dataclass(frozen=True)
class Gpu:
    environment: dict[str, str]  # with which a tool loads the back end
    names: str


def find_gpu(home: Home, library: Path) -> Gpu:
    command, own = [str(program(home.bin, SERVER)), "--list-devices"], {"GGML_BACKEND_PATH": str(library)}
    said = subprocess.run(
        command, capture_output=True, encoding="utf-8", errors="replace", env=os.environ | own
    )
    if not (names := re.findall(r"(?m)^  (?:CUDA|MTL|Vulkan)\d+: (.*) \(\d+ MiB", said.stdout)):
        raise EngineError(f"{library.name} finds no GPU that it can use", said.stderr[-600:], remedy=NO_GPU)
    return Gpu(own, ", ".join(names))
