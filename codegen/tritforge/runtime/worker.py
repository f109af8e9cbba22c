"""llama.cpp's RPC server, which computes some of a model's layers for another machine."""

import os
import subprocess
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from tritforge.host.commands import stop, wait
from tritforge.host.files import open_log
from tritforge.host.network import Address
from tritforge.host.outputs import Log
from tritforge.host.paths import Home, program
from tritforge.host.progress import Reporter
from tritforge.runtime import logs, rpc
from tritforge.runtime.process import start
from tritforge.runtime.worker_key import VARIABLE, worker_key

TOOL = "ggml-rpc-server"


def worker_log(home: Home, address: Address) -> Path:
    return home.log(Log.WORKER, address.port)


def run_worker(
    home: Home,
    address: Address,
    threads: int,
    verbose: bool,
    on_ready: Callable[[], None],
    reporter: Reporter,
) -> NoReturn:
    """Ends only by raising: KeyboardInterrupt when we are told to stop, or else why the worker ended."""
    command = [str(program(home.bin, TOOL)), "-H", address.host, "-p", str(address.port), "-t", str(threads)]
    key, log = worker_key(home), worker_log(home, address)
    with open_log(log, "w") as output:
        process = start(command, {**os.environ, VARIABLE: key}, 2 if verbose else output, subprocess.STDOUT)
    try:
        while process.poll() is None and not rpc.answers(address.from_here, key=key):
            time.sleep(0.05)
        if process.poll() is None:
            for line in _last_lines(log, 10_000):
                for notice in logs.notices(line):
                    reporter.warn(notice)
            on_ready()
        status = wait(process)
    finally:
        stop(process, patience_seconds=3)  # it would wait for a client that has stopped reading
    raise logs.failure(status, _last_lines(log, 40), log)


def _last_lines(log: Path, count: int) -> list[str]:
    if not log.exists():  # cleaned away meanwhile
        return []
    with log.open(encoding="utf-8", errors="replace") as lines:
        return list(deque(lines, count))
