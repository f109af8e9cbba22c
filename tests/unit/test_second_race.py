"""`tune` races the layouts again, which mends a result from a busy moment."""

import json
import sys
from dataclasses import asdict

import pytest

from tritforge import pipeline
from tritforge.architectures.dimensions import Matmul
from tritforge.host.paths import KERNEL_LIBRARY, Home
from tritforge.host.progress import SILENT
from tritforge.kernels import speeds
from tritforge.kernels.speeds import Speeds, ensure_speeds, recall_speeds
from tritforge.kernels.workshop import Workshop

EARLIER, LATER = Speeds(4e9, {}, {}), Speeds(20e9, {}, {})


@pytest.mark.parametrize(
    ("width", "left"), [(2048, [LATER, None]), (256, [EARLIER, EARLIER])], ids=["real", "toy"]
)
def test_tuning_a_real_model_replaces_the_results(monkeypatch, tmp_path, width, left):
    home, results = Home.find(root=tmp_path), [EARLIER, EARLIER, LATER]
    library = home.bin / KERNEL_LIBRARY

    def race(command, *rest, **options):
        assert command[-1] == library
        return json.dumps(asdict(results.pop(0)))

    for variable in ("CC", "CXX"):
        monkeypatch.setenv(variable, sys.executable)
    monkeypatch.setattr(Workshop, "install", lambda *arguments: None)
    monkeypatch.setattr(speeds, "run_logged", race)
    monkeypatch.setattr(speeds, "usable_threads", lambda: 8)
    for threads in (3, 4):
        ensure_speeds(home, library, "portable", threads, SILENT)
    options = pipeline.BuildOptions(isa="portable", threads=3)
    pipeline.tune(home, [Matmul(width, width)], [], [], options, SILENT)
    assert [recall_speeds(home, "portable", threads) for threads in (3, 4)] == left
