"""Building llama.cpp's chat page with npm, for llama-server's build to embed."""

import shutil
from pathlib import Path

from tritforge.errors import BuildError
from tritforge.host.commands import run_logged
from tritforge.host.outputs import Log, Output
from tritforge.host.paths import Home, long_path
from tritforge.host.progress import Reporter

TARGET = "llama-ui"

_NODE = "Node.js 20.19 or newer"
_APP = Path("apps", "chat")


def find_npm() -> str | None:
    return shutil.which("node") and shutil.which("npm")


def require_npm() -> str:
    if not (npm := find_npm()):
        raise BuildError("the chat page is built with npm", remedy=f"install {_NODE}, or leave out --ui")
    return npm


def ensure_chat_page(home: Home, source: Path, reporter: Reporter) -> None:
    # llama.cpp's own build could run npm, but goes on without the page if that fails.
    page = source / "ui" / _APP / "dist"
    if page.is_dir():
        return
    npm, stage, log = require_npm(), home.output(Output.CHAT_PAGE_STAGE), home.log(Log.CHAT_PAGE)
    shutil.rmtree(stage, ignore_errors=True)
    try:
        shutil.copytree(long_path(source / "ui"), long_path(stage))
        with reporter.step("Downloading the chat page's packages"):
            # Some packages ask for Node.js 22, though the page builds with 20.19.
            run_logged(
                [npm, "ci", "--ignore-scripts", "--engine-strict=false", "--no-audit", "--no-fund"],
                log,
                "npm could not install the chat page's packages",
                remedy="check the network and run again",
                cwd=stage / _APP,
            )
        with reporter.step("Building the chat page"):
            for script in ("prepare", "build"):
                run_logged(
                    [npm, "run", script],
                    log,
                    "npm could not build the chat page",
                    remedy=f"install {_NODE}",
                    cwd=stage / _APP,
                )
        shutil.move(stage / _APP / "dist", page)
    finally:
        shutil.rmtree(long_path(stage), ignore_errors=True)  # half a gigabyte
