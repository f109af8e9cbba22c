"""doctor, clean, and the manners of every command."""

import json
import os
import pty
import re
import shlex
import shutil
import subprocess
from contextlib import suppress
from types import SimpleNamespace

import pytest
from numpy._core._multiarray_umath import __cpu_features__

from side_builds import TEST_HOME
from tritforge import __version__
from tritforge.cli.main import COMMANDS, _parse, main
from tritforge.host.paths import ROOT, Home
from tritforge.upkeep import diagnosis
from tritforge.upkeep.cleaning import find_disposable

LAUNCHERS = {"setup_env.py": "setup", "run_inference.py": "run", "run_inference_server.py": "serve"}


def doctor(user, status=0, **env):
    found = json.loads(user.tritforge("doctor", "--json", status=status, env=env).stdout)
    assert [name for name, finding in found.items() if finding["status"] != "ok" and not finding["fix"]] == []
    return found


def test_doctor_on_a_sound_machine(ready):
    found = doctor(ready)
    # Held to NumPy's reading of the CPU and to the engine's own log, not to the functions that doctor calls.
    features = found["features"]["found"].split()
    for ours, numpys in {"avx2": "AVX2", "avx512f": "AVX512F", "asimddp": "ASIMDDP"}.items():
        assert (ours in features) == __cpu_features__[numpys]
    loaded = re.search(r"ternary kernels: (\w+)", ready.run("-p", "a", "-n", 1, "--verbose").stderr)
    assert found["kernels"]["found"] == f"{loaded[1]}, built and checked"
    assert re.search(r"\d+\.\d+", found["compiler"]["found"])
    assert "llama-server" in found["engine"]["found"]
    assert found["model"]["found"] == f"{ready.gguf}, on i2_s kernels, with 1024 tokens of context"
    assert found["disk"]["found"].endswith(f"GB free in {ready.home.root}")


def test_doctor_says_what_to_fix_and_changes_nothing(ready, tmp_path):
    (tmp_path / "model_shapes").mkdir()
    (tmp_path / "model_shapes/bad.yaml").write_text("family: [", "utf-8")
    found = doctor(ready, 1, PATH="", CC="", CXX="", TRITFORGE_HOME=str(tmp_path))
    assert [name for name in found if found[name]["status"] == "problem"] == ["shapes"]
    assert "a set-up takes the Python package ziglang" in found["compiler"]["found"]
    assert "bad.yaml" in found["shapes"]["found"]
    assert found["engine"]["found"].startswith("not built")
    assert [path.name for path in tmp_path.iterdir()] == ["model_shapes"]


def test_doctor_sees_a_broken_compiler_build_and_model(user):
    user.setup("--isa", "portable")
    min(user.home.bin.glob("libllama-common.*")).unlink()
    os.truncate(user.gguf, 100_000)
    found = doctor(user, 1, CXX="false", CC="cc")
    assert "cannot build C++17" in found["compiler"]["found"]
    assert "tritforge build" in found["engine"]["fix"]
    assert "tritforge build" in found["kernels"]["fix"]
    assert found["model"]["status"] == "problem"


@pytest.mark.parametrize(("free", "status"), [(10**8, "problem"), (2 * 10**9, "warning"), (10**11, "ok")])
def test_doctor_weighs_the_free_disk(tmp_path, monkeypatch, free, status):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=free))
    assert diagnosis.diagnose(Home.find(root=tmp_path / "not/yet"))["disk"].status == status


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_clean_frees_what_we_built_and_nothing_else(user):
    user.setup("--isa", "portable")
    home, elsewhere = user.home.root, user.copy_of_demo()
    theirs = ["build/notes.txt", "build/codegen/x/mine.GGUF", "logs/diary.log", "model_shapes/a.yaml"]
    theirs += [
        "thirdparty/llama.cpp-fork/a.c",
        "models/bench/a.gguf",
        "build/downloads/notes.txt",
        "build/tuning/a.bin",
    ]
    for name in (
        *theirs,
        "thirdparty/llama.cpp-0123456789ab/a.c",
        "build/engine/a/CMakeFiles/probe.bin",
        "logs/server-80.log",
    ):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text("content", "utf-8")
    (home / "build/cross").symlink_to(elsewhere)
    (home / "build/engine/link").symlink_to(elsewhere)
    before, models, linked = files_in(home), files_in(user.home.models), files_in(elsewhere)

    planned = json.loads(user.tritforge("clean", "--dry-run", "--json").stdout)
    assert {item["path"]: item["bytes"] for item in planned}[str(home / "build/engine")] == len("content")
    assert files_in(home) == before

    assert "holds the model" in user.tritforge("clean").stderr
    assert files_in(home) == {*theirs, "build/lock", *(f"models/{name}" for name in models)}
    assert files_in(elsewhere) == linked
    assert json.loads(user.tritforge("clean", "--json").stdout) == []


def test_nothing_in_a_real_build_is_taken_for_a_model(engine_bin):
    found = {item.path: item.model for item in find_disposable(TEST_HOME)}
    assert {engine_bin, engine_bin.parent / "engine"} <= found.keys()
    assert not any(found.values())


def test_clean_leaves_another_projects_folder_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITFORGE_HOME", str(tmp_path))
    theirs = {"build/bin/app", "build/engine/a.o", "logs/install.log"}
    for name in theirs:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    assert (main(["clean"]), files_in(tmp_path)) == (0, theirs)
    (tmp_path / "build/lock").touch()
    assert (main(["clean"]), files_in(tmp_path)) == (0, {"build/bin/app", "build/lock"})


def parse(words):
    if words[0] == "python":
        return _parse(words[2:], LAUNCHERS[words[1]])
    return _parse(words[1:], None)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_a_version_and_help_with_a_valid_example(command, capsys):
    for flag in ("--version", "--help"):
        with pytest.raises(SystemExit, match=r"^0$"):
            main([command, flag])
    lines = capsys.readouterr().out.splitlines()
    assert (lines[0], lines[-2]) == (f"tritforge {__version__}", "example:")
    assert parse(shlex.split(re.split(r" [<>]", lines[-1])[0])).command == command


@pytest.mark.parametrize("page", ["README.md", *sorted(f"docs/{p.name}" for p in ROOT.glob("docs/*.md"))])
def test_the_manuals_commands_parse_and_its_links_lead_somewhere(page):
    text = (ROOT / page).read_text("utf-8").replace("\\\n", "")
    for line in re.findall(
        r"^    (?:\$ )?(?:\w+=\S+ )*(?:\.venv/bin/)?((?:tritforge|python \w+\.py) .*)", text, re.M
    ):
        parse(shlex.split(re.split(r" [<>|&]", line)[0], comments=True))
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def on_a_terminal(user, *args, **env):
    controller, terminal = pty.openpty()
    env = user.env | {"TERM": "xterm-256color", "NO_COLOR": ""} | env
    with subprocess.Popen(user.command("tritforge", *args), stdout=terminal, stderr=terminal, env=env):
        os.close(terminal)
        seen = b""
        with suppress(OSError):
            while data := os.read(controller, 4096):
                seen += data
    os.close(controller)
    return seen


@pytest.mark.parametrize("command", ["models", "doctor", "setup"])
def test_no_color_and_a_pipe_give_plain_text(ready, command):
    assert b"\x1b[" in on_a_terminal(ready, command)
    assert b"\x1b" not in on_a_terminal(ready, command, NO_COLOR="1")
    piped = ready.tritforge(command, env={"TERM": "xterm-256color"})
    assert "\x1b" not in piped.stdout + piped.stderr
