"""Other people's clients, each installed in a folder of its own that is kept for the next run."""

import os
import subprocess
import sys

from toolchains import require
from tritforge.host.outputs import Output
from tritforge.host.paths import Home

FOLDER = Home.find().output(Output.RELEASE) / "clients"
# The versions that docs/clients.md names. aider pins its own libraries, so it cannot share them.
NPM = {"agents": ["@openai/codex@0.177.4", "opencode-ai@1.19.5"]}
PIP = {
    "aider": ["aider-chat==0.86.2"],
    "libraries": [
        "langchain-openai==1.8.11",
        "langchain-ollama==1.2.0",
        "ollama==0.6.5",
        "lm-eval[api]==0.4.13",
    ],
}


def install():
    for name, packages in (NPM | PIP).items():
        folder, wanted = FOLDER / name, " ".join(packages)
        stamp = folder / "installed.txt"
        if stamp.exists() and stamp.read_text("utf-8") == wanted:
            continue
        if name in NPM:
            subprocess.run([require("npm"), "install", "--prefix", folder, *packages], check=True)
        else:
            subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
            pip = [folder / "bin/python", "-m", "pip", "install", "--quiet", "--no-compile"]
            subprocess.run([*pip, *packages], check=True, env=os.environ | {"PYTHONPATH": ""})
        stamp.write_text(wanted, "utf-8")


if __name__ == "__main__":
    install()
