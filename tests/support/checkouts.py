"""A fresh copy of the project, as a user would clone it."""

import shutil
import subprocess

from tritforge.host.paths import ROOT


def checkout_in(folder):
    """What a commit of the present files would hold, and outputs that must stay out of a package."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listed = subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8", check=True).stdout
    for name in [
        *filter(None, listed.split("\0")),
        "thirdparty/llama.cpp-0/a.h",
        "models/a.gguf",
        "build/a.h",
    ]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if (ROOT / name).is_file():
            shutil.copy(ROOT / name, folder / name)
        elif name.endswith(("a.h", "a.gguf")):
            (folder / name).touch()
    return folder
