"""A clone on a machine with nothing but Python."""

import os
import subprocess
import sys

import pytest

from bundled import CHATS, FRANCE, PARIS
from side_builds import pinned_archive
from tritforge.host.outputs import Output
from tritforge.host.paths import ROOT, Home

pytestmark = pytest.mark.zig

HOME = Home.find().output(Output.RELEASE) / "zig"


def launch(launcher, *words, stdin="", status=0):
    env = {name: value for name, value in os.environ.items() if name not in ("CC", "CXX")}
    env |= {"PATH": "", "TRITFORGE_HOME": str(HOME), "TRITFORGE_LLAMA_ARCHIVE": str(pinned_archive())}
    command = [sys.executable, ROOT / launcher, *map(str, words)]
    result = subprocess.run(command, input=stdin, env=env, capture_output=True, encoding="utf-8")
    assert result.returncode == status, result.stderr
    return result


@pytest.fixture(scope="module", autouse=True)
def set_up():
    assert (
        "No GCC or Clang was found, so the Clang in the Python package ziglang"
        in launch("setup_env.py").stderr
    )


def test_it_gives_the_replies_of_training():
    cases = [case for case in CHATS if len(case["messages"]) == 1 and "\n" not in case["reply"]]
    questions = "\n".join(case["messages"][0]["content"] for case in cases)
    answers = launch("run_inference.py", "--each-line", "-temp", 0, stdin=questions).stdout.splitlines()
    assert all(answer.startswith(case["reply"]) for answer, case in zip(answers, cases, strict=True))


def test_one_library_catches_what_another_throws(tmp_path):
    (schema := tmp_path / "schema.json").write_text('{"$ref": "#/nowhere"}')
    assert "nowhere" in launch("run_inference.py", "Why?", "--schema", schema, status=1).stderr
    assert launch("run_inference.py", FRANCE, "-temp", 0).stdout == PARIS
