"""An engine lives as long as the process that started it."""

import os
import subprocess
import sys

import psutil
import pytest

from engine_tools import free_port
from listeners import has_ended
from tritforge.host.paths import ROOT

# The fork holds the engine's input open, and lives until the test closes its own.
PARENT = """
import os, subprocess, sys, threading
from tritforge.runtime.process import start

engines = []

def begin():
    command = [sys.argv[1], "-H", "127.0.0.1", "-p", sys.argv[2], "-t", "1"]
    engines.append(start(command, {"TRITFORGE_WORKER_KEY": "k" * 16}, subprocess.PIPE, subprocess.STDOUT))
    engines[0].stdout.readline()

thread = threading.Thread(target=begin)
thread.start()
thread.join()
if os.fork():
    print(engines[0].pid, flush=True)
sys.stdin.read()
"""


@pytest.mark.posix
def test_it_outlives_the_thread_that_started_it_but_not_a_killed_process_that_has_forked(engine_bin):
    command = [sys.executable, "-c", PARENT, engine_bin / "ggml-rpc-server", str(free_port())]
    env = os.environ | {"PYTHONPATH": str(ROOT / "codegen")}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env) as parent:
        engine = psutil.Process(int(parent.stdout.readline()))
        with pytest.raises(psutil.TimeoutExpired):
            engine.wait(1)
        assert engine.status() != psutil.STATUS_ZOMBIE
        parent.kill()
        assert has_ended(engine)
