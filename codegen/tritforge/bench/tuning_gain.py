"""A whole model's speed before and after `tune`, in alternating rounds."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tritforge.bench.errors import BenchError
from tritforge.bench.figures import Figure, alternating
from tritforge.bench.files import prepare_files
from tritforge.bench.llama_bench import Dialect, Trial, Workload, run_once
from tritforge.bench.subjects import Subject
from tritforge.formats.gguf_header import read_header
from tritforge.formats.weight_formats import FORMATS
from tritforge.host.outputs import Log, Output
from tritforge.host.paths import Home, program
from tritforge.host.progress import Reporter
from tritforge.host.threads import Threads
from tritforge.pipeline import exclusive, require_tools
from tritforge.runtime.programs import fits_in_memory

PROMPT, GENERATED, ROUNDS = 128, 32, 5
_TOOL = "llama-bench"


class Engine(NamedTuple):
    folder: Path
    threads: Threads


@dataclass(frozen=True)
class Change:
    """In tokens a second."""

    layout: str
    test: str
    before: Figure
    after: Figure


@contextmanager
def copy_of_engine(home: Home, reporter: Reporter) -> Iterator[Path]:
    """An engine loads the kernels that lie beside it, so the old kernels need one of their own."""
    require_tools(home, [_TOOL], reporter)
    home.output(Output.TUNING).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home.output(Output.TUNING), ignore_cleanup_errors=True) as folder:
        with exclusive(home, reporter):
            shutil.copytree(home.bin, folder, True, shutil.ignore_patterns("gpu"), dirs_exist_ok=True)
        yield Path(folder)


def compare(
    home: Home, subject: Subject, layout: str, before: Engine, after: Engine, reporter: Reporter
) -> list[Change]:
    # llama-bench runs a file in the layout of its type. Types with short blocks hold the most matrices.
    types = [*subject.encodings, *sorted(FORMATS, key=lambda name: FORMATS[name].block_weights)]
    quant = next((name for name in types if FORMATS[name].layout == layout), layout)
    file = prepare_files(home, subject, [quant], None, reporter).by_quant[quant]
    if not fits_in_memory(read_header(file)):
        raise BenchError(f"{file} is larger than the free memory", remedy="close other programs")

    mode = ["-embd", "1"] if subject.model.architecture.embeds else []
    speeds: dict[Trial, dict[Engine, list[float]]] = {}
    log, turns = home.log(Log.BENCH), alternating([before, after], ROUNDS)
    log.unlink(missing_ok=True)
    with reporter.step(f"Measuring {subject.name} on {layout}, before and after") as advance:
        for done, engine in enumerate(turns, 1):
            command = [str(program(engine.folder, _TOOL)), "-m", str(file), *mode]
            for work in _workloads(engine.threads, 0 if mode else GENERATED):
                for trial, speed in run_once(layout, command, Dialect(), work, log).speeds.items():
                    speeds.setdefault(trial, {}).setdefault(engine, []).append(speed)
            advance(done, len(turns))
    return [
        Change(layout, str(t), Figure.of(own[before]), Figure.of(own[after])) for t, own in speeds.items()
    ]


def _workloads(threads: Threads, generated: int) -> list[Workload]:
    """llama-bench takes one number of threads for all its tests."""
    if threads.generation == threads.prompts or not generated:
        return [Workload((PROMPT,), generated, 0, threads.prompts, 1)]
    return [Workload((PROMPT,), 0, 0, threads.prompts, 1), Workload((), generated, 0, threads.generation, 1)]
