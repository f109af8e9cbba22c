"""What is on the disk now is what runs."""

import json
import subprocess
import sys

import tritforge
from bundled import CHAT, FRANCE, PARIS
from damage import edit_in_place
from random_ggufs import random_gguf
from tritforge.checkpoint.safetensors import read_safetensors
from tritforge.formats.gguf_header import read_header
from tritforge.host.paths import KERNEL_LIBRARY
from tritforge.kernels.installed import installed_isa

WATCHED_START = """
import sys
from tritforge.runs import making
from tritforge.host.paths import Home
from tritforge.host.progress import SILENT

opened = []
sys.addaudithook(lambda event, details: event == "open" and opened.append(str(details[0])))
making.select(Home.find(), None, None, SILENT)
print([name for name in opened if name.endswith(".safetensors")], {"numpy", "yaml"} & {*sys.modules})
"""


def flip_the_last_norm(folder):
    """Every logit changes its sign."""
    weights = folder / "model.safetensors"
    norm = read_safetensors(weights)["model.norm.weight"]
    raw = norm.raw().view("u1").copy().reshape(256, -1)
    raw[:, -1] ^= 0x80
    edit_in_place(weights, norm.offset, raw.tobytes())


def assert_runs_at_once(user):
    result = user.run(*CHAT, stdin=FRANCE)
    assert (result.stdout, len(result.stderr.splitlines())) == (PARIS, 1)


def test_weights_edited_in_place_are_converted_again_for_run_and_load(user):
    folder = user.copy_of_demo()
    user.setup("-md", folder)
    start = subprocess.run(
        [sys.executable, "-c", WATCHED_START], env=user.env, capture_output=True, text=True
    )
    assert start.stdout == "[] set()\n" or sys.platform == "win32"  # which opens a file to ask its times

    flip_the_last_norm(folder)
    edited = user.run(*CHAT, "-n", 8, stdin=FRANCE)
    assert "is converted again" in edited.stderr and "Paris" not in edited.stdout
    flip_the_last_norm(folder)
    with tritforge.load(folder, home=user.home.root, threads=1) as model:
        assert "Paris" in str(model.chat(FRANCE.strip(), temperature=0))
    assert_runs_at_once(user)


def test_an_edited_template_is_converted_with_the_same_options(user):
    folder = user.copy_of_demo()
    user.setup("-md", folder, "-q", "tl1", "--quant-embd", "--isa", "portable")
    template = json.loads((folder / "tokenizer_config.json").read_bytes())["chat_template"] + "{# edited #}"
    (folder / "chat_template.jinja").write_text(template, "utf-8")
    assert "converts it again" in json.loads(user.tritforge("doctor", "--json").stdout)["model"]["found"]
    assert "tl1 kernels on portable" in user.run(*CHAT).stderr
    header = read_header(folder / "ggml-model-tl1.gguf")
    assert (header.metadata["tokenizer.chat_template"], header.tensors[0].type_name) == (template, "F16")
    assert_runs_at_once(user)


def test_a_run_keeps_the_tiles_and_builds_an_edited_one_in(user, hub):
    user.setup(*user.shape_folder(tokens=7))
    kernel = user.kernel_for_prompts()
    user.tritforge("run", "-m", "acme/tiny", *CHAT)
    assert user.kernel_for_prompts() == kernel == f"i2_s_32x7__{installed_isa(user.home)}"

    shapes, library = user.cwd / "shapes/toys.yaml", user.home.bin / KERNEL_LIBRARY
    shapes.write_text(shapes.read_text("utf-8") + "# no tile\n", "utf-8")
    built = library.stat().st_mtime_ns
    assert_runs_at_once(user)
    assert library.stat().st_mtime_ns == built

    user.shape_folder(tokens=2)
    user.run("-m", random_gguf(user.cwd / "groups.gguf", "bonsai"), "-p", "a", "-n", 1, "-t", 1)
    assert user.kernel_for_prompts().startswith("i2_s_32x2")
    assert_runs_at_once(user)


def test_load_knows_the_bundled_model_in_a_new_home(user):
    with tritforge.load("tiny-ternary-chat", home=user.home.root, threads=1) as model:
        assert "Paris" in str(model.chat(FRANCE.strip(), temperature=0))
