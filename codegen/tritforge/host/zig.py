"""A compiler for a machine that has none: the ziglang package, which is Clang for every platform."""

import platform
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from tritforge.errors import DownloadError
from tritforge.host.commands import Command, run_logged
from tritforge.host.compilers import ANOTHER_COMPILER, Compilers, NoCompilerError, find_compilers
from tritforge.host.files import digest, write_if_changed
from tritforge.host.outputs import Log, Output
from tritforge.host.package_index import index_of_uv
from tritforge.host.paths import Home, program
from tritforge.host.platforms import HERE, Platform
from tritforge.host.progress import Reporter

VERSION = "0.17.1"

OLDEST_MACOS = "14.0"

_ZIGS_GLIBC = (2, 31)  # what it builds for unless it is told
_PROGRAMS = {
    "c": "int main(void) { return 0; }\n",
    "c++": "#include <string>\nint main() { return std::string().size(); }\n",
}


def obtain_compilers(home: Home, reporter: Reporter) -> Compilers:
    """The user's or the system's, and otherwise Zig, which is fetched if need be."""
    with suppress(NoCompilerError):
        return find_compilers()
    _announce(reporter)
    compilers = zig_compilers(home, HERE, reporter)
    compile_runtime(home, compilers, "c", reporter)
    return compilers


@cache
def _announce(reporter: Reporter) -> None:
    why = "CC and CXX name no compiler" if HERE.system == "Windows" else "No GCC or Clang was found"
    reporter.note(f"{why}, so the Clang in the Python package ziglang {VERSION} is used.")


def zig_compilers(home: Home, target: Platform, reporter: Reporter) -> Compilers:
    zig = str(find_zig(home) or _install(home, reporter))
    # With a level in every command, CMake's checks do not make Zig build a second runtime, for debugging.
    options = ("-target", zig_target(target), "-O2", "-g0")
    return Compilers((zig, "cc", *options), (zig, "c++", *options))


def find_zig(home: Home) -> Path | None:
    with suppress(metadata.PackageNotFoundError):
        if (package := metadata.distribution("ziglang")).version == VERSION:
            return program(Path(str(package.locate_file("ziglang"))), "zig")
    own = _own_copy(home)
    return own if own.is_file() else None


def zig_target(target: Platform) -> str:
    """Named in full, since Zig would otherwise use every instruction of this CPU in every kernel."""
    if target.system != "Linux":
        system = "windows-gnu" if target.system == "Windows" else f"macos.{OLDEST_MACOS}"
        return f"{target.architecture}-{system}"
    library, version = platform.libc_ver()
    if library != "glibc":
        return f"{target.architecture}-linux-musl"
    is_older = tuple(map(int, version.split("."))) < _ZIGS_GLIBC
    return f"{target.architecture}-linux-gnu" + f".{version}" * is_older


def compile_runtime(home: Home, compilers: Compilers, language: str, reporter: Reporter) -> None:
    """Zig builds its libraries at the first link, in silence. Here that is a step of its own."""
    source = (
        home.output(Output.ZIG) / f"{digest(compilers.identity(), language)}.{language.replace('+', 'p')}"
    )
    linked = source.with_suffix(".linked")
    if not compilers.zig or linked.exists():
        return
    write_if_changed(source, _PROGRAMS[language])
    command: Command = [*(compilers.c if language == "c" else compilers.cxx), source, "-o", linked]
    title = f"Compiling Zig's {language.upper()} runtime, which takes minutes the first time"
    with reporter.step(title) as advance, ThreadPoolExecutor(1) as pool:
        failure = "Zig could not link a program"
        linking = pool.submit(run_logged, command, home.log(Log.INSTALL), failure, remedy=ANOTHER_COMPILER)
        while wait([linking], 1).not_done:
            advance(0, 0)
        linking.result()


def _own_copy(home: Home) -> Path:
    return program(home.output(Output.ZIG) / VERSION / "ziglang", "zig")


def _install(home: Home, reporter: Reporter) -> Path:
    """Into the home, which leaves the user's environment as it is."""
    folder = _own_copy(home).parents[1]
    stage = folder.with_name("partial")
    shutil.rmtree(stage, ignore_errors=True)
    pip = [sys.executable, "-m", "pip", "install", "--no-input", "--no-user", "--no-compile"]
    with reporter.step("Downloading ziglang"):
        run_logged(
            [*pip, "--only-binary", ":all:", "--target", stage, f"ziglang=={VERSION}"],
            home.log(Log.INSTALL),
            "pip could not download the compiler ziglang",
            remedy=f"check the network, or {ANOTHER_COMPILER}",
            error=DownloadError,
            env=index_of_uv(),
        )
    shutil.rmtree(folder, ignore_errors=True)
    stage.rename(folder)
    return _own_copy(home)
