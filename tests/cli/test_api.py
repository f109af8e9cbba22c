"""tritforge.setup, and llama-cpp-python on the library that it names."""

import inspect
import json
import re
import subprocess
import sys

import pytest

import tritforge
from bundled import CHATS, PARIS
from side_builds import pinned_archive
from tiny_models import build
from tritforge.formats.gguf_header import read_header
from tritforge.host.paths import BUNDLED_MODEL, ROOT


def python(user, script, **env):
    result = subprocess.run(
        [sys.executable, "-c", script],
        capture_output=True,
        encoding="utf-8",
        cwd=user.cwd,
        env=user.env | env,
    )
    assert result.returncode == 0, result.stderr
    return result


def test_the_public_surface():
    assert [name for name in tritforge.__all__ if getattr(tritforge, name)] == [
        *("Answer", "BuildError", "DownloadError", "EngineError", "Model", "ModelError", "ReadyModel"),
        *("ShapeError", "TritforgeError", "__version__", "load", "setup"),
    ]
    assert list(inspect.signature(tritforge.setup).parameters) == [
        *("model", "quant", "revision", "embd_type", "ternarize", "pretuned", "shapes", "home")
    ]


def test_a_folder_is_set_up_in_silence(user, capfd):
    folder = user.copy_of_demo()
    ready = tritforge.setup(folder, quant="TL2", home=user.home.root)
    assert ready == tritforge.ReadyModel(folder / "ggml-model-tl2.gguf", user.home.bin)
    assert ready.context == 1024  # all that it was trained on
    assert read_header(ready.gguf).metadata["tritforge.kernel"] == "tl2"
    assert tritforge.setup(str(ready.gguf), quant="tl2", home=user.home.root) == ready
    assert tritforge.setup(home=user.home.root).gguf == user.gguf
    assert capfd.readouterr() == ("", "")


def test_warnings_are_returned(user):
    user.home.shapes.mkdir()
    sizes = json.loads((BUNDLED_MODEL / "config.json").read_bytes()) | {"num_hidden_layers": 99}
    keys = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "vocab_size")
    model = {"name": "tiny-ternary-chat", **{key: sizes[key] for key in keys}}
    (user.home.shapes / "a.yaml").write_text(json.dumps({"family": "a", "models": [model]}), "utf-8")
    (warning,) = tritforge.setup(home=user.home.root).warnings
    assert "num_hidden_layers is 99" in warning


def test_a_hub_id_is_set_up_in_silence(user, hub):
    result = python(user, "import tritforge; print(tritforge.setup('acme/tiny').gguf)")
    assert (result.stdout, result.stderr) == (f"{user.home.models / 'tiny/ggml-model-i2_s.gguf'}\n", "")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"model": "nowhere"}, tritforge.ModelError, "nowhere"),
        ({"model": "models/nowhere"}, tritforge.ModelError, "nowhere"),
        ({"model": "~no-such-user/a"}, tritforge.ModelError, "no-such-user"),
        ({"model": ""}, tritforge.ModelError, "model is empty"),
        ({"quant": "q9"}, tritforge.ModelError, "choose from i2_s"),
        ({"embd_type": "q9"}, tritforge.ModelError, "'q9' is not an embedding type"),
        ({"revision": "main"}, tritforge.ModelError, "revision needs a hub id"),
        ({"shapes": "nowhere"}, tritforge.ShapeError, "nowhere is not a folder"),
        ({"home": __file__}, tritforge.TritforgeError, "Not a directory"),
    ],
)
def test_faults_are_our_exceptions(tmp_path, capfd, arguments, error, message):
    with pytest.raises(error, match=message):
        tritforge.setup(**{"home": tmp_path} | arguments)
    assert capfd.readouterr() == ("", "")


def test_llama_cpp_python_runs_on_our_library_as_the_manual_says(user):
    manual = (ROOT / "docs/python.md").read_text("utf-8")
    (cmake_args,) = re.findall(r'CMAKE_ARGS="(.*)" pip install llama-cpp-python==', manual)
    example = next(code for code in re.findall(r"```python\n(.*?)```", manual, re.S) if "Llama(" in code)
    bindings = user.cwd / "bindings"
    pip = [sys.executable, "-m", "pip", "install", "--no-cache-dir", "--no-deps", "--target", bindings]
    subprocess.run(
        [*pip, pinned_archive(), "diskcache"], env=user.env | {"CMAKE_ARGS": cmake_args}, check=True
    )
    assert not list(bindings.rglob("libllama*"))

    chats = [case["messages"] for case in CHATS[:12]]
    more = f"""
import json
answers = [llm.create_chat_completion(messages, temperature=0) for messages in {chats!r}]
print(json.dumps([(a["choices"][0]["message"]["content"], a["usage"]["prompt_tokens"]) for a in answers]))
"""
    first, rest = python(
        user, example + more, PYTHONPATH=f"{ROOT / 'codegen'}:{bindings}"
    ).stdout.splitlines()
    assert first == PARIS.strip()
    assert json.loads(rest) == [[case["reply"], len(case["prompt_ids"])] for case in CHATS[:12]]


def test_a_remedy_is_worded_for_python(user):
    with pytest.raises(tritforge.ModelError) as caught:
        tritforge.setup(build(user.cwd / "floats", "float").folder, home=user.home.root)
    assert "quant='q8_0'" in caught.value.remedy and "ternarize=True" in caught.value.remedy
    assert str(caught.value) == f"{caught.value.cause}; {caught.value.remedy}"
    assert tritforge.TritforgeError("message", "detail").detail == "detail"
