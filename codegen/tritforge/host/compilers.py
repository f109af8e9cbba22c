"""The C and C++ compilers of this machine."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tritforge.errors import BuildError
from tritforge.host.files import digest

ANOTHER_COMPILER = "name GCC 9, Clang 10 or a newer one in CC and CXX"

_INSTALL = "install one (apt install g++, dnf install gcc-c++, xcode-select --install) or set CC and CXX"
_C_AND_CXX = (("clang", "clang++"), ("gcc", "g++"), ("cc", "c++"))


@dataclass(frozen=True)
class Compilers:
    """Command lines, since CC may be "ccache gcc"."""

    c: tuple[str, ...]
    cxx: tuple[str, ...]

    @property
    def zig(self) -> Path | None:
        """Zig's program, if that is the compiler."""
        return Path(self.c[0]) if Path(self.c[0]).stem == "zig" else None

    def spelled(self, flags: Sequence[str]) -> list[str]:
        """Zig names an ARM architecture as a feature of a generic CPU."""

        def for_zig(version: re.Match[str]) -> str:
            return f"-mcpu=generic+v{version[1].replace('.', '_')}a"

        return [re.sub(r"^-march=armv([\d.]+)-a", for_zig, flag) if self.zig else flag for flag in flags]

    def identity(self) -> str:
        """Changes when a compiler is replaced or upgraded."""
        words = (*self.c, *self.cxx)
        programs = [Path(found).stat() for word in words if (found := shutil.which(word))]
        return digest(words, [(program.st_size, program.st_mtime_ns) for program in programs])

    def version(self) -> str:
        said = subprocess.run([*self.c, "--version"], capture_output=True, errors="replace").stdout
        return said.partition("\n")[0]


class NoCompilerError(BuildError):
    """None is named, and the system has none."""


def find_compilers() -> Compilers:
    """The compilers that CC and CXX name, or else the system's. One of them alone implies its sibling."""
    c, cxx = _from_environment("CC"), _from_environment("CXX")
    if not (c or cxx or _system_has_compilers()):
        raise NoCompilerError("no C++ compiler was found", remedy=_INSTALL)
    cxx = cxx or _sibling(c, 0) or _first_found("c++", "g++", "clang++")
    if not cxx:
        raise BuildError("no C++ compiler was found", remedy=_INSTALL)
    c = c or _sibling(cxx, 1) or _first_found("cc", "gcc", "clang")
    if not c:
        raise BuildError("no C compiler was found", remedy=_INSTALL)
    return Compilers(c, cxx)


def _system_has_compilers() -> bool:
    if sys.platform == "win32":
        return False  # what is on its PATH may be for 32 bits, or need Visual Studio
    found = _first_found("c++", "g++", "clang++")
    if sys.platform == "darwin" and found == ("/usr/bin/c++",):  # without Apple's tools it opens a dialog
        return subprocess.run(["/usr/bin/xcode-select", "-p"], capture_output=True).returncode == 0
    return bool(found)


def _from_environment(variable: str) -> tuple[str, ...]:
    value = os.environ.get(variable, "").strip()
    if not value:
        return ()
    try:
        program, *arguments = [value] if shutil.which(value) else shlex.split(value.replace(os.sep, "/"))
    except ValueError as error:
        raise BuildError(
            f"{variable}={value} is no command line ({error})", remedy="correct or unset it"
        ) from None
    found = _first_found(program)
    if not found:
        raise BuildError(
            f"the compiler {variable}={value} was not found", remedy=f"install it or unset {variable}"
        )
    return (*found, *arguments)


def _sibling(compiler: tuple[str, ...], side: int) -> tuple[str, ...]:
    """The C++ compiler beside a C compiler (side 0), or the reverse: clang-18 gives clang++-18."""
    if len(compiler) == 1:
        path = Path(compiler[0])
        for names in _C_AND_CXX:
            if names[side] in path.name:
                return _first_found(str(path.with_name(path.name.replace(names[side], names[1 - side]))))
    return ()


def _first_found(*programs: str) -> tuple[str, ...]:
    return next(((str(Path(found).absolute()),) for name in programs if (found := shutil.which(name))), ())
