"""What the launchers do first: find the requirements, or install them into .venv and go on there.

This runs on a bare Python, so it and all that it imports use only the standard library. The Makefile
runs it with any python3, so Python 3.6 must be able to parse it.
"""

import tritforge.cli.python_check  # noqa: F401

# isort: split
import os
import re
import shutil
import sys
from importlib import metadata
from pathlib import Path

from tritforge.cli.faults import reporting_faults
from tritforge.host.commands import become, run_logged
from tritforge.host.files import digest, file_sha256
from tritforge.host.locking import locked
from tritforge.host.outputs import Log
from tritforge.host.paths import ROOT, Home, program
from tritforge.host.stamps import Stamp

VENV = ROOT / ".venv"
_PYTHON = program(VENV / ("Scripts" if sys.platform == "win32" else "bin"), "python")
_BEGUN = {"installed": None}


def launch(command: str) -> int:
    """Run a subcommand with the launcher's arguments, and return the exit status."""
    in_our_venv = Path(sys.prefix).resolve() == VENV.resolve() and Stamp.VENV.path(VENV).is_file()
    if _is_installed() if in_our_venv else has_requirements():
        from tritforge.cli.main import main

        return main(sys.argv[1:], launcher=command)

    def go_on_in_venv() -> None:
        ensure_venv()
        become([str(_PYTHON), *sys.argv])

    return reporting_faults(go_on_in_venv)


def has_requirements(listing: Path = ROOT / "requirements.txt") -> bool:
    for line in listing.read_text("utf-8").splitlines():
        line, _, marker = line.partition(";")  # which only ever names a platform
        name = re.match(r"[\w.-]+", line)
        if name and (not marker or f'"{sys.platform}"' in marker):
            try:
                version = _numbers(metadata.version(name[0]))
            except metadata.PackageNotFoundError:
                return False
            for operator, bound in re.findall(r"(>=|<)([\d.]+)", line):
                if (version >= _numbers(bound)) != (operator == ">="):
                    return False
    return True


def _numbers(version: str) -> list[int]:
    return [*map(int, re.findall(r"\d+", version)), 0, 0, 0][:3]


def _wanted() -> dict[str, str]:
    files = [file_sha256(ROOT / name) for name in ("requirements.txt", "pyproject.toml")]
    return {"installed": digest(ROOT, files)}


def _is_installed() -> bool:
    return Stamp.VENV.read(VENV) == _wanted() and _PYTHON.exists()


def ensure_venv() -> None:
    if _is_installed():
        return
    with locked(
        ROOT / ".venv.lock", lambda: print("Waiting for another install to finish...", file=sys.stderr)
    ):
        if _is_installed():
            return
        print(f"Installing tritforge's requirements into {VENV} ...", file=sys.stderr)
        log = Home.find().log(Log.INSTALL)
        # pip cannot mend a first install that was killed. A .venv that was there before is never removed.
        if Stamp.VENV.read(VENV) == _BEGUN:
            shutil.rmtree(VENV)
        if not VENV.exists():
            Stamp.VENV.write(VENV, _BEGUN)
        no_venv, remedy = f"Python could not create {VENV}", "on Debian and Ubuntu, install python3-venv"
        if not _PYTHON.exists():
            for link in _PYTHON.parent.glob("python*"):
                link.unlink()  # to a Python that has been removed
            run_logged([sys.executable, "-m", "venv", VENV], log, no_venv, remedy=remedy)
        elif not program(_PYTHON.parent, "pip3").exists():  # uv made it
            run_logged([_PYTHON, "-m", "ensurepip"], log, no_venv, remedy=remedy)
        run_logged(
            [_PYTHON, "-I", "-m", "pip", "install", "--no-input", "--no-user", "-e", ROOT],
            log,
            "pip could not install the requirements",
            remedy="check the network and run again",
        )
        # Python before 3.12.4 reads this file in Windows' old code page, so it must hold no absolute path.
        for link in VENV.glob("Lib/site-packages/*tritforge.pth"):
            link.write_text(os.path.relpath(ROOT / "codegen", link.parent), "ascii")
        Stamp.VENV.write(VENV, _wanted())


if __name__ == "__main__":
    sys.exit(reporting_faults(ensure_venv))
