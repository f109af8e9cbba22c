"""Builds that this Python cannot load, and so cannot self-check: sanitized, or for another architecture."""

import os
import shutil
from pathlib import Path

from tritforge.engine.build import EngineOptions, ensure_engine
from tritforge.engine.source import ARCHIVE_VARIABLE, PIN
from tritforge.host.paths import Home
from tritforge.host.progress import SILENT
from tritforge.kernels.build import compile_library
from tritforge.kernels.plan import make_plan


def pinned_archive():
    """The copy that the checkout's own build came from."""
    return Path(os.environ.get(ARCHIVE_VARIABLE) or Home.find().build / "downloads" / PIN.archive)


def put_kernels(home, compilers, isa):
    log = home.logs / "kernels.log"
    library = compile_library(make_plan(isa, []), compilers, home.build / "kernels", log, lambda *done: None)
    shutil.copy(library, home.bin)


def build_aside(name, target, compilers, isa, cmake_args):
    """In a home below build/, which is kept for the next run."""
    home = Home.find(root=Home.find().build / name)
    ensure_engine(home, [target], compilers, EngineOptions(tuple(cmake_args), pinned_archive()), SILENT)
    put_kernels(home, compilers, isa)
    return home
