"""Building llama.cpp's tools into build/bin."""

import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import cmake
import ninja

from tritforge.engine.installed import Built, built_tools, is_usable, read_stamp, sources_digest
from tritforge.engine.source import ensure_source
from tritforge.host.commands import run_logged
from tritforge.host.compilers import ANOTHER_COMPILER, Compilers
from tritforge.host.cpu import build_jobs, cpu_signature
from tritforge.host.files import digest, replacing
from tritforge.host.outputs import Log, Output
from tritforge.host.paths import NATIVE, Home, program
from tritforge.host.platforms import HERE, Platform
from tritforge.host.progress import Advance, Reporter
from tritforge.host.stamps import Stamp
from tritforge.host.zig import compile_runtime

_NINJA = program(Path(ninja.BIN_DIR), "ninja")
_BY_PRODUCT = re.compile(r"\.(a$|lib$|pdb$|tmp)")
_FLAG_VARIABLES = ("CFLAGS", "CXXFLAGS", "LDFLAGS")


@dataclass(frozen=True)
class EngineOptions:
    cmake_args: tuple[str, ...] = ()
    archive: Path | None = None
    keep: bool = False  # a usable build stays, whatever compilers and flags made it
    compilers: Compilers | None = None  # these two stand in for the environment's
    flags: dict[str, str] | None = None
    platform: Platform = HERE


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
    flags, settings = _settings(compilers, options)
    if built and (options.keep or built.settings == settings) and is_usable(home, tools):
        return False

    commands = [list(compilers.c), list(compilers.cxx)]
    wanted = Built(
        sources_digest(), cpu_signature(), settings, list(options.cmake_args), tools, commands, flags, []
    )
    publish(compile_targets(home, tools, compilers, options, reporter), home, wanted)
    return True


def compile_targets(
    home: Home,
    targets: list[str],
    compilers: Compilers,
    options: EngineOptions,
    reporter: Reporter,
    title: str = "llama.cpp",
    remedy: str = "",
) -> list[Path]:
    """Return the programs and libraries that the build then holds. `remedy` replaces the usual ones."""
    flags, settings = _settings(compilers, options)
    source = ensure_source(home, options.archive, reporter)
    # CMake remembers paths and old options, so each set of them has its own folder.
    folder = home.output(Output.ENGINE_OBJECTS) / digest(
        source, NATIVE, cmake.CMAKE_BIN_DIR, cpu_signature(), settings
    )
    log = home.log(Log.ENGINE)
    log.unlink(missing_ok=True)
    compile_runtime(home, compilers, "c++", reporter)
    with reporter.step(f"Configuring {title}"):
        arguments = [*_toolchain(compilers, options.platform), *options.cmake_args]
        _configure(source, folder, arguments, flags, log, remedy)
    with reporter.step(f"Building {title}") as advance:
        _compile(folder, targets, log, advance, remedy)
    return [file for file in sorted((folder / "bin").iterdir()) if not _BY_PRODUCT.match(file.suffix)]


def _settings(compilers: Compilers, options: EngineOptions) -> tuple[dict[str, str], str]:
    flags = options.flags or {variable: os.environ.get(variable, "") for variable in _FLAG_VARIABLES}
    return flags, digest(compilers.identity(), options.cmake_args, list(flags.values()))


def _toolchain(compilers: Compilers, platform: Platform) -> list[str]:
    def listed(command: tuple[str, ...]) -> str:
        return ";".join([Path(command[0]).as_posix(), *command[1:]])

    settings = {
        "CMAKE_C_COMPILER": listed(compilers.c),
        "CMAKE_CXX_COMPILER": listed(compilers.cxx),
        "TRITFORGE_KERNEL_LIBRARY": platform.kernel_library,
    }
    # ggml also finds these outside the PATH, and then runs them by their bare names.
    if not any(map(shutil.which, ("ccache", "sccache"))):
        settings |= {"GGML_CCACHE": "OFF"}
    if platform != HERE:
        settings |= {"CMAKE_SYSTEM_NAME": platform.system, "CMAKE_SYSTEM_PROCESSOR": platform.processor}
    if zig := compilers.zig:
        tools = ("AR", "RANLIB", "RC_COMPILER", "INSTALL_NAME_TOOL")  # or CMake would look for them
        settings |= {f"CMAKE_{tool}": zig.as_posix() for tool in tools}
        settings |= {"TRITFORGE_ZIG": zig.resolve().parent.as_posix()}
        settings |= {"GGML_OPENMP": "OFF", "GGML_ACCELERATE": "OFF"}  # Zig has neither
        if HERE.system == "Darwin":  # where git, without Apple's tools, opens a dialog
            settings |= dict.fromkeys(("GIT_EXE", "GIT_EXECUTABLE"), "/usr/bin/false")
    return [f"-D{name}={value}" for name, value in settings.items()]


def _configure(
    source: Path, folder: Path, arguments: list[str], flags: dict[str, str], log: Path, remedy: str
) -> None:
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
            *arguments,
        ],
        log,
        "CMake could not configure llama.cpp",
        remedy=remedy or "check CC, CXX and any CMake arguments",
        env=flags,
    )
    Stamp.CONFIGURED.write(folder, {})


def _compile(folder: Path, tools: list[str], log: Path, advance: Advance, remedy: str) -> None:
    def follow(line: str) -> None:
        if counts := re.match(r"\[(\d+)/(\d+)\]", line):
            advance(int(counts[1]), int(counts[2]))

    run_logged(
        [_NINJA, "-C", folder, f"-j{build_jobs()}", *tools],
        log,
        "llama.cpp did not compile",
        remedy=remedy or ANOTHER_COMPILER,
        env={"NINJA_STATUS": "[%f/%t] "},
        on_line=follow,
    )


def publish(files: list[Path], home: Home, built: Built) -> None:
    """Copy by renaming, which programs that are running survive. A failed build never gets this far."""
    Stamp.ENGINE.remove(home.bin)
    for file in files:
        with replacing(home.bin / file.name) as partial:
            shutil.copy2(file, partial)
    Stamp.ENGINE.write(home.bin, asdict(replace(built, files=[file.name for file in files])))
