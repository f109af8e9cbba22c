"""Building llama.cpp's tools into build/bin."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import cmake
import ninja

from tritforge.engine import chat_page
from tritforge.engine.installed import Built, built_tools, is_usable, read_stamp, sources_digest
from tritforge.engine.source import ensure_source
from tritforge.host.commands import run_logged
from tritforge.host.compilers import ANOTHER_COMPILER, Compilers
from tritforge.host.cpu import build_jobs, cpu_signature
from tritforge.host.files import digest, replacing
from tritforge.host.outputs import Log, Output
from tritforge.host.paths import KERNEL_LIBRARY, NATIVE, Home, program
from tritforge.host.progress import Advance, Reporter
from tritforge.host.stamps import Stamp

_NINJA = program(Path(ninja.BIN_DIR), "ninja")
_FLAG_VARIABLES = ("CFLAGS", "CXXFLAGS", "LDFLAGS")


@dataclass(frozen=True)
class EngineOptions:
    cmake_args: tuple[str, ...] = ()
    archive: Path | None = None
    keep: bool = False  # a usable build stays, whatever compilers and flags made it
    compilers: Compilers | None = None  # these two stand in for the environment's
    flags: dict[str, str] | None = None


def last_options(home: Home) -> EngineOptions:
    """The options of the present build, for commands that rebuild it without being asked to change it."""
    built = read_stamp(home)
    options = EngineOptions(tuple(built.cmake_args) if built else (), keep=True)
    # Any others would compile everything again. An outdated build has nothing left to save.
    if built and built.compilers and built.is_current and all(Path(c[0]).exists() for c in built.compilers):
        return replace(options, compilers=Compilers(*map(tuple, built.compilers)), flags=built.flags)
    return options


def ensure_engine(
    home: Home, tools: Iterable[str], compilers: Compilers, options: EngineOptions, reporter: Reporter
) -> bool:
    """Make build/bin hold these tools, and those it held before. Return whether anything was built."""
    built = read_stamp(home)
    tools = sorted({*tools, *built_tools(home)})
    flags = options.flags or {variable: os.environ.get(variable, "") for variable in _FLAG_VARIABLES}
    settings = digest(compilers.identity(), options.cmake_args, list(flags.values()))
    if built and (options.keep or built.settings == settings) and is_usable(home, tools):
        return False

    commands = [list(compilers.c), list(compilers.cxx)]
    wanted = Built(
        sources_digest(), cpu_signature(), settings, list(options.cmake_args), tools, commands, flags
    )
    source = ensure_source(home, options.archive, reporter)
    if chat_page.TARGET in tools:
        chat_page.ensure_chat_page(home, source, reporter)
    # CMake remembers paths and old options, so each set of them has its own folder.
    folder = home.output(Output.ENGINE_OBJECTS) / digest(
        source, NATIVE, cmake.CMAKE_BIN_DIR, wanted.cpu, settings
    )
    log = home.log(Log.ENGINE)
    log.unlink(missing_ok=True)
    with reporter.step("Configuring llama.cpp"):
        _configure(source, folder, wanted, log)
    with reporter.step("Building llama.cpp") as advance:
        _compile(folder, tools, log, advance)
    _publish(folder / "bin", home, wanted)
    return True


def _configure(source: Path, folder: Path, wanted: Built, log: Path) -> None:
    if Stamp.CONFIGURED.path(folder).exists():
        return  # ninja reruns CMake when its inputs change
    shutil.rmtree(folder, ignore_errors=True)  # an interrupted run caches failed checks as results
    run_logged(
        [
            program(Path(cmake.CMAKE_BIN_DIR), "cmake"),
            *("-S", NATIVE, "-B", folder, "-G", "Ninja"),
            f"-DCMAKE_MAKE_PROGRAM={_NINJA.as_posix()}",
            "-DCMAKE_BUILD_TYPE=Release",
            f"-DLLAMA_SOURCE={source.as_posix()}",
            f"-DTRITFORGE_KERNEL_LIBRARY={KERNEL_LIBRARY}",
            *wanted.cmake_args,
        ],
        log,
        "CMake could not configure llama.cpp",
        remedy="check CC, CXX and any CMake arguments",
        env=dict(zip(("CC", "CXX"), map(shlex.join, wanted.compilers), strict=True)) | wanted.flags,
    )
    Stamp.CONFIGURED.write(folder, {})


def _compile(folder: Path, tools: list[str], log: Path, advance: Advance) -> None:
    def follow(line: str) -> None:
        if counts := re.match(r"\[(\d+)/(\d+)\]", line):
            advance(int(counts[1]), int(counts[2]))

    run_logged(
        [_NINJA, "-C", folder, f"-j{build_jobs()}", *tools],
        log,
        "llama.cpp did not compile",
        remedy=ANOTHER_COMPILER,
        env={"NINJA_STATUS": "[%f/%t] "},
        on_line=follow,
    )


def _publish(outputs: Path, home: Home, built: Built) -> None:
    """Copy by renaming, which programs that are running survive. A failed build never gets this far."""
    Stamp.ENGINE.remove(home.bin)
    files = sorted(outputs.iterdir(), key=lambda file: -len(file.name))  # libx.so.1 before its links
    for file in files:
        with replacing(home.bin / file.name) as partial:
            shutil.copy2(file, partial, follow_symlinks=False)
    Stamp.ENGINE.write(home.bin, asdict(replace(built, files=[file.name for file in files])))
