"""The tests give the same results however they are started."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from tritforge.host.commands import STOP_SIGNALS
from tritforge.host.paths import ROOT


def test_unit_tests_find_no_program():
    assert shutil.which("sh") is None


def test_a_child_can_be_stopped():
    ignored = "import signal; print(*(int(n) for n in signal.Signals if signal.getsignal(n) == 1))"
    numbers = subprocess.check_output([sys.executable, "-S", "-c", ignored]).split()
    assert not set(map(int, numbers)) & set(STOP_SIGNALS)


@pytest.mark.posix
def test_so_can_the_child_of_a_background_job_under_nohup():
    def ignore():
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)

    test = f"{__file__}::{test_a_child_can_be_stopped.__name__}"
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", test],
        cwd=ROOT,
        env=os.environ | {"PYTEST_ADDOPTS": ""},
        preexec_fn=ignore,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout
