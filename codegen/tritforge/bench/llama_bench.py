"""Running a llama-bench, ours or a fork's, and reading what it prints."""

import json
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tritforge.bench import peak_memory
from tritforge.bench.errors import BenchError
from tritforge.host.commands import run_logged
from tritforge.host.files import open_log

_HELP_SECONDS = 60


class Trial(NamedTuple):
    """One of llama-bench's tests: a prompt ("pp") or generation ("tg"), after `depth` tokens of context."""

    kind: str
    tokens: int
    depth: int

    def __str__(self) -> str:
        return f"{self.kind}{self.tokens}" + (f"@d{self.depth}" if self.depth else "")


@dataclass(frozen=True)
class Workload:
    prompts: tuple[int, ...]
    generated: int
    depth: int
    threads: int
    rounds: int
    repetitions: int = 1  # within a round, whose figure is their median

    def trials(self) -> list[Trial]:
        sizes = [*(("pp", tokens) for tokens in self.prompts), ("tg", self.generated)]
        return [Trial(kind, tokens, self.depth) for kind, tokens in sizes if tokens]


@dataclass(frozen=True)
class Dialect:
    """What differs between forks."""

    has_depth: bool = True  # -d
    has_generation_after_prompt: bool = False  # -gp, in ik_llama.cpp
    warms_up_fully: bool = True  # older ones warm a prompt up with a token or two

    def trials(self, work: Workload) -> list[Trial]:
        """Those of the workload that it can run."""
        if self.has_depth or not work.depth:
            return work.trials()
        return [trial for trial in work.trials() if trial.kind == "tg" and self.has_generation_after_prompt]

    def warm_ups(self, work: Workload) -> int:
        """Repetitions to add and throw away, so that nobody is timed cold. Filling a context warms up too."""
        return 0 if self.warms_up_fully or work.depth else 1

    def arguments(self, work: Workload) -> list[str]:
        if work.depth and not self.has_depth:
            sizes = ["-p", "0", "-n", "0", "-gp", f"{work.depth},{work.generated}"]
        else:
            sizes = ["-p", ",".join(map(str, work.prompts)) or "0", "-n", str(work.generated)]
            sizes += ["-d", str(work.depth)] if work.depth else []
        repetitions = work.repetitions + self.warm_ups(work)
        return [*sizes, "-t", str(work.threads), "-r", str(repetitions), "-o", "json"]


@dataclass(frozen=True)
class Run:
    speeds: dict[Trial, float]  # tokens a second
    peak_bytes: int


def ask_dialect(name: str, command: Sequence[str]) -> Dialect:
    try:
        answer = subprocess.run(
            [*command, "--help"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_HELP_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = error.strerror if isinstance(error, OSError) else "it does not answer --help"
        raise BenchError(
            f"the peer {name} cannot run {command[0]}: {cause}", remedy="correct its command"
        ) from None
    text = (answer.stdout + answer.stderr).decode(errors="replace")
    flags = set(re.findall(r"(?<!\S)--?[a-z][a-z-]*", text))
    if "--n-prompt" not in flags:
        raise BenchError(
            f"the peer {name} is no llama-bench, as its --help lacks --n-prompt",
            "\n".join(text.splitlines()[:4]),
            remedy="correct its command",
        )
    return Dialect("--n-depth" in flags, "-gp" in flags, "--no-warmup" in flags)


def run_once(
    name: str,
    command: Sequence[str],
    dialect: Dialect,
    work: Workload,
    log: Path,
    env: Mapping[str, str] | None = None,
) -> Run:
    with tempfile.TemporaryDirectory(prefix="tritforge-bench-") as scratch:
        output = Path(scratch, "output.json")
        errors = run_logged(
            [sys.executable, "-I", "-S", peak_memory.__file__, output, *command, *dialect.arguments(work)],
            log,
            f"the llama-bench of {name} failed",
            remedy="check its command",
            error=BenchError,
            env=env,
        )
        text = output.read_text("utf-8", "replace")
    with open_log(log, "a") as record:
        record.write(text)

    try:
        speeds = read_results(text, dialect.trials(work), dialect.warm_ups(work))
    except ValueError as error:
        raise BenchError(f"the llama-bench of {name} {error}", remedy="check its command", log=log) from None
    return Run(speeds, int(errors.rpartition(peak_memory.MARK)[2].split()[0]))


def read_results(text: str, trials: Sequence[Trial], warm_ups: int) -> dict[Trial, float]:
    """The speed of each trial. A ValueError says what the program did wrong."""
    results = [(_trial_of(result), result) for result in _objects(text) if "samples_ns" in result]
    speeds = {}
    for trial in trials:
        found = [result for ran, result in results if ran == trial]
        if len(found) != 1:
            raise ValueError(f"gave {len(found) or 'no'} results for {trial}, where one was expected")
        samples = found[0]["samples_ns"]
        samples = samples[warm_ups:] if isinstance(samples, list) else []
        if not samples or not all(type(sample) is int and sample > 0 for sample in samples):
            raise ValueError(f"gave no usable times for {trial}")
        speeds[trial] = trial.tokens * 1e9 / statistics.median(samples)
    return speeds


def _objects(text: str) -> Iterator[dict[str, Any]]:
    """One by one, because some forks print their log into the middle of the list."""
    decoder, start = json.JSONDecoder(), text.find("{")
    while start >= 0:
        try:
            value, end = decoder.raw_decode(text, start)
        except ValueError:
            end = start + 1
        else:
            yield value
        start = text.find("{", end)


def _trial_of(result: dict[str, Any]) -> Trial | None:
    prompt, generated, depth = (result.get(key, 0) for key in ("n_prompt", "n_gen", "n_depth"))
    if not (prompt and generated):
        return Trial("pp" if prompt else "tg", prompt or generated, depth)
    return Trial("tg", generated, prompt) if "@pp" in str(result.get("test")) else None
