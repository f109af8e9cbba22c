"""Running other programs: their output goes to a log, and a failure becomes an error with its cause."""

import ctypes
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from tritforge.errors import (
    BLOCKED_CODES,
    DISK_FULL,
    BuildError,
    TritforgeError,
    blocked_by_windows,
    from_os_error,
)
from tritforge.host.files import open_log
from tritforge.host.locking import held_locks

Command = Sequence[str | Path]

STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM]
if sys.platform == "win32":
    STOP_SIGNALS.append(signal.SIGBREAK)
else:
    STOP_SIGNALS.append(signal.SIGHUP)

_PR_SET_PDEATHSIG = 1
_ERROR = re.compile(r"\berror\b *(:|at\b|in\b)|undefined reference|: cannot find |command not found", re.I)
_OUT_OF_MEMORY = "Killed signal"  # as GCC reports it


def run_logged(
    command: Command,
    log: Path,
    failure: str,
    *,
    remedy: str,
    error: type[TritforgeError] = BuildError,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    on_line: Callable[[str], None] = lambda line: None,
) -> str:
    """Run a command to its end and return its output, which is also appended to `log`.

    If it fails, raise `error` with `failure` and `remedy`, the first error printed and the log's path.
    """
    words = [str(word) for word in command]
    lines: list[str] = []
    with open_log(log, "a") as record:
        record.write(f"$ {shlex.join(words)}\n")
        with subprocess.Popen(
            words,
            cwd=cwd,
            env={**os.environ, "PYTHONIOENCODING": "utf-8", **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            pass_fds=held_locks(),
        ) as process:
            try:
                for line in process.stdout or ():
                    lines.append(line)
                    record.write(line)
                    on_line(line)
            except BaseException:
                stop(process)
                raise
    output = "".join(lines)
    if not process.returncode:
        return output
    raise_if_blocked(process.returncode, words[0])
    for number in DISK_FULL:
        if os.strerror(number) in output:
            full = from_os_error(OSError(number, ""))
            raise error(f"{failure}: {full.cause}", remedy=full.remedy, log=log)
    if _OUT_OF_MEMORY in output:
        remedy = "set CMAKE_BUILD_PARALLEL_LEVEL=1 and run again"
        raise error(f"{failure}: the compiler ran out of memory", remedy=remedy, log=log)
    raise error(failure, first_error(output) or ending(process.returncode), remedy=remedy, log=log)


def first_error(output: str) -> str:
    """The first error in a tool's output with the lines that explain it, or else the last lines."""
    lines = [line[:400] for line in output.splitlines() if line.strip()]
    for index, line in enumerate(lines):
        if _ERROR.search(line):
            explanation = []
            for following in lines[index + 1 : index + 6]:
                if not following.startswith(" "):
                    break
                explanation.append(following)
            return "\n".join([line, *explanation])
    return "\n".join(lines[-4:])


def raise_if_blocked(status: int, program: str) -> None:
    """Call this first when a process has failed, since no other remedy helps against Windows' policy."""
    if status in BLOCKED_CODES:
        raise blocked_by_windows(program, status)


def ending(status: int) -> str:
    """How a process ended, in words."""
    if status in BLOCKED_CODES:
        return f"blocked by Smart App Control or another application control policy, with code {status:#x}"
    if status >= 0xC0000000:  # Windows gives a crash's code
        return f"a crash with code {status:#x}"
    return f"stopped by {signal.Signals(-status).name}" if status < 0 else f"exit status {status}"


def stop(process: "subprocess.Popen[Any]", patience_seconds: float = 10) -> None:
    # Asked first, ninja stops its compilers and removes their half-written outputs.
    try:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(patience_seconds)
    finally:  # also on a second Ctrl-C
        process.kill()
        process.wait()


def wait(process: "subprocess.Popen[Any]") -> int:
    """On Windows, Ctrl-C cannot break into a wait that has no time limit."""
    while sys.platform == "win32" and process.poll() is None:
        time.sleep(0.1)
    return process.wait()


def become(command: list[str]) -> NoReturn:
    """Go on as another program. Windows can only wait for one."""
    if sys.platform == "win32":
        signal.signal(signal.SIGINT, lambda number, frame: None)  # Ctrl-C reaches both, and is the child's
        raise SystemExit(subprocess.call(command))
    os.execv(command[0], command)


def dying_with_us() -> Callable[[], object] | None:
    """A `preexec_fn` for a child that must not outlive this process, even a killed one. Linux only."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
