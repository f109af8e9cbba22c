"""setup_env.py: what it builds, what it leaves alone, and how it fails."""

import json
import os
import resource
import shlex
import shutil
import signal
import subprocess
import sys

import pytest

import tiny_models
from bundled import CHAT, FRANCE, PARIS
from gguf_samples import republish
from tritforge.architectures.dimensions import Dimensions
from tritforge.formats.gguf_header import read_header
from tritforge.host.compilers import find_compilers
from tritforge.host.files import file_sha256
from tritforge.host.locking import locked
from tritforge.host.paths import KERNEL_LIBRARY, ROOT
from tritforge.targets import choose_isa

ISA = choose_isa(find_compilers()).name


def snapshot(*folders):
    return {
        file: file.stat().st_mtime_ns for folder in folders for file in folder.rglob("*") if file.is_file()
    }


def wrapped_compiler(user, script):
    """A CC that runs some shell first. The engine's build is bound to another compiler, so it must fail."""
    path = user.cwd / "my compiler"
    path.write_text(f'#!/bin/sh\n{script}\nexec {shlex.join(find_compilers().c)} "$@"\n')
    path.chmod(0o755)
    return {"CC": str(path)}


def test_it_says_what_it_chose_and_the_next_command_works(user):
    user.copy_of_demo()
    result = user.setup("--model-dir", "módel one/", "--quant-type", "tl2", "--quant-embd", "--use-pretuned")
    assert not result.stdout
    assert f"Kernels: tl2 on {ISA}" in result.stderr
    tensors = read_header(user.cwd / "módel one/ggml-model-tl2.gguf").tensors
    assert {t.type_name for t in tensors if t.name in ("token_embd.weight", "output.weight")} == {"F16"}

    _, program, *arguments = shlex.split(result.stderr.splitlines()[-1].removeprefix("Next: "))
    assert user.call(user.cwd / program, *arguments, "-temp", "0", stdin=FRANCE).stdout == PARIS


def test_an_unchanged_second_set_up_does_nothing(user):
    folder = user.copy_of_demo()
    sources = {file: file_sha256(file) for file in folder.iterdir()}
    user.setup("-md", folder)
    before = snapshot(folder, user.home.root)
    assert "nothing had changed" in user.setup("-md", folder).stderr
    assert snapshot(folder, user.home.root) == before
    assert {file: file_sha256(file) for file in sources} == sources


def test_a_new_tile_rebuilds_the_kernel_library_only(user):
    folder = user.copy_of_demo()
    user.setup("-md", folder, *user.shape_folder())
    before = snapshot(folder, user.home.bin)
    said = user.setup("-md", folder, *user.shape_folder(tokens=7), "-ld", "my logs").stderr
    changed = {file.name for file, time in snapshot(folder, user.home.bin).items() if before[file] != time}
    assert changed == {KERNEL_LIBRARY, "kernels.json", "tiles.json"}
    assert (user.cwd / "my logs/kernels.log").read_text().count(" -c ") == 2  # the tile, and the table

    name = user.kernel_for_prompts()
    assert name == f"i2_s_32x7__{ISA}"
    assert name in said
    assert user.run(*CHAT, stdin=FRANCE).stdout == PARIS


def test_a_shape_file_is_listed_and_never_overrules_the_checkpoint(user):
    shapes = user.shape_folder(inner=1000)
    assert "Toy" in user.tritforge("models", *shapes).stdout
    assert json.loads(user.tritforge("models", "--json", *shapes).stdout)[-1]["intermediate_size"] == 1000
    said = user.setup("-md", user.copy_of_demo(), *shapes).stderr
    assert "intermediate_size is 1000 in the file and 768 in the checkpoint" in said
    assert user.run(*CHAT, stdin=FRANCE).stdout == PARIS


def test_setting_up_another_model_leaves_the_first_working(user):
    first = user.copy_of_demo()
    user.setup("-md", first, "-q", "tl1", *user.shape_folder())
    odd = tiny_models.build(user.cwd / "odd", dimensions=Dimensions(384, 1152, 2, 6, 2, 64, 512)).folder
    texts = set()
    for quant in ("i2_s", "tl1", "tl2"):
        user.setup("-md", odd, "-q", quant)
        texts.add(user.run("-p", "one two three", "-n", "24", "-temp", "0", "-t", "1").stdout)
    assert len(texts) == 1
    assert len(texts.pop()) > 24
    assert user.run("-m", first / "ggml-model-tl1.gguf", *CHAT, stdin=FRANCE).stdout == PARIS


def test_portable_kernels_write_the_same_story(user):
    def story(*isa):
        user.setup(*isa)
        return user.run("-p", "Once upon a time", "-temp", "0", "-t", "1")

    portable = story("--isa", "portable")
    assert "on portable" in portable.stderr
    assert portable.stdout == story().stdout


def test_a_ready_made_file_runs_untouched_under_any_kernel(user):
    published = user.cwd / "X-GGUF/ggml-model-i2_s.gguf"
    user.tritforge("convert", user.copy_of_demo(), "-o", published)
    before = snapshot(published.parent)
    for quant in ("tl2", "tl1", "i2_s"):
        user.setup("-md", published.parent, "-q", quant)
        result = user.run(*CHAT, "--verbose", stdin=FRANCE)
        assert result.stdout == PARIS
        assert f"TRITFORGE_{quant} model buffer" in result.stderr
    assert snapshot(published.parent) == before

    user.setup("-md", published.parent, "-q", "tl2")
    assert "tl2 kernels" in user.run("-m", published, *CHAT).stderr
    user.setup("-md", published.parent, "-q", "tq2_0")
    assert "ggml-model-tq2_0.gguf: q2_0 kernels" in user.run(*CHAT).stderr
    unknown = republish(published, user.cwd / "unknown.gguf", architecture="foo")
    assert "unknown model architecture" in user.setup("-md", unknown, status=1).stderr


def test_two_model_files_in_one_folder_keep_their_own_results(user):
    for seed, name in enumerate("AB"):
        tiny_models.build_llama2c(user.cwd / "both", seed=seed)
        (user.cwd / "both/model.bin").rename(user.cwd / f"both/{name}.bin")
        user.setup("-md", f"both/{name}.bin", "-q", "f16")
    assert sorted(file.name for file in user.cwd.glob("both/*.gguf")) == ["A-f16.gguf", "B-f16.gguf"]


def test_codegen_writes_sources_and_builds_nothing(user):
    before = snapshot(user.home.root)
    user.tritforge("codegen", "Falcon-E-3B", "--isa", "neon_dot", "-o", "out")
    table = (user.cwd / "out/library.c").read_text()
    assert "13312, 2048" in table
    assert "14336" not in table
    assert "vdotq_laneq_s32" in next((user.cwd / "out").glob("i2_s_*__neon_dot.c")).read_text()
    assert snapshot(user.home.root) == before

    (user.cwd / "out/library.c").write_text("// mine")
    assert "would be overwritten" in user.tritforge("codegen", "Falcon-E-3B", "-o", "out", status=1).stderr
    assert (user.cwd / "out/library.c").read_text() == "// mine"


def last_line(result):
    lines = result.stderr.splitlines()
    assert [line for line in lines if line.startswith("error: ")] == lines[-1:]
    return lines[-1]


def test_a_missing_compiler_is_named_before_any_work(user):
    folder = user.copy_of_demo()
    nothing = {"PATH": str(user.cwd), "CC": "", "CXX": "", "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": ""}
    assert "could not download the compiler ziglang; check the network, or name GCC" in (
        user.setup("-md", folder, env=nothing, status=1).stderr
    )
    assert "CXX=g++-99 was not found" in last_line(user.setup("-md", folder, env={"CXX": "g++-99"}, status=1))
    assert not list(folder.glob("*.gguf*"))


def test_a_failed_compile_shows_its_first_error_and_the_log(user):
    env = wrapped_compiler(
        user, 'echo noise; echo "x.c:1:2: error: the first"; echo "x.c:3:4: error: more"; exit 1'
    )
    before = snapshot(user.home.bin)
    *_, message, detail = user.setup(env=env, status=1).stderr.splitlines()
    assert "did not compile" in message and message.endswith(f"(log: {user.home.logs / 'kernels.log'})")
    assert detail.strip() == "x.c:1:2: error: the first"
    assert snapshot(user.home.bin) == before


@pytest.mark.parametrize(
    ("sabotage", "complaint"),
    [
        ("s/= -sum_of_block(q)/= 1 - sum_of_block(q)/", "gives wrong sums"),
        ("s/12582912.0f/12582912.0f + 1/", "quantised wrongly"),
        ("s/add_starts(j, starts);/__builtin_trap();/", "stopped by SIG"),
    ],
)
def test_miscompiled_kernels_are_never_published(user, sabotage, complaint):
    edit = (
        f'for a; do case "$a" in *.c) sed -i.bak {shlex.quote(sabotage)} "$a";; esac; done; set -- "$@" -O0'
    )
    before = snapshot(user.home.bin)
    said = user.setup(env=wrapped_compiler(user, edit), status=1).stderr
    assert "failed their self-check" in said
    assert complaint in said
    assert snapshot(user.home.bin) == before


def test_bad_models_get_one_line_and_leave_nothing(user):
    assert "nowhere" in last_line(user.setup("-md", "nowhere", status=1))

    folder = user.copy_of_demo()
    os.truncate(folder / "model.safetensors", 2_000_000)
    assert "model.safetensors" in last_line(user.setup("-md", folder, status=1))

    floats = tiny_models.build(user.cwd / "floats", "float").folder
    assert "ternary" in last_line(user.setup("-md", floats, status=1))
    assert not list(user.cwd.rglob("*.gguf*"))


def test_a_write_that_fails_half_way_leaves_nothing(user):
    folder = user.copy_of_demo()
    limited = user.setup(
        "-md", folder, status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20,) * 2)
    )
    assert "ggml-model-i2_s.gguf" in last_line(limited)
    assert not list(folder.glob("*.gguf*"))
    user.setup("-md", folder)


# A kill leaves the most behind, so every step gets one. The other signals unwind alike at any step.
STEPS = ("Converting", "Compiling", "Checking the kernels", "Checking token ids")
QUICK_STOPS = {("Converting", signal.SIGINT), ("Compiling", signal.SIGTERM)}


@pytest.mark.parametrize(
    ("step", "stop"),
    [
        pytest.param(
            step,
            stop,
            id=f"{step}-{stop.name}",
            marks=() if stop is signal.SIGKILL or (step, stop) in QUICK_STOPS else pytest.mark.slow,
        )
        for step in STEPS
        for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
    ],
)
def test_a_rerun_finishes_what_was_stopped(user, step, stop):
    arguments = ["-md", user.copy_of_demo(), *user.shape_folder()]
    command = user.command("setup_env.py", *arguments)
    with subprocess.Popen(command, cwd=user.cwd, env=user.env, stderr=subprocess.PIPE, text=True) as first:
        assert any(line.startswith(step) for line in first.stderr)
        first.send_signal(stop)
        assert "Traceback" not in first.stderr.read()
    user.setup(*arguments)
    assert not list(user.cwd.rglob("*.partial"))
    assert user.run(*CHAT, stdin=FRANCE).stdout == PARIS


def test_two_set_ups_wait_on_a_lock(user):
    folder = user.copy_of_demo()
    command = user.command("setup_env.py", "-md", folder)
    with locked(user.home.build / "lock", pytest.fail):
        both = [subprocess.Popen(command, env=user.env, stderr=subprocess.PIPE, text=True) for _ in range(2)]
        for process in both:
            assert "Waiting for another set-up" in process.stderr.readline()
        assert not list(folder.glob("*.gguf*"))
    said = [process.communicate()[1] for process in both]
    assert [process.returncode for process in both] == [0, 0]
    assert sorted("nothing had changed" in text for text in said) == [False, True]


def test_a_bare_python_installs_into_a_venv_of_the_checkout(user):
    """Needs pip's index, as any first use does."""
    clone = user.cwd / "clône here"
    listed = subprocess.run(
        ["git", "ls-files", "-co", "--exclude-standard", "-z"],
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=True,
    )
    for name in filter(lambda name: (ROOT / name).is_file(), listed.stdout.split("\0")):
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, clone / name)
    own = user.cwd / "own environment"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", own], check=True)
    before = snapshot(own)
    env = {name: value for name, value in user.env.items() if name != "PYTHONPATH"}

    def launch(*command):
        return subprocess.run(
            command, input=FRANCE, cwd=user.cwd, env=env, capture_output=True, text=True, check=True
        )

    first, second = (launch(own / "bin/python", clone / "run_inference.py", *CHAT) for _ in range(2))
    assert first.stdout == second.stdout == PARIS
    assert ("Installing" in first.stderr, "Installing" in second.stderr) == (True, False)
    assert launch(clone / ".venv/bin/tritforge", "run", *CHAT).stdout == PARIS
    assert snapshot(own) == before
