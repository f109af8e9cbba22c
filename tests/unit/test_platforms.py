"""The branches for macOS, Windows, Zig and GPUs, on what those systems say."""

import subprocess
from types import SimpleNamespace

import pytest

from tritforge.engine import build
from tritforge.errors import BuildError
from tritforge.host import compilers, cpu, gpus, macos, zig
from tritforge.host.compilers import Compilers
from tritforge.host.paths import Home
from tritforge.host.platforms import Platform, platform_of
from tritforge.host.progress import SILENT
from tritforge.targets import ISAS, best_on_this_cpu

MAC, WINDOWS = Platform("Darwin", "aarch64"), Platform("Windows", "x86_64")


def apple(name, i8mm, *levels):
    """The keys that we read, with the values that owners of these machines have published."""
    lines = ["hw.optional.arm64: 1", "hw.optional.arm.FEAT_DotProd: 1", f"hw.optional.arm.FEAT_I8MM: {i8mm}"]
    for number, (kind, cores) in enumerate(levels):
        lines += [f"hw.perflevel{number}.physicalcpu: {cores}"] + [
            f"hw.perflevel{number}.name: {kind}"
        ] * bool(kind)
    return "\n".join([*lines, f"hw.nperflevels: {len(levels)}", f"machdep.cpu.brand_string: {name}\n"])


INTEL = """\
hw.physicalcpu: 8
machdep.cpu.brand_string: Intel(R) Core(TM) i9-9880H CPU @ 2.30GHz
machdep.cpu.features: FPU SSE SSE2 SSE3 FMA SSE4.1 SSE4.2 AVX1.0 F16C
machdep.cpu.leaf7_features: BMI1 AVX2 SMEP BMI2
"""
ICE_LAKE = INTEL.replace("BMI2", "BMI2 AVX512F AVX512BW AVX512VL AVX512VNNI")
ROSETTA = (
    apple("Apple M2", 1, ("Performance", 4)) + "sysctl.proc_translated: 1\nmachdep.cpu.features: SSE SSE2\n"
)


@pytest.fixture
def mac(monkeypatch):
    def answer(said):
        monkeypatch.setattr(
            subprocess, "run", lambda *words, **options: SimpleNamespace(stdout=said, returncode=2)
        )
        monkeypatch.setattr(cpu, "HERE", MAC)
        monkeypatch.setattr(cpu, "usable_cores", lambda system: 8)
        forget()

    def forget():
        macos.sysctl.cache_clear()
        cpu.cpu_features.cache_clear()

    yield answer
    forget()


@pytest.mark.parametrize(
    ("said", "isa", "cores"),
    [
        (apple("Apple M1", 0, ("", 4), ("", 4)), "neon_dot", 4),
        (apple("Apple M1 Pro", 0, ("Performance", 8), ("Efficiency", 2)), "neon_dot", 8),
        (apple("Apple M2", 1, ("Performance", 4), ("Efficiency", 4)), "neon_i8mm", 4),
        (apple("Apple M4 Pro", 1, ("Performance", 10), ("Efficiency", 4)), "neon_i8mm", 10),
        (apple("Apple M5 Max", 1, ("Super", 6), ("Performance", 12)), "neon_i8mm", 18),
        (INTEL, "avx2", 8),
        (ICE_LAKE, "avx512_vnni", 8),
        (ICE_LAKE.replace("AVX512VNNI", "AVX512VBMI AVX512VNNI"), "avx512_vbmi", 8),
        (ROSETTA, "portable", 4),
    ],
    ids=["m1", "m1 pro", "m2", "m4 pro", "m5 max", "intel", "no vbmi", "ice lake", "rosetta"],
)
def test_a_mac_gets_its_kernels_and_its_fast_cores(mac, said, isa, cores):
    mac(said)
    assert (best_on_this_cpu().name, cpu.fast_cores()) == (isa, cores)
    assert f"brand_string: {cpu.cpu_name()}\n" in said


def test_apples_stand_in_for_a_compiler_is_not_started(mac, monkeypatch):
    mac("")
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setattr("shutil.which", lambda name: f"/usr/bin/{name}")
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.delenv("CXX", raising=False)
    with pytest.raises(compilers.NoCompilerError):
        compilers.find_compilers()


def test_each_system_has_its_own_names():
    assert (platform_of("Darwin", "arm64"), platform_of("Windows", "AMD64")) == (MAC, WINDOWS)
    assert (MAC.kernel_library, MAC.processor, zig.zig_target(MAC)) == (
        "libtritforge-kernels.dylib",
        "arm64",
        "aarch64-macos.14.0",
    )
    assert (WINDOWS.library_suffix, WINDOWS.program_suffix, zig.zig_target(WINDOWS)) == (
        ".dll",
        ".exe",
        "x86_64-windows-gnu",
    )


@pytest.mark.parametrize(
    ("library", "target"), [(("glibc", "2.36"), "gnu"), (("glibc", "2.28"), "gnu.2.28"), (("", ""), "musl")]
)
def test_zig_builds_for_the_systems_c_library(monkeypatch, library, target):
    monkeypatch.setattr("platform.libc_ver", lambda: library)
    assert zig.zig_target(Platform("Linux", "aarch64")) == f"aarch64-linux-{target}"


def test_zig_gets_flags_in_its_own_words():
    ours, flags = Compilers(("/a b/zig", "cc"), ("/a b/zig", "c++")), ISAS["neon_i8mm"].needed_flags
    assert ours.spelled(flags) == ["-mcpu=generic+v8_2a+dotprod+i8mm"]
    assert Compilers(("gcc",), ("g++",)).spelled(flags) == list(flags)
    assert {"-DCMAKE_CXX_COMPILER=/a b/zig;c++", "-DCMAKE_SYSTEM_NAME=Darwin"} <= set(
        build._toolchain(ours, MAC)
    )


def test_a_compiler_that_cannot_be_fetched_is_named(tmp_path, monkeypatch):
    for name, value in {"PATH": "", "CC": "", "CXX": "", "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": ""}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(zig, "find_zig", lambda home: None)
    with pytest.raises(
        zig.DownloadError, match="could not download the compiler ziglang; check the network, or name GCC"
    ):
        zig.obtain_compilers(Home.find(root=tmp_path), SILENT)


def cuda_driver(devices):
    def count(pointer):
        pointer._obj.value = devices

    return SimpleNamespace(cuInit=lambda flags: 0, cuDeviceGetCount=count)


@pytest.mark.parametrize(
    ("cuda", "vulkan", "programs", "outcome"),
    [
        (cuda_driver(1), [2], ["nvcc", "glslc"], "cuda"),
        (cuda_driver(1), [2], ["glslc"], "vulkan"),
        (cuda_driver(1), [2], [], "nvcc on the PATH, and Vulkan needs its SDK"),
        (cuda_driver(0), [4], ["glslc"], "finds no GPU, and Vulkan has only a software device"),
        (
            None,
            [],
            ["nvcc", "glslc"],
            "no NVIDIA driver, and no Vulkan driver finds a device; leave out --gpu",
        ),
    ],
)
def test_a_gpus_back_end_is_chosen_or_the_reason_is_given(monkeypatch, cuda, vulkan, programs, outcome):
    monkeypatch.setattr(gpus, "HERE", Platform("Linux", "x86_64"))
    monkeypatch.setattr(gpus, "_driver", lambda *names: cuda)
    monkeypatch.setattr(gpus, "_vulkan_devices", lambda: vulkan)
    monkeypatch.setattr("shutil.which", lambda name, path=None: name in programs)
    monkeypatch.setattr(gpus, "find_compilers", lambda: Compilers(("cc",), ("c++",)))
    for name in ("GGML_VK_VISIBLE_DEVICES", "CUDACXX"):
        monkeypatch.delenv(name, raising=False)
    if outcome in ("cuda", "vulkan"):
        assert gpus.choose_backend() == outcome
    else:
        with pytest.raises(BuildError, match=outcome):
            gpus.choose_backend()
    monkeypatch.setattr(gpus, "HERE", MAC)
    assert gpus.choose_backend() == "metal"
    monkeypatch.setattr(gpus, "find_compilers", lambda: Compilers(("zig", "cc"), ("zig", "c++")))
    with pytest.raises(BuildError, match="metal back end needs the system's own compiler"):
        gpus.choose_backend()
