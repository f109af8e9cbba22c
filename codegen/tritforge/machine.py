"""The CPU and the compilers of this machine."""

import ctypes
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from tritforge.errors import BuildError
from tritforge.files import digest

_INSTALL = "install one (apt install g++, dnf install gcc-c++, xcode-select --install) or set CC and CXX"
_WINDOWS_FEATURES = {"asimd": 19, "avx2": 40, "asimddp": 43}
_C_AND_CXX = (("clang", "clang++"), ("gcc", "g++"), ("cc", "c++"))


@dataclass(frozen=True)
class Compilers:
    """Command lines, since CC may be "ccache gcc"."""

    c: tuple[str, ...]
    cxx: tuple[str, ...]

    def identity(self) -> str:
        """Changes when a compiler is replaced or upgraded."""
        words = (*self.c, *self.cxx)
        programs = [Path(found).stat() for word in words if (found := shutil.which(word))]
        return digest(words, [(program.st_size, program.st_mtime_ns) for program in programs])

    def version(self) -> str:
        said = subprocess.run([*self.c, "--version"], capture_output=True, errors="replace").stdout
        return said.partition("\n")[0]


def find_compilers() -> Compilers:
    """The compilers that CC and CXX name. One of them alone implies its sibling."""
    c, cxx = _from_environment("CC"), _from_environment("CXX")
    cxx = cxx or _sibling(c, 0) or _first_found("c++", "g++", "clang++")
    if not cxx:
        raise BuildError(f"no C++ compiler was found; {_INSTALL}")
    c = c or _sibling(cxx, 1) or _first_found("cc", "gcc", "clang")
    if not c:
        raise BuildError(f"no C compiler was found; {_INSTALL}")
    return Compilers(c, cxx)


def _from_environment(variable: str) -> tuple[str, ...]:
    value = os.environ.get(variable, "").strip()
    if not value:
        return ()
    try:
        program, *arguments = [value] if shutil.which(value) else shlex.split(value)
    except ValueError as error:
        raise BuildError(f"{variable}={value} is no command line ({error}); correct or unset it") from None
    found = _first_found(program)
    if not found:
        raise BuildError(f"the compiler {variable}={value} was not found; install it or unset {variable}")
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


@cache
def cpu_features() -> frozenset[str]:
    """This CPU's vector extensions, as Linux spells them."""
    if sys.platform == "darwin" and platform.machine() == "arm64":
        listed = "asimd asimddp"  # every Apple processor
    elif sys.platform == "darwin":
        listed = subprocess.getoutput("/usr/sbin/sysctl -n machdep.cpu.leaf7_features").lower()
    elif sys.platform == "win32":
        present = ctypes.windll.kernel32.IsProcessorFeaturePresent
        listed = " ".join(name for name, number in _WINDOWS_FEATURES.items() if present(number))
    else:
        listed = _cpu_info("flags") or _cpu_info("Features")
    return frozenset(re.findall(r"\b(?:avx|amx|sse|fma|f16c|bmi|asimd|sve|sme(?!p)|i8mm|bf16)\w*", listed))


def cpu_name() -> str:
    """As plain text of at most 80 characters. ARM processors give only the number of their design."""
    if sys.platform == "darwin":
        name = subprocess.getoutput("/usr/sbin/sysctl -n machdep.cpu.brand_string")
    elif sys.platform == "win32":
        name = platform.processor()
    else:
        name = _cpu_info("model name") or f"{platform.machine()} {_cpu_info('CPU part')}"
        if family := _cpu_info("cpu family"):  # a virtual machine may call any generation "AMD EPYC"
            name += f" (family {family} model {_cpu_info('model')})"
    return " ".join(re.sub(r"[^!-~]", " ", name).split())[:80]


def _cpu_info(field: str) -> str:
    info = Path("/proc/cpuinfo")
    line = re.search(rf"^{field}\s*: *(.*)$", info.read_text() if info.exists() else "", re.M)
    return line[1] if line else ""


def cpu_signature() -> str:
    """Changes when a native build might no longer run: a folder shared between machines, a moved disk."""
    return digest(platform.system(), platform.machine(), sorted(cpu_features()))


def cache_bytes() -> int:
    """All the caches together, where Linux lists them. A shared one is listed under each of its CPUs."""
    sizes = {}
    for size in Path("/sys/devices/system/cpu").glob("cpu[0-9]*/cache/index*/size"):
        sharers = size.with_name("shared_cpu_list").read_text()
        sizes[size.parent.name, sharers] = int(size.read_text().strip().removesuffix("K")) << 10
    return sum(sizes.values())


def usable_cores(system: Path = Path("/sys")) -> int:
    """The physical cores that this process may use, given its affinity and its container's CPU quota."""
    if not hasattr(os, "sched_getaffinity"):
        return psutil.cpu_count(logical=False) or 1
    cores = set()
    for cpu in os.sched_getaffinity(0):
        siblings = system / f"devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
        cores.add(siblings.read_text() if siblings.exists() else str(cpu))
    return max(1, min([len(cores), *_cpu_quotas(system / "fs/cgroup")]))


def threads_in_words(threads: int) -> str:
    return f"{threads} thread{'s' * (threads > 1)}"


def _cpu_quotas(cgroups: Path) -> list[int]:
    """Whole CPUs allowed by each control group that holds this process. More threads would be throttled."""
    membership = Path("/proc/self/cgroup")
    own = re.search(r"^0::/(.*)$", membership.read_text(), re.M) if membership.exists() else None
    group = Path(own[1] if own else "")
    limits = [[cgroups / folder / "cpu.max"] for folder in (group, *group.parents)]
    limits.append([cgroups / "cpu/cpu.cfs_quota_us", cgroups / "cpu/cpu.cfs_period_us"])
    quotas = []
    for files in limits:
        if all(file.exists() for file in files):
            quota, period = " ".join(file.read_text() for file in files).split()
            if quota.isdigit():
                quotas.append(int(quota) // int(period))
    return quotas


def build_jobs() -> int:
    """How many compilers to run at once. One may take a gigabyte."""
    asked = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", "")
    if asked.isdigit() and int(asked):
        return int(asked)
    return max(1, min(usable_cores() + 1, psutil.virtual_memory().available >> 30))
