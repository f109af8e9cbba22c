"""The Windows wheel, on Windows Python under Wine."""

import json
import os
import shutil
import subprocess
import sys
import time

import pexpect
import pytest

from bundled import FRANCE, PARIS
from conda import conda_prefix
from terminals import CTRL_C, EDITING, Terminal
from toolchains import require
from tritforge.host.outputs import Output
from tritforge.host.paths import ROOT, Home
from tritforge.host.platforms import Platform
from tritforge.host.progress import SILENT
from tritforge.host.zig import zig_compilers

pytestmark = pytest.mark.windows

FOLDER = Home.find().output(Output.RELEASE) / "windows"
SUITES = {
    "conversion": ["unit/test_convert.py", "unit/test_convert_gguf.py", "unit/test_checkpoint.py"],
    "chat": ["cli/test_scripts.py", "cli/test_load.py", "cli/test_turns.py"],
    "server": ["cli/test_server.py", "cli/test_requests.py"],
}


# Wine 8 lacks symbolic links, a list of a process's sockets, and a socket option of anthropic's client.
BEYOND_WINE = (
    *("symbolic_links", "listens_on_loopback", "run_is_private", "anthropics", "responses_and_messages"),
    *("no_tokens_gives_none", "forced_call_is_of", "message-more"),
)
# It also lacks this library, from which packages written in Rust take random numbers.
RANDOM = """
unsigned char SystemFunction036(void *, unsigned long);
__declspec(dllexport) int ProcessPrng(void * data, unsigned long long size) {
    return SystemFunction036(data, size);
}
"""


def on_drive(path):
    return "Z:" + str(path).replace("/", "\\")


class WindowsUser:
    def __init__(self, python):
        self.python, self.cwd = python, FOLDER / "wörk földer"
        shutil.rmtree(self.cwd, ignore_errors=True)
        self.cwd.mkdir(parents=True)
        self.env = os.environ | {
            "WINEPREFIX": str(FOLDER / "wine"),
            "WINEDEBUG": "-all",
            # It must offer no downloads and no debugger, and NumPy needs the C runtime that Python brings.
            "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=;ucrtbase=n,b",
            "WINEPATH": on_drive(python.parent / "Library/bin"),
            "LC_ALL": "C.UTF-8",
            "TRITFORGE_HOME": on_drive(self.cwd / "hôme 模型"),
        }

    def command(self, program, *words):
        return ["wine", str(self.python), "-m", program, *map(str, words)]

    def call(self, program, *words, cwd=None, stdin=""):
        options = {"cwd": cwd or self.cwd, "env": self.env, "encoding": "utf-8", "errors": "replace"}
        result = subprocess.run(self.command(program, *words), input=stdin, capture_output=True, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result


@pytest.fixture(scope="module")
def windows():
    require("wine")
    # From 3.12 on, Python asks Windows for its version in a way that Wine 8 lacks.
    prefix = conda_prefix("windows-python", "python=3.11", "--platform", "win-64")
    (wheel,) = ROOT.glob("dist/*-win_amd64.whl")
    install = [sys.executable, "-m", "uv", "pip", "install", "--target", prefix / "Lib/site-packages"]
    install += [
        "--python-platform",
        "windows",
        "--python-version",
        "3.11",
        "--reinstall-package",
        "tritforge",
    ]
    subprocess.run([*install, wheel, "pytest", "hypothesis", "openai", "anthropic"], check=True)
    (source := prefix / "random.c").write_text(RANDOM)
    zig = zig_compilers(Home.find(root=FOLDER), Platform("Windows", "x86_64"), SILENT).c
    subprocess.run([*zig, "-shared", source, "-ladvapi32", "-o", prefix / "bcryptprimitives.dll"], check=True)
    user = WindowsUser(prefix / "python.exe")
    (FOLDER / "wine").mkdir(exist_ok=True)
    subprocess.run(["wineserver", "--persistent=60"], env=user.env)  # or each command waits for it to end
    for words in (["wineboot", "--init"], ["winecfg", "-v", "win10"]):
        subprocess.run(
            ["wine", *words], env=user.env, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
    user.call("tritforge", "setup")
    return user


def test_the_smoke_test(windows):
    command = ["wine", windows.python, ROOT / "release/smoke.py"]
    assert (
        "converts, chats"
        in subprocess.run(command, env=windows.env, input=b"", capture_output=True).stdout.decode()
    )


@pytest.mark.parametrize("suite", SUITES)
def test_our_own_tests_pass_there(windows, suite):
    files = [f"tests/{file}" for file in SUITES[suite]]
    options = ["-q", "-p", "no:cacheprovider", "-o", "pythonpath=tests/support", "--tb=short"]
    options += ["-k", " and ".join(f"not {words}" for words in BEYOND_WINE)]
    assert " passed" in windows.call("pytest", *options, *files, cwd=ROOT).stdout


def test_doctor_and_bench(windows):
    found = json.loads(windows.call("tritforge", "doctor", "--json").stdout)
    assert "Windows" in found["system"]["found"] and "hôme 模型" in found["engine"]["found"]
    assert {finding["status"] for finding in found.values()} == {"ok"}
    words = ["bench", "-m", "tiny-ternary-chat", "-p", 16, "-n", 4, "--rounds", 1, "--json"]
    assert "peak" in windows.call("tritforge", *words).stdout


def test_a_second_set_up_waits_for_the_first(windows):
    script = "import sys; from tritforge.host import locking, paths\n"
    script += (
        "with locking.locked(paths.Home.find().lock, print): print('held', flush=True); sys.stdin.read()"
    )
    pipes = {
        "env": windows.env,
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
    }
    with subprocess.Popen(["wine", windows.python, "-c", script], **pipes) as first:
        assert first.stdout.readline().strip() == b"held"
        with subprocess.Popen(
            windows.command("tritforge", "setup", "-md", "tiny-ternary-chat"), **pipes
        ) as second:
            assert b"Waiting for another set-up" in second.stdout.readline()
            first.stdin.close()
            assert b"Ready" in second.stdout.read()


def test_the_console_takes_and_shows_utf_8_and_ctrl_c_stops_an_answer(windows):
    def enter(keys, then):
        """Wine's console garbles escape codes, so this reads the bytes and not the screen."""
        start = len(chat.raw)
        chat.child.send(keys)
        chat.until(lambda: EDITING in chat.raw[start:].partition(then.encode())[2])
        time.sleep(1)  # Wine's console drops keys while a program changes its mode

    grammar = 'root ::= "Ça → ω" ("!" | [ a-z]{1900} [ a-z]{1900})'
    chat = Terminal(windows, "-cnv", "-t", 1, "-c", 8192, "--", "--grammar", grammar, "-l", "0-inf")
    try:
        enter("", "/help")
        chat.child.send("naïve ω\r")
        chat.until(lambda: "Ça → ω" in chat.text)
        enter(CTRL_C, "Stopped.")
        enter("/save chät.json\r", "Saved")
        assert json.loads((windows.cwd / "chät.json").read_bytes())[0]["content"] == "naïve ω"
        chat.child.send("/exit\r")
        assert chat.status() == 0
    finally:
        chat.child.close(force=True)


def test_ctrl_c_stops_the_server(windows):
    program, *words = windows.command("tritforge", "serve", "--port", 0)
    server = pexpect.spawn(program, words, env=windows.env, timeout=120, dimensions=(50, 300))
    server.expect("stops")
    server.send(CTRL_C)
    server.expect("Stopped")
    assert server.wait() == 0
    assert windows.call("tritforge", "run", "-temp", 0, stdin=FRANCE).stdout == PARIS
