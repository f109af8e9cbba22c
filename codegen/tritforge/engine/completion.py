"""Running llama-completion: its command line, and its log kept out of the way."""

import os
import re
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tritforge.commands import ending
from tritforge.errors import ModelError
from tritforge.files import write_if_changed
from tritforge.gguf_header import Header
from tritforge.paths import Home
from tritforge.progress import Reporter

DEFAULT_CONTEXT = 2048
DEFAULT_COMPLETION_TOKENS = 128

_NOTICE = re.compile(r"\bW tritforge: (.*)")  # a line of the log that our own C++ means for the user
_ERROR = re.compile(r"^(?:[\d.]+ E |error\b(?:: )?|\S+:\d+: )(?:\w+: )?(\S.*)")


@dataclass(frozen=True)
class Generation:
    threads: int
    temperature: float
    prompt: str | None = None  # the system prompt, in a chat
    chat: bool = False
    tokens: int | None = None
    context: int | None = None
    kernel: str | None = None  # in place of the one that the file names
    verbose: bool = False
    extra: tuple[str, ...] = ()


def command_line(home: Home, model: Header, wanted: Generation) -> list[str]:
    context, tokens = wanted.context, wanted.tokens
    if context is None:
        trained = model.metadata.get(f"{model.architecture}.context_length")
        context = min(DEFAULT_CONTEXT, trained) if isinstance(trained, int) else DEFAULT_CONTEXT
    if tokens is None:
        tokens = -1 if wanted.chat else DEFAULT_COMPLETION_TOKENS

    command = [str(home.bin / "llama-completion"), "-m", str(model.path)]
    command += [
        "-t",
        str(wanted.threads),
        "-c",
        str(context),
        "-n",
        str(tokens),
        "--temp",
        str(wanted.temperature),
    ]
    # Backslashes in the user's text stay text. -fit would load the model twice, to plan for GPUs.
    command += ["--no-escape", "--no-display-prompt", "-fit", "off", "--log-colors", "off"]
    # llama.cpp parses a template even when it has no use for one, and aborts on any that it cannot parse.
    command += ["-cnv", "--jinja"] if wanted.chat else ["-no-cnv", "--chat-template", "chatml"]
    if wanted.prompt is not None:
        command += ["-sys" if wanted.chat else "-p", wanted.prompt]
    if wanted.kernel:
        command += ["--override-kv", f"tritforge.kernel=str:{wanted.kernel}"]
    if wanted.verbose:
        command += ["-lv", "4"]
    if not (wanted.chat and sys.stdin and sys.stdin.isatty()):
        command += ["--simple-io"]
    return [*command, *wanted.extra]


def generate(home: Home, model: Header, wanted: Generation, reporter: Reporter) -> None:
    """Run to the end on this process's standard input and output."""
    log: deque[str] = deque(maxlen=10_000)
    with (
        subprocess.Popen(
            command_line(home, model, wanted),
            stderr=None if wanted.verbose else subprocess.PIPE,
            env={"GGML_NO_BACKTRACE": "1", **os.environ},  # or an abort starts a debugger
            encoding="utf-8",
            errors="replace",
        ) as process,
        _signals_left_to(process),
    ):
        for line in process.stderr or ():
            log.append(line)
            if notice := _NOTICE.search(line):
                reporter.warn(notice[1])
        status = process.wait()

    if status in (130, -signal.SIGINT, -signal.SIGTERM, -signal.SIGHUP):
        raise KeyboardInterrupt
    if status == -signal.SIGPIPE:
        raise BrokenPipeError
    if status:
        raise _failure(status, list(log), home.logs / "run.log")


@contextmanager
def _signals_left_to(process: "subprocess.Popen[str]") -> Iterator[None]:
    """A terminal's Ctrl-C reaches llama.cpp too, where it may only end an answer. Others are passed on."""

    def pass_on(number: int, frame: object) -> None:
        if number != signal.SIGINT or not _in_foreground():
            process.send_signal(number)

    before = {
        number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _in_foreground() -> bool:
    try:
        with Path("/dev/tty").open("rb") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _failure(status: int, log: list[str], path: Path) -> ModelError:
    cause = next((found[1] for line in log if (found := _ERROR.match(line))), ending(status))
    if status == -signal.SIGKILL:
        cause += ", probably for want of memory; lower -c or choose a smaller model"
    if any("failed to initialize chat template" in line for line in log):
        cause = f"it cannot read this model's chat template ({cause}); give one with -- --chat-template-file"
    if not log:
        return ModelError(f"llama.cpp failed: {cause}")
    write_if_changed(path, "".join(log))
    return ModelError(f"llama.cpp failed: {cause} (log: {path})", "".join(log[-12:]).rstrip())
