"""This machine's CPU, and how much of it this process may use."""

import os
import re
import sys
from functools import cache
from pathlib import Path

import psutil

from tritforge.host import macos, windows
from tritforge.host.files import digest
from tritforge.host.platforms import HERE

_MEMBERSHIP = Path("/proc/self/cgroup")
_LEAST_CAPACITY = 0.6  # of the fastest core's; a phone's middle cores have more, and its little ones less


@cache
def cpu_features() -> frozenset[str]:
    """This CPU's vector extensions, as Linux spells them."""
    if HERE.system == "Darwin":
        listed = macos.features()
    elif sys.platform == "win32":
        listed = windows.features()
    else:
        listed = _cpu_info("flags") or _cpu_info("Features")
    return frozenset(re.findall(r"\b(?:avx|amx|sse|fma|f16c|bmi|asimd|sve|sme(?!p)|i8mm|bf16)\w*", listed))


def cpu_name() -> str:
    """As plain text of at most 80 characters. ARM processors give only the number of their design."""
    if HERE.system == "Darwin":
        name = macos.sysctl().get("machdep.cpu.brand_string", "")
    elif sys.platform == "win32":
        name = windows.cpu_name()
    else:
        name = _cpu_info("model name") or f"{HERE.architecture} {_cpu_info('CPU part')}"
        if family := _cpu_info("cpu family"):  # a virtual machine may call any generation "AMD EPYC"
            name += f" (family {family} model {_cpu_info('model')})"
    return " ".join(re.sub(r"[^!-~]", " ", name).split())[:80]


def _cpu_info(field: str) -> str:
    info = Path("/proc/cpuinfo")
    line = re.search(rf"^{field}\s*: *(.*)$", info.read_text() if info.exists() else "", re.M)
    return line[1] if line else ""


def cpu_signature() -> str:
    """Changes when a native build might no longer run: a folder shared between machines, a moved disk."""
    return digest(HERE.system, HERE.architecture, sorted(cpu_features()))


def cache_bytes() -> int:
    """All the caches together, where Linux lists them. A shared one is listed under each of its CPUs."""
    sizes = {}
    for size in Path("/sys/devices/system/cpu").glob("cpu[0-9]*/cache/index*/size"):
        sharers = size.with_name("shared_cpu_list").read_text()
        sizes[size.parent.name, sharers] = int(size.read_text().strip().removesuffix("K")) << 10
    return sum(sizes.values())


def usable_threads(system: Path = Path("/sys")) -> int:
    """The logical CPUs that this process may use, given its affinity and its container's CPU quota."""
    if not hasattr(os, "sched_getaffinity"):
        return psutil.cpu_count() or 1
    return _within_quota(len(os.sched_getaffinity(0)), system)


def usable_cores(system: Path = Path("/sys")) -> int:
    """The physical cores among them."""
    if not hasattr(os, "sched_getaffinity"):
        return psutil.cpu_count(logical=False) or 1
    return _cores_of(os.sched_getaffinity(0), system)


def fast_cores(system: Path = Path("/sys")) -> int:
    """The usable cores without the efficiency cores, for which the others would wait at every barrier."""
    if HERE.system == "Darwin":
        return macos.fast_cores() or usable_cores(system)
    if not hasattr(os, "sched_getaffinity"):
        return usable_cores(system)
    # Intel lists its efficiency cores, and ARM gives each core a capacity.
    atoms = {
        cpu
        for span in ",".join(_words(system / "devices/cpu_atom/cpus")).split(",")
        if span
        for cpu in range(int(span.partition("-")[0]), int(span.rpartition("-")[2]) + 1)
    }
    capacities = {
        cpu: int((_words(system / f"devices/system/cpu/cpu{cpu}/cpu_capacity") or ["1"])[0])
        for cpu in os.sched_getaffinity(0) - atoms or os.sched_getaffinity(0)
    }
    least = _LEAST_CAPACITY * max(capacities.values())
    return _cores_of({cpu for cpu, capacity in capacities.items() if capacity >= least}, system)


def _cores_of(cpus: set[int], system: Path) -> int:
    cores = set()
    for cpu in cpus:
        siblings = system / f"devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
        cores.add(siblings.read_text() if siblings.exists() else str(cpu))
    return _within_quota(len(cores), system)


def _within_quota(count: int, system: Path) -> int:
    return max(1, min([count, *_cpu_quotas(system / "fs/cgroup")]))


def threads_in_words(threads: int) -> str:
    return f"{threads} thread{'s' * (threads > 1)}"


def _cpu_quotas(cgroups: Path) -> list[int]:
    """Whole CPUs allowed by each control group that holds this process. More threads would be throttled."""
    quotas = []
    for group in _control_groups(cgroups, "cpu"):
        words = _words(group / "cpu.max", group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if words and words[0].isdigit():
            quotas.append(int(words[0]) // int(words[1]))
    return quotas


def available_memory(system: Path = Path("/sys")) -> int:
    """The bytes that this process can still take, given the machine's memory and its container's limit."""
    rooms = [psutil.virtual_memory().available]
    for group in _control_groups(system / "fs/cgroup", "memory"):
        limits = _words(group / "memory.max", group / "memory.high", group / "memory.limit_in_bytes")
        used = sum(map(int, _words(group / "memory.current", group / "memory.usage_in_bytes")))
        words = _words(group / "memory.stat")
        stat = dict(zip(words[::2], map(int, words[1::2]), strict=True))
        # Cached files count as used, but give way. Version 1 counts the groups below only under "total_".
        cached = sum(
            stat.get(f"total_{kind}", stat.get(kind, 0)) for kind in ("active_file", "inactive_file")
        )
        rooms += [int(limit) - used + cached for limit in limits if limit.isdigit()]
    return max(0, min(rooms))


def _control_groups(cgroups: Path, controller: str) -> list[Path]:
    """Where the groups that hold this process would be, in version 2's one tree and in version 1's own."""
    # Each line is number:controllers:/group, and version 2's names no controller.
    lines = re.findall(r"^\d+:(.*?):/(.*)$", _MEMBERSHIP.read_text() if _MEMBERSHIP.exists() else "", re.M)
    own = {name: group for names, group in lines for name in names.split(",")}
    groups = {tree: Path(own.get(tree, "")) for tree in ("", controller)}
    return [cgroups / tree / folder for tree, group in groups.items() for folder in (group, *group.parents)]


def _words(*files: Path) -> list[str]:
    return [word for file in files if file.exists() for word in file.read_text().split()]


def build_jobs() -> int:
    """How many compilers to run at once. One may take a gigabyte."""
    asked = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", "")
    if asked.isdigit() and int(asked):
        return int(asked)
    return max(1, min(usable_cores() + 1, available_memory() >> 30))
