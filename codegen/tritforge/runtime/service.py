"""Running a tool that listens on a port, from its start to its end."""

import os
import subprocess
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from tritforge.host.commands import dying_with_us, stop
from tritforge.host.network import Address
from tritforge.host.progress import Reporter
from tritforge.runtime import logs
from tritforge.runtime.inference import Inference


@dataclass(frozen=True)
class Service:
    command: Sequence[str]
    address: Address
    answers: Callable[[Address], bool]
    log: Path
    verbose: bool  # the log goes to standard error instead
    env: Mapping[str, str] = field(default_factory=dict)
    inference: Inference | None = None


def run_service(service: Service, on_ready: Callable[[], None], reporter: Reporter) -> NoReturn:
    """Ends only by raising: KeyboardInterrupt when we are told to stop, or else why the tool ended."""
    service.log.parent.mkdir(parents=True, exist_ok=True)
    with service.log.open("wb") as log:
        process = subprocess.Popen(
            service.command,
            stdin=subprocess.DEVNULL,
            stdout=2 if service.verbose else log,
            stderr=subprocess.STDOUT,
            env={**logs.QUIET_ABORTS, **os.environ, **service.env},
            start_new_session=True,  # so that Ctrl-C comes to us alone, and the tool is told once
            preexec_fn=dying_with_us(),
        )
    try:
        while process.poll() is None and not service.answers(service.address.from_here):
            time.sleep(0.05)
        if process.poll() is None:
            for line in _last_lines(service.log, 10_000):
                for notice in logs.notices(line):
                    reporter.warn(notice)
            on_ready()
        status = process.wait()
    finally:
        stop(process, patience_seconds=3)  # a server would wait for a client that has stopped reading
    raise logs.failure(status, _last_lines(service.log, 40), service.log, service.inference)


def _last_lines(log: Path, count: int) -> list[str]:
    if not log.exists():  # cleaned away meanwhile
        return []
    with log.open(encoding="utf-8", errors="replace") as lines:
        return list(deque(lines, count))
