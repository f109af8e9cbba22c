"""The systems that the engine is built for. Standard library only."""

import os
import sys
import sysconfig
from typing import NamedTuple

_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}


class Platform(NamedTuple):
    system: str  # as Python and CMake spell it
    architecture: str  # as compilers do

    @property
    def processor(self) -> str:
        """As the system itself spells it."""
        own = {
            ("Windows", "x86_64"): "AMD64",
            ("Windows", "aarch64"): "ARM64",
            ("Darwin", "aarch64"): "arm64",
        }
        return own.get(self, self.architecture)

    @property
    def program_suffix(self) -> str:
        return ".exe" if self.system == "Windows" else ""

    @property
    def library_suffix(self) -> str:
        return {"Darwin": ".dylib", "Windows": ".dll"}.get(self.system, ".so")

    @property
    def kernel_library(self) -> str:
        return "libtritforge-kernels" + self.library_suffix


def platform_of(system: str, machine: str) -> Platform:
    return Platform(system, _ARCHITECTURES.get(machine.lower(), machine.lower()))


if sys.platform == "win32":  # where the module `platform` is slow
    HERE = platform_of("Windows", sysconfig.get_platform().removeprefix("win-"))
else:
    HERE = platform_of(os.uname().sysname, os.uname().machine)
