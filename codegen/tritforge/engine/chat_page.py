"""llama.cpp's chat page, as a folder of files. A platform wheel brings it, and elsewhere npm builds it."""

import json
import re
import shutil
from pathlib import Path

from tritforge.engine.source import PIN, ensure_source
from tritforge.errors import BuildError
from tritforge.host.commands import run_logged
from tritforge.host.outputs import Log, Output
from tritforge.host.paths import PREBUILT, Home, long_path
from tritforge.host.progress import Reporter

SHIPPED = PREBUILT / "chat-page"

_NODE = "Node.js 20.19 or newer"
_APP = Path("apps", "chat")
# BRAND-USAGE.md is the permission to distribute llama.cpp's logo, whose own licence is non-commercial.
_LICENCE_FILE = re.compile(r"(?i)[\w-]*(licen[cs]e|copying|notice|^ofl|brand-usage)[\w-]*(\.(md|txt|bsd))?")
_LICENCES_TITLE = """\
The licences of llama.cpp's chat page, of its fonts, and of every package that it was built from.
Some of those packages are only build tools, of which the page holds nothing.
"""


def find_npm() -> str | None:
    return shutil.which("node") and shutil.which("npm")


def find_chat_page(home: Home) -> Path | None:
    return next((folder for folder in (SHIPPED, _built(home)) if (folder / "index.html").is_file()), None)


def ensure_chat_page(home: Home, reporter: Reporter) -> Path:
    if page := find_chat_page(home):
        return page
    if not (npm := find_npm()):
        raise BuildError("the chat page is built with npm", remedy=f"install {_NODE}")
    source, log = ensure_source(home, None, reporter), home.log(Log.CHAT_PAGE)
    shutil.rmtree(long_path(home.output(Output.CHAT_PAGE)), ignore_errors=True)  # an earlier llama.cpp's
    stage = home.output(Output.CHAT_PAGE) / "stage"
    app = stage / _APP
    try:
        shutil.copytree(long_path(source / "ui"), long_path(stage))
        with reporter.step("Downloading the chat page's packages"):
            # Some packages ask for Node.js 22, though the page builds with 20.19.
            run_logged(
                [npm, "ci", "--ignore-scripts", "--engine-strict=false", "--no-audit", "--no-fund"],
                log,
                "npm could not install the chat page's packages",
                remedy="check the network and run again",
                cwd=app,
            )
        with reporter.step("Building the chat page"):
            for script in ("prepare", "build"):
                run_logged(
                    [npm, "run", script],
                    log,
                    "npm could not build the chat page",
                    remedy=f"install {_NODE}",
                    cwd=app,
                )
        (app / "dist" / "licenses.txt").write_text(_licences(long_path(stage)), "utf-8")
        return (app / "dist").rename(_built(home))
    finally:
        shutil.rmtree(long_path(stage), ignore_errors=True)  # half a gigabyte


def _built(home: Home) -> Path:
    return home.output(Output.CHAT_PAGE) / PIN.sha256[:12]


def _licences(stage: Path) -> str:
    """The bundler drops these notices, and most of the licences ask for them in every copy."""
    holders: dict[str, list[str]] = {}
    for file in sorted(stage.rglob("*")):
        if _LICENCE_FILE.fullmatch(file.name) and file.is_file():
            text = file.read_text("utf-8", "replace").strip()
            holders.setdefault(text, []).append(file.relative_to(stage).as_posix())
    sections = ["\n".join([*files, "", text]) for text, files in holders.items()]
    packages = json.loads((stage / _APP / "package-lock.json").read_bytes())["packages"]
    declared = [  # some have no file
        f"{place} {package.get('version', '')}: {package.get('license', 'see its own file')}"
        for place, package in packages.items()
        if place and (stage / _APP / place).is_dir()
    ]
    return f"\n\n{'=' * 80}\n".join([_LICENCES_TITLE, "\n".join(declared), *sections]) + "\n"
