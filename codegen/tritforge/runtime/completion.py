"""Running a tool on this process's own input and output: ours for embeddings, or llama-completion."""

import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Thread

from tritforge.engine.installed import COMPLETION
from tritforge.errors import EngineError
from tritforge.host.commands import STOP_SIGNALS, dying_with_us
from tritforge.host.outputs import Log
from tritforge.host.paths import Home, program
from tritforge.host.progress import Reporter
from tritforge.runtime import logs, streams
from tritforge.runtime.families import thinks
from tritforge.runtime.inference import Inference

DEFAULT_COMPLETION_TOKENS = 128
EMBEDDING_TOOL = "tritforge-embed"


@dataclass(frozen=True)
class Generation:
    prompt: str | None = None  # the system prompt, in a chat
    chat: bool = False
    tokens: int | None = None

    def limit(self, inference: Inference) -> int:
        usual = -1 if self.chat or thinks(inference.model) else DEFAULT_COMPLETION_TOKENS
        return usual if self.tokens is None else self.tokens


def generate(home: Home, inference: Inference, wanted: Generation, reporter: Reporter) -> None:
    piped_chat = bool(wanted.chat and sys.stdin and not sys.stdin.isatty())
    _run(home, inference, _command_line(home, inference, wanted), piped_chat, reporter)


def embed(home: Home, inference: Inference, text: str | None, reporter: Reporter) -> None:
    """Write the vector of this text, or else that of each line of standard input."""
    command = [str(program(home.bin, EMBEDDING_TOOL)), *inference.arguments()]
    command += [] if text is None else ["-p", text]
    _run(home, inference, [*command, *inference.extra], text is None and sys.stdin is not None, reporter)


def _run(home: Home, inference: Inference, command: list[str], piped: bool, reporter: Reporter) -> None:
    log: deque[str] = deque(maxlen=10_000)
    bad_input: list[EngineError] = []
    with (
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE if piped else None,
            stdout=None if os.isatty(1) and _draws(command) else subprocess.PIPE,
            stderr=None if inference.verbose else subprocess.PIPE,
            env={**logs.QUIET_ABORTS, **os.environ, **inference.environment},
            preexec_fn=dying_with_us(),
        ) as process,
        _signals_left_to(process),
    ):
        if process.stdin:
            turns, process.stdin = process.stdin, None  # the thread's to close
            Thread(target=streams.pass_input, args=(turns, bad_input.append), daemon=True).start()
        listener = Thread(target=_listen, args=(process.stderr or (), log, reporter))
        listener.start()
        try:
            if process.stdout:
                streams.pass_output(process.stdout)
            status = process.wait()
        finally:
            process.kill()
            listener.join()

    if status == 130 or -status in STOP_SIGNALS:
        raise KeyboardInterrupt
    if status:
        raise logs.failure(status, list(log), logs.saved(log, home.log(Log.RUN)), inference)
    if bad_input:
        raise bad_input[0]


def _listen(lines: Iterable[bytes], log: deque[str], reporter: Reporter) -> None:
    for line in lines:
        log.append(line.decode(errors="replace"))
        for notice in logs.notices(log[-1]):
            reporter.warn(notice)


def _draws(command: list[str]) -> bool:
    """Whether it has a line to edit or colours to show, for which it needs the terminal itself."""
    return not {"-cnv", "-i", "--interactive", "-if", "--interactive-first", "-co", "--color"}.isdisjoint(
        command
    )


def _command_line(home: Home, inference: Inference, wanted: Generation) -> list[str]:
    command = [str(program(home.bin, COMPLETION)), *inference.arguments()]
    command += ["-n", str(wanted.limit(inference)), "--no-display-prompt"]
    # llama.cpp parses a template even when it has no use for one, and aborts on any that it cannot parse.
    command += ["-cnv", "--jinja"] if wanted.chat else ["-no-cnv", "--chat-template", "chatml"]
    if wanted.prompt is not None:
        command += ["-sys" if wanted.chat else "-p", wanted.prompt]
    if not (wanted.chat and sys.stdin and sys.stdin.isatty()):
        command += ["--simple-io"]
    return [*command, *inference.extra]


@contextmanager
def _signals_left_to(process: "subprocess.Popen[bytes]") -> Iterator[None]:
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
