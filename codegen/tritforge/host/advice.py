"""Wording a remedy for the way in that was used: a launcher, a `tritforge` command, or Python.

Standard library only, since the launchers report faults before anything is installed.
"""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from tritforge.host.paths import ROOT, program

LAUNCHERS = {"setup": "setup_env.py", "run": "run_inference.py", "serve": "run_inference_server.py"}

# The flags of `setup` that are arguments of tritforge.setup() too.
_KEYWORDS = {
    "-md": "model",
    "-hr": "model",
    "-q": "quant",
    "--revision": "revision",
    "--embd-type": "embd_type",
    "--ternarize": "ternarize",
}


Option = tuple[str, str | Path | None]


@dataclass(frozen=True)
class WayIn:
    flags: Collection[str] | None = None  # of the command that was given; None where no command was
    launcher: bool = False
    python: bool = False
    model: str | None = None  # as that command named it
    kept_flags: Callable[[], list[str]] = list  # without which a set-up would change the present build


_way_in: ContextVar[WayIn] = ContextVar("way_in")


@contextmanager
def coming_in_by(way: WayIn) -> Iterator[None]:
    token = _way_in.set(way)
    try:
        yield
    finally:
        _way_in.reset(token)


def option(flag: str, value: str | Path | None = None) -> str:
    """One of `setup`'s flags as the user can give it: as it is, as a keyword, or within a whole command."""
    way = _way_in.get(WayIn())
    words = [flag] if value is None else [flag, str(value)]
    if way.python and flag in _KEYWORDS:
        return f"{_KEYWORDS[flag]}={True if value is None else str(value)!r}"
    if flag in ("-md", "-hr") and way.flags and flag not in way.flags and "-m" in way.flags:
        words[0] = "-m"
    if not way.python and (way.flags is None or words[0] in way.flags):
        return joined(words)
    model = ["-md", way.model] if way.model and flag not in ("-md", "-hr") else []
    return command("setup", *model, *words)


def set_up(*options: Option) -> str:
    """A whole set-up with these flags and their values."""
    if _way_in.get(WayIn()).python and all(flag in _KEYWORDS for flag, _ in options):
        return f"tritforge.setup({', '.join(option(*pair) for pair in options)})"
    words = [word for pair in options for word in pair if word is not None]
    return command("setup", *words, *_way_in.get(WayIn()).kept_flags())


def command(name: str, *words: str | Path) -> str:
    return f"`{command_line(name, *words)}`"


def command_line(name: str, *words: str | Path) -> str:
    """What to type. A clone's user may have neither `python` nor `tritforge` on the PATH."""
    beside_python = program(Path(sys.executable).parent, "tritforge")
    if _way_in.get(WayIn()).launcher and name in LAUNCHERS:
        start = ["python" if shutil.which("python") else "python3", shown(ROOT / LAUNCHERS[name])]
    elif _way_in.get(None) and not shutil.which("tritforge") and beside_python.exists():
        start = [shown(beside_python), name]
    else:
        start = ["tritforge", name]
    return joined([*start, *(shown(word) if isinstance(word, Path) else word for word in words)])


def joined(words: list[str]) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def shown(path: Path) -> str:
    """Relative to the working folder where it lies below it, and never mistaken for a flag."""
    path, here = path.absolute(), Path.cwd()
    short = str(path.relative_to(here) if path.is_relative_to(here) else path)
    return os.curdir + os.sep + short if short.startswith("-") else short
