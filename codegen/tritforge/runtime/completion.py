"""Running llama-completion on this process's standard input and output."""

import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tritforge.host.commands import STOP_SIGNALS, dying_with_us
from tritforge.host.files import write_if_changed
from tritforge.host.outputs import Log
from tritforge.host.paths import Home, program
from tritforge.host.progress import Reporter
from tritforge.runtime import logs
from tritforge.runtime.inference import Inference

DEFAULT_COMPLETION_TOKENS = 128


@dataclass(frozen=True)
class Generation:
    prompt: str | None = None  # the system prompt, in a chat
    chat: bool = False
    tokens: int | None = None


def generate(home: Home, inference: Inference, wanted: Generation, reporter: Reporter) -> None:
    log: deque[str] = deque(maxlen=10_000)
    with (
        subprocess.Popen(
            _command_line(home, inference, wanted),
            stderr=None if inference.verbose else subprocess.PIPE,
            env={**logs.QUIET_ABORTS, **os.environ},
            encoding="utf-8",
            errors="replace",
            preexec_fn=dying_with_us(),
        ) as process,
        _signals_left_to(process),
    ):
        for line in process.stderr or ():
            log.append(line)
            logs.pass_on_notice(line, reporter)
        status = process.wait()

    if status == 130 or -status in STOP_SIGNALS:
        raise KeyboardInterrupt
    if sys.platform != "win32" and status == -signal.SIGPIPE:
        raise BrokenPipeError
    if status:
        if log:
            write_if_changed(home.log(Log.RUN), "".join(log))
        raise logs.failure(status, list(log), home.log(Log.RUN), inference.workers)


def _command_line(home: Home, inference: Inference, wanted: Generation) -> list[str]:
    tokens = wanted.tokens
    if tokens is None:
        tokens = -1 if wanted.chat else DEFAULT_COMPLETION_TOKENS
    command = [str(program(home.bin, "llama-completion")), *inference.arguments()]
    command += ["-n", str(tokens), "--no-display-prompt"]
    # llama.cpp parses a template even when it has no use for one, and aborts on any that it cannot parse.
    command += ["-cnv", "--jinja"] if wanted.chat else ["-no-cnv", "--chat-template", "chatml"]
    if wanted.prompt is not None:
        command += ["-sys" if wanted.chat else "-p", wanted.prompt]
    if not (wanted.chat and sys.stdin and sys.stdin.isatty()):
        command += ["--simple-io"]
    return [*command, *inference.extra]


@contextmanager
def _signals_left_to(process: "subprocess.Popen[str]") -> Iterator[None]:
    """A terminal's Ctrl-C reaches llama.cpp too, where it may only end an answer. Others are passed on."""

    def pass_on(number: int, frame: object) -> None:
        if number != signal.SIGINT or not _in_foreground():
            process.send_signal(number)

    before = {number: signal.signal(number, pass_on) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _in_foreground() -> bool:
    if sys.platform == "win32":
        return True
    try:
        with Path("/dev/tty").open("rb") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
