"""The engine's logits for given token ids, and an embedding model's vectors for given texts."""

import tempfile
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np

from tritforge.architectures.operations import Floats
from tritforge.engine.installed import SERVER
from tritforge.errors import BuildError, EngineError, ModelError
from tritforge.formats.gguf_header import read_header
from tritforge.host import advice
from tritforge.host.commands import run_logged
from tritforge.host.paths import program
from tritforge.host.progress import SILENT
from tritforge.runtime.engine import Engine
from tritforge.runtime.engine_log import EngineLog
from tritforge.runtime.planning import plan_check
from tritforge.runtime.refusals import find_refusal
from tritforge.runtime.run import RunOptions

PROGRAM = "tritforge-logits"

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
    steps = min(SINGLE_STEPS, len(ids) // 2) if steps is None else steps
    return engine_logits_of_each(
        gguf_path, [ids], bin_dir, threads=threads, log=log, kernel=kernel, steps=steps
    )[0]


def engine_logits_of_each(
    gguf_path: Path,
    sequences: Sequence[list[int]],
    bin_dir: Path,
    *,
    threads: int,
    log: Path,
    kernel: str | None,
    steps: int,
) -> list[Floats]:
    """The model is loaded once for them all."""
    tool = _built(program(bin_dir, PROGRAM))
    with tempfile.TemporaryDirectory(prefix="tritforge-") as scratch:
        ids_file, logits_file = Path(scratch, "ids.txt"), Path(scratch, "logits.f32")
        ids_file.write_text("\n".join(" ".join(map(str, ids)) for ids in sequences), encoding="utf-8")
        files = [tool, gguf_path, ids_file, logits_file]
        settings = [str(threads), str(steps), *([kernel] if kernel else [])]
        failure, said = f"the engine could not run {gguf_path}", list[str]()
        try:
            run_logged(
                [*files, *settings],
                log,
                failure,
                remedy="convert the model again",
                error=ModelError,
                on_line=said.append,
            )
        except ModelError as fault:
            if refusal := find_refusal("".join(said)):
                remedy = refusal.remedy(read_header(gguf_path))
                raise refusal.error_type(failure, refusal.cause, remedy=remedy, log=log) from fault
            raise
        *ends, total = accumulate(map(len, sequences))
        return np.split(np.fromfile(logits_file, np.float32).reshape(total, -1), ends)


def engine_vectors(
    gguf_path: Path,
    texts: Sequence[str],
    bin_dir: Path,
    *,
    threads: int,
    log: Path,
    kernel: str | None = None,
) -> Floats:
    """One for each text: (texts, hidden)."""
    _built(program(bin_dir, SERVER))
    most_tokens = max(len(text.encode()) for text in texts) + 8  # with room for special tokens
    options = RunOptions(kernel=kernel, threads=threads, context=most_tokens, chats=False)
    try:
        with Engine(bin_dir, plan_check(read_header(gguf_path), options), SILENT, EngineLog(log)) as engine:
            return np.array(engine.embed(texts), np.float32)
    except EngineError as fault:
        cause = f"the engine could not run {gguf_path}: {fault.cause}"
        raise ModelError(cause, fault.detail, remedy=fault.remedy, log=fault.log) from fault


def _built(tool: Path) -> Path:
    if not tool.is_file():
        raise BuildError(f"{tool} is missing", remedy=f"run {advice.command('build', '--all')}")
    return tool.absolute()
