"""What someone needs to know of the machine and the build to reproduce a figure."""

import platform
import re
from dataclasses import dataclass
from pathlib import Path

from tritforge import __version__
from tritforge.engine.source import PIN
from tritforge.host.cpu import cpu_name, threads_in_words
from tritforge.host.paths import KERNEL_LIBRARY, Home


@dataclass(frozen=True)
class Conditions:
    cpu: str
    threads: int
    compiler: str
    isa: str
    system: str
    tritforge: str
    llama_cpp: str

    def __str__(self) -> str:
        return f"{self.cpu}, {threads_in_words(self.threads)}, {self.isa} kernels, {self.compiler}"


def find_conditions(home: Home, threads: int, isa: str) -> Conditions:
    system = f"{platform.system()} {platform.machine()}"
    compiler = _compiler_of(home.bin / KERNEL_LIBRARY)
    return Conditions(cpu_name(), threads, compiler, isa, system, __version__, PIN.llama_cpp_commit)


def _compiler_of(library: Path) -> str:
    """As signed in an ELF file, since today's CC may be another. Clang's files bear GCC's name too."""
    data = library.read_bytes()
    if clang := re.search(rb"clang version ([\d.]+)", data):
        return f"clang {clang[1].decode()}"
    if gcc := re.search(rb"GCC: \([^)\0]*\) ([\d.]+)", data):
        return f"GCC {gcc[1].decode()}"
    return "compiler unknown"
