"""--gpu, on Vulkan's software device unless GGML_VK_VISIBLE_DEVICES names another."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bundled import CHATS, FRANCE, PARIS
from listeners import Listener
from picture_chats import assert_like_transformers
from random_ggufs import random_gguf
from side_builds import TEST_HOME
from tritforge.engine.build import EngineOptions
from tritforge.engine.gpu import ensure_backend
from tritforge.errors import BuildError
from tritforge.host.compilers import find_compilers
from tritforge.host.paths import BUNDLED_MODEL
from tritforge.host.progress import SILENT
from tritforge.runs.plan import plan_run
from tritforge.runtime.engine import Engine
from tritforge.runtime.engine_log import EngineLog
from tritforge.runtime.run import RunOptions
from vision_models import seeing_model

pytestmark = pytest.mark.gpu

CASES = [case for case in CHATS if len(case["messages"]) == 1]
QUESTIONS = "\n".join(case["messages"][0]["content"] for case in CASES)


@pytest.fixture(scope="module")
def owner(module_user, tmp_path_factory):
    """The back end is built in the tests' own home, which keeps its objects for the next run."""
    module_user.env.setdefault("GGML_VK_VISIBLE_DEVICES", "0")
    script = "from tritforge import pipeline; from tritforge.host import paths, progress\n"
    script += "pipeline.build_for_gpu(paths.Home.find(), progress.SILENT)"
    env = os.environ | {"GGML_VK_VISIBLE_DEVICES": module_user.env["GGML_VK_VISIBLE_DEVICES"]}
    subprocess.run(
        [sys.executable, "-c", script], env=env | {"TRITFORGE_HOME": str(TEST_HOME.root)}, check=True
    )
    shutil.copytree(
        TEST_HOME.bin / "gpu", module_user.home.bin / "gpu", dirs_exist_ok=True, copy_function=relink
    )
    relink(TEST_HOME.bin / "gpu.json", module_user.home.bin / "gpu.json")
    said = module_user.setup("--gpu").stderr
    assert "the same weights as Q2_0" in said and said.endswith("--gpu\n")
    return module_user


def relink(source, target):
    Path(target).unlink(missing_ok=True)
    os.link(source, target)


def layers_on_gpu(log):
    return re.findall(r"offloaded (\d+)/9 layers", log)[-1:]


@pytest.mark.parametrize(("passed", "layers"), [((), "9"), (("-ngl", 4), "4")], ids=["all", "half"])
def test_the_replies_are_those_of_the_cpu(owner, passed, layers):
    words = ("--each-line", "-temp", 0, "-n", 24)
    on_gpu = owner.run(*words, "--gpu", "--verbose", "--", *passed, stdin=QUESTIONS)
    assert on_gpu.stdout == owner.run(*words, stdin=QUESTIONS).stdout
    assert layers_on_gpu(on_gpu.stderr) == [layers]
    assert ("TRITFORGE_groups model buffer" in on_gpu.stderr) == bool(passed)


def test_the_software_device_is_never_shown_a_destroyed_buffer(owner, tmp_path):
    source, library = Path(__file__).parents[1] / "support" / "wipe_on_free.c", tmp_path / "wipe.so"
    subprocess.run([*find_compilers().c, "-O1", "-shared", "-fPIC", source, "-o", library], check=True)
    words = ("--each-line", "-temp", 0, "-n", 24, "--gpu", "--", "-ngl", 4)
    result = owner.run(*words, stdin=QUESTIONS, env={"LD_PRELOAD": str(library)})
    assert len(result.stdout.splitlines()) == len(CASES)


def test_with_too_little_room_the_layers_stay_on_our_kernels(owner):
    result = owner.run(FRANCE, "-temp", 0, "--gpu", "--verbose", "--", "--fit-target", 10**7)
    assert (result.stdout, layers_on_gpu(result.stderr)) == (PARIS, ["0"])
    assert "TRITFORGE_groups model buffer" in result.stderr


def test_a_gpu_that_has_gone_is_reported(owner):
    said = owner.run(FRANCE, "--gpu", env={"GGML_VK_VISIBLE_DEVICES": ""}, status=1).stderr
    assert "finds no GPU that it can use; leave out --gpu" in said


def test_a_back_end_that_does_not_build_names_its_toolkit():
    options = EngineOptions(("-DCMAKE_CUDA_COMPILER=/missing/nvcc",))
    with pytest.raises(BuildError, match=r"install the whole CUDA Toolkit, .* or leave out --gpu"):
        ensure_backend(TEST_HOME, "cuda", find_compilers(), options, SILENT)


def test_without_the_flag_the_gpu_is_left_alone(owner):
    assert "Vulkan" not in owner.run(FRANCE, "-n", 1, "--verbose").stderr


def test_the_server_keeps_the_models_name(owner):
    with Listener(owner, "run_inference_server.py", "--port", 0, "-temp", 0, "--gpu") as server:
        request = {"messages": [{"role": "user", "content": FRANCE.strip()}]}
        answer = json.loads(server.ask("/v1/chat/completions", request).data)
    assert (answer["model"], answer["choices"][0]["message"]["content"]) == (
        BUNDLED_MODEL.name,
        PARIS.strip(),
    )


def test_pictures_give_the_logits_of_transformers(owner, tmp_path, monkeypatch):
    monkeypatch.setenv("GGML_VK_VISIBLE_DEVICES", owner.env["GGML_VK_VISIBLE_DEVICES"])
    options = RunOptions(gpu=True, context=1024, extra=["-lv", "4"])
    run = plan_run(owner.home, seeing_model(tmp_path).model, options, SILENT)
    with Engine(owner.home.bin, run, SILENT, EngineLog(tmp_path / "log")) as engine:
        assert_like_transformers(engine, "rotated")
    assert "mtmd_backends: using Vulkan0 backend" in "".join(engine.log)


@pytest.mark.parametrize(
    ("family", "quant"), [("bonsai-2", "ptq1_0"), ("bonsai", "q1_0"), ("maple", "tq2_0")]
)
def test_other_families_choose_the_token_that_the_cpu_does(owner, family, quant):
    words = (
        "-m",
        random_gguf(owner.cwd / f"{family}.gguf", family, quant),
        "-p",
        "one two",
        "-n",
        1,
        "-temp",
        0,
    )
    assert owner.run(*words, "--gpu").stdout == owner.run(*words).stdout
