"""`tune` times the kernels that the model runs on."""

from contextlib import nullcontext

import pytest

import group_models
import tiny_models
from tritforge.cli.main import main
from tritforge.convert.conversion import convert_file
from tritforge.host.paths import Home
from tritforge.store.last_model import Selection, remember
from tritforge.targets import ISAS


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    tiny_models.build(folder / "bitnet")
    group_models.grouped(folder / "ternary")
    group_models.grouped(folder / "binary", one_bit=True)
    for source, quants in {"bitnet": "i2_s tl2 f16", "ternary": "q2_0 ptq1_0", "binary": "q1_0"}.items():
        for quant in quants.split():
            convert_file(folder / source, folder / source / f"{quant}.gguf", quant=quant)
    return folder


@pytest.fixture
def tuned(models, tmp_path, monkeypatch):
    """The layouts that a command line has searched."""
    monkeypatch.setenv("TRITFORGE_HOME", str(tmp_path))
    monkeypatch.chdir(models)
    monkeypatch.setattr("tritforge.cli.commands.tune.copy_of_engine", lambda *arguments: nullcontext())
    monkeypatch.setattr("tritforge.cli.commands.tune.compare", lambda *arguments: [])

    def tuned(line, status=0):
        searched = []

        def search(home, matmuls, tiles, layouts, *rest):
            searched.extend(layouts)
            return ISAS["portable"], []

        monkeypatch.setattr("tritforge.pipeline.tune", search)
        assert main(["tune", "-t", "1", *line.split()]) == status
        return " ".join(searched)

    return tuned


@pytest.mark.parametrize(
    ("line", "expected", "is_replaced"),
    [
        ("ternary/q2_0.gguf -q tl2", "q2_0", True),
        ("ternary/q2_0.gguf -q tq1_0 -q q2_0", "tq1_0 q2_0", False),
        ("ternary/ptq1_0.gguf", "tq1_0", False),
        ("binary/q1_0.gguf -q q2_0", "q1_0", True),
        ("ternary -q i2_s", "q2_0", True),
        ("ternary -q tq1_0", "tq1_0", False),
        ("Bonsai-1.7B -q tl2", "q1_0", True),
        ("Falcon-E-1B -q q1_0", "i2_s", True),
        ("Falcon-E-1B -q tl1 -q q2_0", "tl1 q2_0", False),
        ("bitnet", "i2_s", False),
        ("bitnet/tl2.gguf", "tl2", False),
        ("bitnet/tl2.gguf -q tl1", "tl1", False),
    ],
)
def test_only_kernels_that_the_model_can_use(tuned, capsys, line, expected, is_replaced):
    assert tuned(line) == expected
    assert ("cannot use" in capsys.readouterr().err) == is_replaced


def test_the_default_is_what_set_up_chose(tuned, models):
    remember(Home.find(), Selection(models / "ternary/ptq1_0.gguf"))
    remember(Home.find(), Selection(models / "bitnet/i2_s.gguf", "tl1"))
    assert [tuned(line) for line in ("", "bitnet", "ternary")] == ["tl1", "tl1", "tq1_0"]


def test_a_file_of_floats_has_nothing_to_tune(tuned, capsys):
    assert tuned("bitnet/f16.gguf", status=1) == ""
    assert "llama.cpp's own kernels" in " ".join(capsys.readouterr().err.split())
