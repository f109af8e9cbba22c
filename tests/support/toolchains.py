"""Compiling the kernels with each compiler for each instruction set, and running what comes out."""

import os
import platform
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

from remote_kernels import RemoteKernels
from tritforge.architectures.dimensions import Matmul
from tritforge.host.cpu import build_jobs
from tritforge.kernels.attention_reference import Arithmetic
from tritforge.kernels.installed import FLAGS
from tritforge.kernels.plan import ANY_SHAPE, Choice, Plan
from tritforge.kernels.render import render, write_sources
from tritforge.targets import ISAS

HOST = "aarch64" if platform.machine() in ("aarch64", "arm64") else "x86_64"
OTHER = "x86_64" if HOST == "aarch64" else "aarch64"

# The oldest processor that each instruction set should run on, to catch a stray newer instruction.
# Where qemu has none, SIMDe's C stands in for the intrinsics.
_OLDEST_OF_ALL = {"x86_64": "qemu64", "aarch64": "cortex-a53"}
EMULATED_CPU = {
    (machine, isa.name): isa.oldest_cpu if isa.architecture else oldest
    for machine, oldest in _OLDEST_OF_ALL.items()
    for isa in reversed(ISAS.values())
    if isa.architecture in (machine, None)
}
INTRINSICS = {"x86_64": "immintrin.h", "aarch64": "arm_neon.h"}
_NEED_INTRINSICS = ("/arithmetic.h", "/strips.h", "/digits.h", "/tables.h", "packing.h", "tile.h")
# Unrolling changes no result, and takes minutes where each access is checked or each intrinsic is a loop.
_NO_UNROLLING = ["-Wno-builtin-macro-redefined", "-D_Pragma(text)="]
SIMDE = Path("/usr/include/simde/x86/avx512.h")
SIMDE_AS_IMMINTRIN = f"""\
#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include "{SIMDE.parent}/avx2.h"
#include "{SIMDE}"
#undef _mm512_madd_epi16  /* SIMDe 0.7.4 gives this alias four parameters */
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define __mmask64 simde__mmask64
"""


def unavailable(reason):
    """CI installs every tool, so there a missing one is a failure."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def require(program):
    if not shutil.which(program):
        unavailable(f"{program} is not installed; .ci/run lists the packages")
    return program


@dataclass(frozen=True)
class Toolchain:
    compiler: str
    machine: str
    isa: str
    sanitized: bool = False

    def __str__(self):
        return "-".join([self.isa, self.machine, self.compiler, *["sanitized"] * self.sanitized])

    @property
    def foreign(self):
        return self.machine != HOST or not ISAS[self.isa].is_on_this_cpu

    @property
    def emulated(self):
        return self.foreign and EMULATED_CPU[self.machine, self.isa] is not None

    @property
    def simulated(self):
        return self.foreign and not self.emulated

    def simulating_command(self):
        if not SIMDE.exists():
            unavailable("SIMDe is not installed; .ci/run lists the packages")
        lanes = f"-DLANES={ISAS[self.isa].vector_bytes // 4}"
        return [require(self.compiler), *FLAGS, "-O1", "-w", "-Wno-psabi", "-Isimde", lanes, *_NO_UNROLLING]

    def compile_command(self):
        if self.machine == HOST:
            command = [require(self.compiler)]
        else:
            cross = require(f"{self.machine}-linux-gnu-gcc")  # Clang uses its libraries too
            command = (
                [cross]
                if self.compiler == "gcc"
                else [require("clang"), f"--target={self.machine}-linux-gnu"]
            )
        command += [*FLAGS, *ISAS[self.isa].flags, "-Werror", "-Wpedantic", "-Wshadow"]
        if self.sanitized and self.compiler == "clang":  # GCC would warn
            command += _NO_UNROLLING
        if self.sanitized and self.foreign:
            # The address sanitizer cannot reserve its shadow under an emulator: guard pages stand in.
            command += ["-O1", "-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"]
        elif self.sanitized:
            command += [
                "-O1",
                "-fsanitize=address,undefined",
                "-fno-sanitize-recover=all",
                "-DWITH_ADDRESS_SANITIZER",
            ]
        return command

    def emulator(self):
        return [require(f"qemu-{self.machine}"), "-cpu", EMULATED_CPU[self.machine, self.isa]] * self.emulated


def _is_run_by_default(toolchain):
    """Each instruction set once, and the first set of each architecture also sanitized.

    GCC's run is the one with more tiles, so it goes to the sets that have table kernels of their own.
    """
    isa = ISAS[toolchain.isa]
    if toolchain.sanitized:
        return toolchain.compiler == "clang" and bool(isa.architecture) and not isa.extends
    if not isa.architecture and toolchain.machine != HOST:
        return False
    if isa.name == "avx512_vnni":  # avx512_vbmi runs all of its templates too
        return False
    return toolchain.compiler == ("clang" if isa.extends else "gcc")


_MATRIX = [
    Toolchain(compiler, machine, isa, sanitized)
    for (machine, isa), cpu in EMULATED_CPU.items()
    for compiler in ("gcc", "clang")
    for sanitized in (False, True)
    if not sanitized or (cpu is not None and (machine == HOST or isa != "portable"))
]
TOOLCHAINS = [
    pytest.param(each, id=str(each), marks=() if _is_run_by_default(each) else pytest.mark.slow)
    for each in _MATRIX
]


class Driver(RemoteKernels):
    """kernel_driver.c, built with some kernels and waiting for work."""

    def __init__(self, toolchain, isa, kernels, folder, sizes=()):
        self.arithmetic = Arithmetic.of(isa)
        if toolchain.simulated:  # arithmetic.h then takes its portable branches
            self.arithmetic = self.arithmetic._replace(fused=False)
        keys = {kernel: key for key, kernel in enumerate(kernels, 1)}
        self.kernels = [kernel for kernel in kernels if not kernel.in_groups]
        self.group_kernels = [kernel for kernel in kernels if kernel.in_groups]
        # On several threads, these cut the columns of I2_S too.
        choices = [
            Choice(Matmul(key, 1), 1, kernel, 192, 40, job_columns=512) for kernel, key in keys.items()
        ]
        # Experts choose for themselves: the widest kernel from three tokens on, and else the narrowest.
        by_width = sorted(self.group_kernels, key=lambda kernel: kernel.tokens)
        choices += [Choice(ANY_SHAPE, 3, kernel, 128, 64) for kernel in by_width[::-1]]
        choices += [Choice(ANY_SHAPE, 1, kernel, 64, 64) for kernel in by_width]
        sources = render(Plan(isa, tuple(choices), sizes, sizes))
        sources["driver.c"] = Path(__file__).with_name("kernel_driver.c").read_text()
        write_sources(sources, folder)
        command, emulator = toolchain.compile_command(), toolchain.emulator()

        def build(*arguments):
            result = subprocess.run(arguments, cwd=folder, capture_output=True, text=True)
            if result.returncode and "libclang_rt" in result.stderr:
                unavailable("Clang's sanitizer libraries are not installed")
            assert (result.returncode, result.stderr) == (0, ""), result.stderr[:3000]

        def compile_units(command):
            # Reading the intrinsics' header takes longer than compiling most kernels, so it is read once.
            header, precompiled = INTRINSICS.get(isa.architecture), folder / "intrinsics.h.gch"
            if header:
                write_sources({"intrinsics.h": f"#include <{header}>\n"}, folder)
                build(*command, "-c", "-x", "c-header", "intrinsics.h", "-o", precompiled)

            def compile_unit(name):
                includes_it = header and any(word in sources[name] for word in (header, *_NEED_INTRINSICS))
                build(
                    *command, *["-include", "intrinsics.h"] * bool(includes_it), "-c", name, "-o", f"{name}.o"
                )

            with ThreadPoolExecutor(build_jobs()) as pool:
                list(pool.map(compile_unit, units))
            precompiled.unlink(missing_ok=True)

        units = [name for name in sources if name.endswith(".c")]
        compile_units(command)
        if toolchain.simulated:  # the real instructions have compiled cleanly, but cannot run here
            write_sources({"simde/immintrin.h": SIMDE_AS_IMMINTRIN}, folder)
            compile_units(command := toolchain.simulating_command())
        build(
            *command,
            *(f"{name}.o" for name in units),
            "-o",
            "driver",
            "-lm",
            *["-static"] * toolchain.emulated,
        )
        super().__init__([*emulator, folder / "driver"], keys)
