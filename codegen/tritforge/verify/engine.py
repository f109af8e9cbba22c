"""The engine's logits for given token ids, from the tritforge-logits program."""

import tempfile
from pathlib import Path

import numpy as np

from tritforge.architectures.operations import Floats
from tritforge.errors import BuildError, ModelError
from tritforge.host import advice
from tritforge.host.commands import run_logged

PROGRAM = "tritforge-logits"

SINGLE_STEPS = 32
"""The last ids go in one at a time, as in generation, which has kernels of its own."""


def engine_logits(
    gguf_path: Path, ids: list[int], bin_dir: Path, *, threads: int, log: Path, kernel: str | None = None
) -> Floats:
    """The logits after each id: (tokens, vocabulary)."""
    program = bin_dir / PROGRAM
    if not program.is_file():
        raise BuildError(f"{program} is missing", remedy=f"run {advice.command('build', '--all')}")
    with tempfile.TemporaryDirectory(prefix="tritforge-") as scratch:
        ids_file, logits_file = Path(scratch, "ids.txt"), Path(scratch, "logits.f32")
        ids_file.write_text(" ".join(map(str, ids)), encoding="utf-8")
        files = [program.absolute(), gguf_path, ids_file, logits_file]
        settings = [str(threads), str(min(SINGLE_STEPS, len(ids) // 2)), *([kernel] if kernel else [])]
        run_logged(
            [*files, *settings],
            log,
            f"the engine could not run {gguf_path}",
            remedy="convert the model again",
            error=ModelError,
        )
        return np.fromfile(logits_file, np.float32).reshape(len(ids), -1)
