"""Every way in tells the user of an old Python what is needed."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tritforge.host.paths import ROOT

LAUNCHERS = [[str(ROOT / name)] for name in ("run_inference.py", "run_inference_server.py", "setup_env.py")]
MODULES = [["-m", "tritforge"], ["-m", "tritforge.cli.bootstrap"]]
MESSAGE = r"error: tritforge needs Python 3\.10 or newer, and .+ is {}\.\w+; .*install.*\n"


def refusal(python, words, *folders):
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [ROOT / "codegen", *folders]))}
    ended = subprocess.run([python, "-B", *words], env=env, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (1, "")
    return ended.stderr


@pytest.mark.parametrize("words", LAUNCHERS + MODULES)
def test_a_python_that_says_it_is_old(tmp_path, words):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.version_info, sys.version = (3, 9), '3.9.6'")
    assert re.fullmatch(MESSAGE.format("3.9"), refusal(sys.executable, words, tmp_path))


@pytest.mark.parametrize("version", ["2.7", "3.6", "3.9"])
def test_a_python_that_is_old(version):
    from_pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"), "versions")
    python = next(
        from_pyenv.glob(f"{version}.*/bin/python"), shutil.which(f"python{version}", path=os.defpath)
    )
    if not python:
        pytest.skip(f"Python {version} is not installed")
    for words in LAUNCHERS if version == "2.7" else LAUNCHERS + MODULES:
        assert re.fullmatch(MESSAGE.format(version), refusal(python, words))
