"""Which model a command takes, and what it then leaves alone."""

import pytest

import tiny_models
from bundled import CHAT, FRANCE, PARIS
from gguf_samples import split
from tritforge.convert.conversion import convert_file
from tritforge.convert.model import open_model
from tritforge.host.locking import locked
from tritforge.host.stamps import Stamp

LISTING = """\
family: mine
models:
  - {name: My-Tiny, repos: [acme/tiny], hidden_size: 256, intermediate_size: 768, num_hidden_layers: 8,
     num_attention_heads: 4, num_key_value_heads: 2, vocab_size: 2048}
"""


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
        (
            ["-m", "nowhere.gguf", "-cnv"],
            1,
            "nowhere.gguf does not exist; check the path, or download a model with -m ORG/NAME",
        ),
        (["-m", ".", "-cnv"], 1, "holds no model"),
        (["-m", "Falcon-E-1"], 1, "did you mean Falcon-E-1B"),
        (["-m", "models/nowhere"], 1, "models/nowhere does not exist"),
        (["-m", ""], 2, "expected a path, found nothing"),
        (["-q", "tl1"], 2, "-q needs -m ORG/NAME"),
        (["-cnv", "-t", "0"], 2, "expected a whole number from 1"),
        (["-cnv", "-temp", "nan"], 2, "expected a number from 0 to"),
        (["-cnv", "-temp", "1e39"], 2, "expected a number from 0 to 1e+30"),
    ],
)
def test_a_mistake_gets_one_line(ready, arguments, status, message):
    result = ready.run(*arguments, status=status)
    (line,) = result.stderr.splitlines()
    assert message in line
    assert not result.stdout


def test_a_temperature_too_small_for_a_float_is_greedy(ready):
    assert ready.run(*CHAT, "-temp", "1e-50", stdin=FRANCE).stdout == PARIS


def test_what_is_set_up_runs_with_no_lock_no_network_and_no_path(user, hub):
    first = user.tritforge("run", "-m", "acme/tiny", "-q", "tl1", *CHAT, stdin=FRANCE)
    assert (first.stdout, "tl1 kernels" in first.stderr) == (PARIS, True)
    user.home.shapes.mkdir()
    (user.home.shapes / "a.yaml").write_text(LISTING, "utf-8")
    hub.requests.clear()
    bare = {"PATH": "", "CC": "no-compiler", "CXX": "no-compiler"}
    with locked(user.home.lock, pytest.fail):
        for model in ("acme/tiny", "my-tiny", user.home.models / "tiny"):
            result = user.tritforge("run", "-m", model, *CHAT, stdin=FRANCE, env=bare)
            (line,) = result.stderr.splitlines()
            assert (result.stdout, "tl1 kernels" in line) == (PARIS, True)
        with user.serve("-m", "acme/tiny", env=bare) as server:
            assert server.ask("/health").status == 200
    assert not hub.requests
    assert "acme/other" in user.tritforge("run", "-m", "acme/other", status=1).stderr


def test_a_converted_file_keeps_its_options_and_needs_no_weights(user, hub):
    user.setup("-hr", "acme/tiny", "--quant-embd")
    file = user.home.models / "tiny/ggml-model-i2_s.gguf"
    chosen = file.read_bytes()
    Stamp.DEFAULT_MODEL.remove(user.home.models)  # as if that set-up had been stopped half-way
    assert user.tritforge("run", "-m", "acme/tiny", *CHAT, stdin=FRANCE).stdout == PARIS

    file.with_name("model.safetensors").unlink()
    hub.requests.clear()
    user.setup("-hr", "acme/tiny")
    assert "tl2 kernels" in user.tritforge("run", "-m", "acme/tiny", "-q", "tl2", *CHAT).stderr
    assert (file.read_bytes(), hub.requests) == (chosen, [])
    user.setup("-hr", "acme/tiny", "-q", "f16")
    assert hub.fetched() == ["model.safetensors"]


def test_a_float_model_runs_in_the_type_that_suits_it_or_that_it_has(user):
    ask = ("-p", "one", "-n", 1, "-t", 1)
    folder = tiny_models.build(user.cwd / "floats", "float").folder
    said = user.tritforge("run", "-m", folder, *ask).stderr
    assert "ggml-model-q8_0.gguf: llama.cpp's own" in said
    assert f"tritforge setup -md {folder} --ternarize`" in said and "setup_env" not in said
    user.setup("-md", folder, "-q", "q4_0")
    assert "ggml-model-q4_0.gguf" in user.tritforge("run", "-m", folder, *ask).stderr


def test_every_command_takes_a_hub_id(user, hub):
    assert "has not been downloaded" in user.tritforge("codegen", "acme/tiny", status=1).stderr
    user.tritforge("convert", "acme/tiny", "-o", "out.gguf")
    user.tritforge("codegen", "acme/tiny", "-o", "kernels")
    assert "768, 256" in next(user.cwd.glob("kernels/**/library.c")).read_text("utf-8")
    user.tritforge("synth", "acme/tiny", "-o", "random")
    assert open_model(user.cwd / "random").dimensions == open_model(user.cwd / "out.gguf").dimensions
    user.setup("-md", "acme/tiny")
    assert "matches the checkpoint" in user.tritforge("verify", "-md", "acme/tiny", "-t", 1).stdout


def test_a_split_file_is_set_up_and_verified_whole(user):
    folder = user.copy_of_demo()
    first, _ = split(convert_file(folder, user.cwd / "whole.gguf", quant="i2_s").path, user.cwd / "parts/m")
    assert "Kernels: tl2" in user.setup("-md", first.parent, "-q", "tl2").stderr
    assert user.run(*CHAT, stdin=FRANCE).stdout == PARIS
    assert "matches the checkpoint" in user.tritforge("verify", "-md", folder, "-m", first, "-t", 1).stdout


def test_a_warm_start_imports_nothing_that_only_a_set_up_needs(ready):
    ready.tritforge("run", *CHAT)  # the first in this home, which makes the model its default
    imports = ready.tritforge("run", *CHAT, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    names = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "tritforge.runtime.engine" in names
    assert not names & {
        "numpy",
        "PIL",
        "pypdfium2",
        "jinja2",
        "yaml",
        "cmake",
        "gguf",
        "huggingface_hub",
        "httpx",
        "jsonschema",
        "rich",
    }
