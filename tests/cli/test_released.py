"""What users stored with release 144b679 opens, whole, in this one."""

import json
import shutil

import numpy as np
import pytest

from tritforge.architectures.dimensions import Matmul
from tritforge.host.paths import ROOT
from tritforge.kernels.plan import make_plan
from tritforge.shapes.shape_file import read_shape_file
from tritforge.targets import ISAS
from tritforge.verify.engine import engine_logits
from tritforge.verify.engine_vocabulary import engine_ids

RELEASED = ROOT / "tests/support/released"
EXPECTED = json.loads((RELEASED / "expected.json").read_bytes())


@pytest.mark.parametrize("name", EXPECTED["files"])
def test_a_file_gives_the_ids_and_logits_that_it_gave(name, engine_bin, tmp_path):
    file = RELEASED / name
    (ids,) = engine_ids(file, engine_bin, [EXPECTED["text"]])
    assert ids == EXPECTED["files"][name]
    with np.load(RELEASED / "logits.npz") as recorded:
        errors = np.abs(
            engine_logits(file, ids, engine_bin, threads=1, log=tmp_path / "log") - recorded[file.stem]
        )
    # On another CPU a last bit may tip an int8 activation. The logits themselves spread by about 2.
    assert np.median(errors) < 0.02
    assert errors.max() < 0.3


def test_saved_tiles_rule_the_batches_that_they_ruled():
    # The kernels that took the place of that release's. Job sizes that a tile leaves out follow the defaults.
    successors = {"i2_s_tables16__avx2": "i2_s_tables16x8__avx2", "tl1_64x2__avx2": "i2_s_32x2__avx2"}
    (model,) = read_shape_file(RELEASED / "home/model_shapes/acme.yaml")
    plan = make_plan(ISAS["avx2"], [(model.matmuls, model.tiles)])
    for layout, expected in EXPECTED["choices"].items():
        choices = plan.choices_for(layout, Matmul(512, 512))
        assert [(c.from_tokens, c.kernel.layout, c.kernel.name) for c in choices] == [
            (start, layout, successors.get(name, name)) for start, name, *_ in expected
        ]
    assert plan.choices_for("tl1", Matmul(512, 512))[-1].job_rows == EXPECTED["choices"]["tl1"][-1][2]


def test_a_home_keeps_its_default_model_its_download_and_its_shapes(user):
    shutil.copytree(RELEASED / "home", user.home.root, dirs_exist_ok=True)
    file = user.home.models / "tiny/ggml-model-i2_s.gguf"
    before, ask = file.read_bytes(), ("-p", "one two", "-n", 8, "-temp", 0, "-t", 1)
    default = user.run(*ask)
    *building, line = default.stderr.splitlines()  # its shape file has tiles
    assert line.startswith(f"{file}: i2_s kernels") and all("kernels" in step for step in building)
    assert user.run("-m", "acme/tiny", *ask, env={"HF_HUB_OFFLINE": "1"}).stdout == default.stdout
    assert "matches the checkpoint" in user.tritforge("verify", "-md", file.parent, "-t", 1).stdout
    assert file.read_bytes() == before
    assert "Acme" in user.tritforge("models").stdout
