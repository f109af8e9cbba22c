"""The engine's logits for given token ids, and an embedding model's vectors for given texts."""

import json
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tritforge.architectures.operations import Floats
from tritforge.convert.options import KERNEL_KEY
from tritforge.errors import BuildError, ModelError
from tritforge.host import advice
from tritforge.host.commands import dying_with_us, ending, first_error, run_logged
from tritforge.host.paths import program

PROGRAM, EMBEDDING_PROGRAM = "tritforge-logits", "tritforge-embed"

LEAST_CONTEXT = 512
"""What PROGRAM makes room for, however few the ids."""

SINGLE_STEPS = 32
"""The last ids go in one at a time, as in generation, which has kernels of its own."""


def engine_logits(
    gguf_path: Path,
    ids: list[int],
    bin_dir: Path,
    *,
    threads: int,
    log: Path,
    kernel: str | None = None,
    steps: int | None = None,
) -> Floats:
    """The logits after each id: (tokens, vocabulary). The last `steps` ids go in one at a time."""
    tool = _built(program(bin_dir, PROGRAM))
    with tempfile.TemporaryDirectory(prefix="tritforge-") as scratch:
        ids_file, logits_file = Path(scratch, "ids.txt"), Path(scratch, "logits.f32")
        ids_file.write_text(" ".join(map(str, ids)), encoding="utf-8")
        files = [tool, gguf_path, ids_file, logits_file]
        steps = min(SINGLE_STEPS, len(ids) // 2) if steps is None else steps
        settings = [str(threads), str(steps), *([kernel] if kernel else [])]
        run_logged(
            [*files, *settings],
            log,
            f"the engine could not run {gguf_path}",
            remedy="convert the model again",
            error=ModelError,
        )
        return np.fromfile(logits_file, np.float32).reshape(len(ids), -1)


def engine_vectors(
    gguf_path: Path,
    texts: Sequence[str],
    bin_dir: Path,
    *,
    threads: int,
    log: Path,
    kernel: str | None = None,
) -> Floats:
    """One for each text, which must be a single line: (texts, hidden)."""
    command = [str(_built(program(bin_dir, EMBEDDING_PROGRAM))), "-m", str(gguf_path), "-t", str(threads)]
    command += ["--override-kv", f"{KERNEL_KEY}=str:{kernel}"] if kernel else []
    child = subprocess.run(
        command,
        input="\n".join(texts),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        preexec_fn=dying_with_us(),
    )
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("a", encoding="utf-8") as record:
        record.write(f"$ {shlex.join(command)}\n{child.stderr}")
    if child.returncode:
        raise ModelError(
            f"the engine could not run {gguf_path} ({ending(child.returncode)})",
            first_error(child.stderr),
            remedy="convert the model again",
            log=log,
        )
    return np.array([json.loads(line) for line in child.stdout.splitlines()], np.float32)


def _built(tool: Path) -> Path:
    if not tool.is_file():
        raise BuildError(f"{tool} is missing", remedy=f"run {advice.command('build', '--all')}")
    return tool.absolute()
