"""How much of the machine a process may use, and which of its cores are fast."""

import sys
from functools import partial
from types import SimpleNamespace

import pytest

from tritforge.host import cpu

GB = 1 << 30
VERSION_2 = "0::/pod/job\n"
VERSION_1 = "5:memory:/pod/job\n4:cpu,cpuacct:/pod/job\n0::/\n"


@pytest.fixture
def container(tmp_path, monkeypatch):
    """On a host with 64 cores and 100 GB free."""
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: set(range(64)), raising=False)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=100 * GB))
    monkeypatch.setattr(cpu, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.delenv("CMAKE_BUILD_PARALLEL_LEVEL", raising=False)
    for name in ("available_memory", "usable_cores"):
        monkeypatch.setattr(cpu, name, partial(getattr(cpu, name), tmp_path))

    def enter(membership, files):
        (tmp_path / "membership").write_text(membership)
        for name, content in files.items():
            path = tmp_path / "fs/cgroup" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{content}\n")

    return enter


@pytest.mark.parametrize(
    ("membership", "files", "gigabytes"),
    [
        ("", {}, 100),
        ("0::/\n", {"memory.max": "max", "memory.current": GB}, 100),
        ("0::/\n", {"memory.max": 2 * GB, "memory.current": 0}, 2),
        ("0::/\n", {"memory.max": "max", "memory.high": 2 * GB, "memory.current": 3 * GB}, 0),
        (
            VERSION_2,
            {"pod/job/memory.max": 9 * GB, "pod/memory.max": 8 * GB, "pod/memory.current": 5 * GB},
            3,
        ),
        (
            VERSION_2,
            {
                "pod/job/memory.max": 8 * GB,
                "pod/job/memory.current": 8 * GB,
                "pod/job/memory.stat": f"anon {3 * GB}\nactive_file {GB}\ninactive_file {4 * GB}",
            },
            5,
        ),
        (VERSION_1, {"memory/memory.limit_in_bytes": 2 * GB}, 2),
        (
            VERSION_1,
            {
                "memory/memory.limit_in_bytes": 9223372036854771712,
                "memory/pod/memory.limit_in_bytes": 8 * GB,
                "memory/pod/memory.usage_in_bytes": 7 * GB,
                "memory/pod/memory.stat": f"inactive_file 0\ntotal_inactive_file {3 * GB}",
            },
            4,
        ),
    ],
)
def test_compilers_are_counted_from_the_containers_memory(container, membership, files, gigabytes):
    container(membership, files)
    assert cpu.available_memory() == gigabytes * GB
    assert cpu.build_jobs() == max(1, min(gigabytes, 65))


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        (VERSION_2, {"pod/cpu.max": "300000 100000", "pod/job/cpu.max": "max 100000"}, 3),
        (VERSION_1, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
        (VERSION_1, {"cpu/pod/cpu.cfs_quota_us": 200000, "cpu/pod/cpu.cfs_period_us": 100000}, 2),
    ],
)
def test_a_quota_of_any_enclosing_group_limits_the_cores(container, membership, files, cores):
    container(membership, files)
    assert cpu.usable_cores() == cores


def _siblings(pairs):
    return {f"system/cpu/cpu{cpu}/topology/thread_siblings_list": cpu // 2 for cpu in range(2 * pairs)}


def _capacities(*capacities):
    return {f"system/cpu/cpu{cpu}/cpu_capacity": capacity for cpu, capacity in enumerate(capacities)}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /sys")
@pytest.mark.parametrize(
    ("allowed", "devices", "fast", "cores"),
    [
        (range(8), _siblings(4), 4, 4),
        (range(20), {**_siblings(6), "cpu_atom/cpus": "12-19"}, 6, 14),  # Alder Lake
        (range(20), {**_siblings(6), "cpu_atom/cpus": "12-17,18,19"}, 6, 14),
        (range(12, 16), {**_siblings(6), "cpu_atom/cpus": "12-19"}, 4, 4),  # confined to the slow ones
        (range(8), _capacities(*[414] * 4, *[1024] * 4), 4, 8),  # RK3588
        (range(8), _capacities(*[280] * 3, *[855] * 4, 1024), 5, 8),  # a phone
    ],
)
def test_efficiency_cores_and_hyper_threads_are_left_out(
    container, tmp_path, monkeypatch, allowed, devices, fast, cores
):
    container("", {})
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: set(allowed))
    for name, content in devices.items():
        path = tmp_path / "devices" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{content}\n")
    assert (cpu.fast_cores(tmp_path), cpu.usable_cores()) == (fast, cores)
    assert cpu.usable_threads(tmp_path) == len(allowed)
