"""Which model a command takes, and what it then leaves alone."""

import pytest

from bundled import CHAT, FRANCE, PARIS


def test_the_first_run_sets_up_the_bundled_model_and_says_so(user):
    first = user.run(*CHAT, stdin=FRANCE)
    assert first.stdout == PARIS
    assert "bundled" in first.stderr
    (line,) = user.run(*CHAT, stdin=FRANCE).stderr.splitlines()
    assert "ggml-model-i2_s.gguf: i2_s kernels on" in line


def test_with_no_model_named_the_last_one_set_up_runs(user):
    user.setup()
    user.setup("-md", user.copy_of_demo(), "-q", "tl1")
    user.cwd = user.home.root
    assert "módel one/ggml-model-tl1.gguf: tl1 kernels" in user.run(*CHAT, stdin=FRANCE).stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["-m", "nowhere.gguf", "-cnv"], 1, "nowhere.gguf does not exist; give -m another file"),
        (["-m", ".", "-cnv"], 1, "is a folder"),
        (["-m", "models/nowhere"], 1, "models/nowhere does not exist"),
        (["-m", ""], 2, "expected a path, found nothing"),
        (["-q", "tl1"], 2, "-q needs -m ORG/NAME"),
        (["-cnv", "-t", "0"], 2, "expected a whole number from 1"),
        (["-cnv", "-temp", "nan"], 2, "expected a number from 0 up"),
    ],
)
def test_a_mistake_gets_one_line(ready, arguments, status, message):
    result = ready.run(*arguments, status=status)
    (line,) = result.stderr.splitlines()
    assert message in line
    assert not result.stdout
