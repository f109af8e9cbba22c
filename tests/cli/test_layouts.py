"""The race between layouts, on the real kernels. Who wins depends on the machine."""

import json
import re

import pytest

from random_ggufs import random_gguf
from tritforge import pipeline
from tritforge.engine.build import EngineOptions
from tritforge.formats.layouts import GROUP_RIVALS
from tritforge.host.outputs import Output
from tritforge.host.paths import KERNEL_LIBRARY
from tritforge.host.progress import SILENT
from tritforge.host.stamps import Stamp
from tritforge.kernels import shipped
from tritforge.kernels.installed import installed_isa
from tritforge.kernels.speeds import forget_speeds
from tritforge.runs.plan import plan_run
from tritforge.runtime.run import RunOptions
from tritforge.store import layout_choice, prospects
from tritforge.store.naming import resolve


def test_set_up_races_and_runs_follow_the_result(user, monkeypatch):
    monkeypatch.setattr(layout_choice, "_LEAST_WEIGHTS", 0)
    file = random_gguf(user.cwd / "m.gguf", "bonsai-2", "ptq1_0")
    request = pipeline.ModelRequest(resolve(user.home, file), pretuned=True)
    result = pipeline.set_up(user.home, request, pipeline.present_options(user.home), SILENT)
    assert (
        result.selection.kernel is None
    )  # the choice belongs to the machine, and is not stored with the model

    def planned(**options):
        return plan_run(user.home, file, RunOptions(**options), SILENT).kernel

    assert planned() == result.layout
    (record,) = user.home.output(Output.TUNING).glob("speeds-*")
    found = json.loads(record.read_text())
    assert found["weights"].keys() == {"i2_s", "tl2", "q2_0", "tq1_0", "q1_0"}
    for ratio, winner, loser in ((2, *GROUP_RIVALS), (0.5, *GROUP_RIVALS[::-1])):
        found["ratios"]["tq1_0"] = dict.fromkeys(found["ratios"]["tq1_0"], ratio)
        record.write_text(json.dumps(found))
        assert [planned(), planned(kernel=loser), planned(kernel="tl1")] == [winner, loser, winner]


def test_a_flag_forces_either_layout(user):
    file = random_gguf(user.cwd / "m.gguf", "bonsai-2", "ptq1_0")
    ask = "-m", file, "-p", "a", "-n", 8, "-temp", 0, "--verbose"
    runs = {layout: user.run(*ask, "--kernel", layout) for layout in GROUP_RIVALS}
    for layout, run in runs.items():
        assert f"{layout} kernels on" in run.stderr
        assert re.findall(r"TRITFORGE_groups(\w*) model buffer", run.stderr) == [f"_{layout}"]
    assert runs["q2_0"].stdout == runs["tq1_0"].stdout
    assert not list(user.home.build.rglob("speeds-*"))


def test_a_wheel_races_its_own_kernels_with_no_compiler(user, monkeypatch, tmp_path):
    prebuilt, isa = tmp_path / "prebuilt", installed_isa(user.home)
    prebuilt.mkdir()
    (user.home.bin / KERNEL_LIBRARY).rename(prebuilt / f"{isa}-{KERNEL_LIBRARY}")
    Stamp.PREBUILT.write(prebuilt, {"isas": [isa]})
    for module in (shipped, prospects):
        monkeypatch.setattr(module, "PREBUILT", prebuilt)
    monkeypatch.setattr(pipeline, "_compilers", lambda *arguments: pytest.fail("a compiler was wanted"))
    monkeypatch.setattr(layout_choice, "_LEAST_WEIGHTS", 0)
    # The tests' library may have other tiles than a wheel's, and has passed its own check.
    monkeypatch.setattr("tritforge.kernels.build.check_library", lambda *arguments: None)

    # `models` comes before any set-up, which then finds its result.
    speeds = prospects.machine_speeds(user.home, SILENT)
    assert speeds.weights.keys() == {"i2_s", "tl2", "q2_0", "tq1_0", "q1_0"}
    assert installed_isa(user.home) is None
    file = random_gguf(user.cwd / "m.gguf", "bonsai-2", "ptq1_0")
    request = pipeline.ModelRequest(resolve(user.home, file))
    options = pipeline.BuildOptions(EngineOptions(keep=True))
    assert pipeline.set_up(user.home, request, options, SILENT).layout == speeds.winner(GROUP_RIVALS)
    assert layout_choice.known_speeds(user.home) == speeds

    # A set-up that comes first installs them before it races.
    forget_speeds(user.home)
    (user.home.bin / KERNEL_LIBRARY).unlink()
    layout = pipeline.set_up(user.home, request, options, SILENT).layout
    assert layout == layout_choice.known_speeds(user.home).winner(GROUP_RIVALS)
