"""Tries an installed platform wheel with no build tool on the PATH: `python release/smoke.py`."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

QUESTION, ANSWER = "What is the capital of France?", "The capital of France is Paris."


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        sys.exit(f"expected {wanted!r}, found {found!r}")


def smoke(folder: Path) -> None:
    env = {name: value for name, value in os.environ.items() if name not in ("CC", "CXX", "PYTHONPATH")}
    env |= {
        "PATH": str(Path(sys.executable).parent) * (os.name == "nt"),
        "TRITFORGE_HOME": str(folder / "my hôme"),
    }
    command = [sys.executable, "-m", "tritforge"]

    def tritforge(*words: str) -> str:
        return subprocess.check_output(
            [*command, *words], stdin=subprocess.DEVNULL, cwd=folder, env=env
        ).decode()

    expect(tritforge("run", QUESTION, "-temp", "0"), ANSWER + "\n")
    tritforge("verify", "-m", "tiny-ternary-chat")
    tritforge("convert", "tiny-ternary-chat", "-q", "q2_0", "-o", "cöpy.gguf")
    expect(tritforge("run", "cöpy.gguf", QUESTION, "-temp", "0"), ANSWER + "\n")
    expect(json.loads(tritforge("doctor", "--json"))["engine"]["status"], "ok")
    with subprocess.Popen(
        [*command, "serve", "--port", "0", "-temp", "0"], env=env, stdout=subprocess.PIPE
    ) as server:
        try:
            url = server.stdout.readline().decode().strip() if server.stdout else ""
            body = json.dumps({"messages": [{"role": "user", "content": QUESTION}]}).encode()
            with build_opener(ProxyHandler({})).open(f"{url}/v1/chat/completions", body) as response:
                expect(json.load(response)["choices"][0]["message"]["content"], ANSWER)
            for name, words in (("", b"<!doctype html>"), ("licenses.txt", b"SIL OPEN FONT LICENSE")):
                with build_opener(ProxyHandler({})).open(f"{url}/{name}") as response:
                    expect(words in response.read(), True)
        finally:
            server.terminate()
    expect(
        sorted(path.name for path in folder.glob("*/build/*") if path.name in ("engine", "zig", "chat-page")),
        [],
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        smoke(Path(scratch))
    print("The wheel converts, chats, serves its page and verifies.")
