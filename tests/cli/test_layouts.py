"""The race between layouts, on the real kernels. Who wins depends on the machine."""

import json
import re

from random_ggufs import random_gguf
from tritforge import pipeline
from tritforge.formats.layouts import GROUP_RIVALS
from tritforge.host.outputs import Output
from tritforge.host.progress import SILENT
from tritforge.runs.plan import plan_run
from tritforge.runtime.run import RunOptions
from tritforge.store import layout_choice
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
