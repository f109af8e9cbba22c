"""Builds that this Python cannot load, and so cannot self-check: sanitized, or for another architecture."""

import os
import shutil
from pathlib import Path

from tritforge.engine.build import EngineOptions, ensure_engine
from tritforge.engine.source import ARCHIVE_VARIABLE, cached_archive
from tritforge.host.outputs import Log, Output
from tritforge.host.paths import Home
from tritforge.host.progress import SILENT
from tritforge.kernels.build import compile_library
from tritforge.kernels.plan import make_plan

# The tests build here, so that the developer's own build/bin keeps its compiler, options and tiles.
TEST_HOME = Home.find(root=Home.find().output(Output.TEST_BUILD))


def pinned_archive():
    """The copy that the tests' build came from. pip would take a bare name for a package's."""
    return Path(os.environ.get(ARCHIVE_VARIABLE) or cached_archive(TEST_HOME)).absolute()


def put_kernels(home, compilers, isa):
    log = home.log(Log.KERNELS)
    library = compile_library(
        make_plan(isa, []), compilers, home.output(Output.KERNEL_OBJECTS), log, lambda *done: None
    )
    shutil.copy(library, home.bin)


def build_aside(folder, target, compilers, isa, cmake_args):
    """In a home below build/, which is kept for the next run."""
    home = Home.find(root=folder)
    ensure_engine(home, [target], compilers, EngineOptions(tuple(cmake_args), pinned_archive()), SILENT)
    put_kernels(home, compilers, isa)
    return home
