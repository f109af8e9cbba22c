"""tritforge.setup, and llama-cpp-python on the library that it names."""

import inspect
import json
import re
import subprocess
import sys

import pytest

import tritforge
from bundled import CHATS, FRANCE, PARIS
from mock_hub import MockHub
from side_builds import pinned_archive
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


@pytest.fixture
def hub_env(user):
    files = {file.name: file.read_bytes() for file in BUNDLED_MODEL.iterdir() if file.is_file()}
    with MockHub() as hub:
        hub.publish("acme/tiny", files)
        yield (
            hub,
            {
                "HF_ENDPOINT": hub.endpoint,
                "HF_HOME": str(user.cwd / "hf"),
                "HF_HUB_OFFLINE": "0",
                "HF_TOKEN": "",
            },
        )


def test_the_public_surface():
    assert [name for name in tritforge.__all__ if getattr(tritforge, name)] == [
        *("BuildError", "DownloadError", "ModelError", "ReadyModel", "ShapeError", "TritforgeError"),
        *("__version__", "setup"),
    ]
    assert list(inspect.signature(tritforge.setup).parameters) == [
        *("model", "quant", "revision", "embd_type", "ternarize", "pretuned", "shapes", "home")
    ]


def test_a_folder_is_set_up_in_silence(user, capfd):
    folder = user.copy_of_demo()
    ready = tritforge.setup(folder, quant="TL2", home=user.home.root)
    assert ready == tritforge.ReadyModel(folder / "ggml-model-tl2.gguf", user.home.bin)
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


def test_a_hub_id_is_set_up_in_silence(user, hub_env):
    result = python(user, "import tritforge; print(tritforge.setup('acme/tiny').gguf)", **hub_env[1])
    assert (result.stdout, result.stderr) == (f"{user.home.models / 'tiny/ggml-model-i2_s.gguf'}\n", "")


def test_run_takes_a_hub_id_and_then_needs_no_hub(user, hub_env):
    hub, env = hub_env
    arguments = ("run", "-m", "acme/tiny", "-q", "tl1", "-temp", 0)
    first = user.tritforge(*arguments, stdin=FRANCE, env=env)
    assert (first.stdout, "tl1 kernels" in first.stderr) == (PARIS, True)
    hub.requests.clear()
    assert user.tritforge(*arguments, stdin=FRANCE, env=env).stdout == PARIS
    assert not hub.requests

    user.setup("-hr", "acme/tiny", "-q", "tl1", "--quant-embd", env=env)
    file = user.home.models / "tiny/ggml-model-tl1.gguf"
    chosen = file.read_bytes()
    assert user.tritforge(*arguments, stdin=FRANCE, env=env).stdout == PARIS
    assert file.read_bytes() == chosen
    assert "acme/other" in user.tritforge("run", "-m", "acme/other", env=env, status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"model": "nowhere"}, tritforge.ModelError, "nowhere"),
        ({"model": "models/nowhere"}, tritforge.ModelError, "nowhere"),
        ({"model": "~no-such-user/a"}, tritforge.ModelError, "no-such-user"),
        ({"model": ""}, tritforge.ModelError, "model is empty"),
        ({"quant": "q9"}, tritforge.ModelError, "Choose from i2_s"),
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
