"""Running a tool that listens on a port, from its start to its end."""

import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NoReturn

from tritforge.host.commands import stop, wait
from tritforge.host.files import open_log
from tritforge.host.network import Address
from tritforge.host.progress import Reporter
from tritforge.runtime import logs

_OWN_GROUP = 0
if sys.platform == "win32":
    _OWN_GROUP = subprocess.CREATE_NEW_PROCESS_GROUP


@dataclass(frozen=True)
class Service:
    command: Sequence[str]
    address: Address
    answers: Callable[[Address], bool]
    log: Path
    verbose: bool  # the log goes to standard error instead
    env: Mapping[str, str] = field(default_factory=dict)


def start(
    command: Sequence[str], env: Mapping[str, str], stdout: int | IO[str], stderr: int
) -> "subprocess.Popen[bytes]":
    """It ends when its input closes (see native/hooks/lifeline.cpp). Ctrl-C comes to us alone."""
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=stdout,
        stderr=stderr,
        env={**logs.QUIET_ABORTS, **env, "TRITFORGE_ENDS_WITH_INPUT": "1"},
        start_new_session=True,
        creationflags=_OWN_GROUP,
    )


def run_service(service: Service, on_ready: Callable[[], None], reporter: Reporter) -> NoReturn:
    """Ends only by raising: KeyboardInterrupt when we are told to stop, or else why the tool ended."""
    with open_log(service.log, "w") as log:
        process = start(
            service.command, {**os.environ, **service.env}, 2 if service.verbose else log, subprocess.STDOUT
        )
    try:
        while process.poll() is None and not service.answers(service.address.from_here):
            time.sleep(0.05)
        if process.poll() is None:
            for line in _last_lines(service.log, 10_000):
                for notice in logs.notices(line):
                    reporter.warn(notice)
            on_ready()
        status = wait(process)
    finally:
        stop(process, patience_seconds=3)  # a server would wait for a client that has stopped reading
    raise logs.failure(status, _last_lines(service.log, 40), service.log)


def _last_lines(log: Path, count: int) -> list[str]:
    if not log.exists():  # cleaned away meanwhile
        return []
    with log.open(encoding="utf-8", errors="replace") as lines:
        return list(deque(lines, count))
