"""The instruction sets that have kernels, and which of them this CPU and compiler can use."""

import os
import subprocess
from dataclasses import dataclass

from tritforge.errors import BuildError
from tritforge.host.compilers import Compilers
from tritforge.host.cpu import cpu_features


@dataclass(frozen=True)
class Isa:
    name: str
    base: str  # whose templates serve the table kernels, which no later extension helps
    features: tuple[str, ...] = ()  # as /proc/cpuinfo spells them
    flags: tuple[str, ...] = ()
    newest_instruction: str | None = None  # where a compiler or assembler may be too old

    @property
    def is_on_this_cpu(self) -> bool:
        return cpu_features().issuperset(self.features)


# Best first.
ISAS = {
    isa.name: isa
    for isa in (
        Isa(
            "avx512_vnni",
            "avx2",
            ("avx512f", "avx512bw", "avx512vl", "avx512_vnni"),
            ("-mavx512f", "-mavx512bw", "-mavx512vl", "-mavx512vnni"),
            "vpdpbusd %zmm0, %zmm1, %zmm2",
        ),
        Isa(
            "avx_vnni",
            "avx2",
            ("avx2", "avx_vnni"),
            ("-mavx2", "-mavxvnni"),
            "{vex} vpdpbusd %ymm0, %ymm1, %ymm2",
        ),
        Isa("avx2", "avx2", ("avx2",), ("-mavx2",)),
        Isa(
            "neon_i8mm",
            "neon",
            ("asimddp", "i8mm"),
            ("-march=armv8.2-a+dotprod+i8mm",),
            "smmla v0.4s, v1.16b, v2.16b",
        ),
        Isa("neon_dot", "neon", ("asimddp",), ("-march=armv8.2-a+dotprod",), "sdot v0.4s, v1.16b, v2.16b"),
        Isa("neon", "neon", ("asimd",), ("-march=armv8-a",)),
        Isa("portable", "portable"),
    )
}


def best_on_this_cpu() -> Isa:
    return next(isa for isa in ISAS.values() if isa.is_on_this_cpu)


def choose_isa(compilers: Compilers, name: str | None = None) -> Isa:
    """The named instruction set, or with no name the best, that the CPU runs and the compiler knows."""
    runnable = [isa for isa in ISAS.values() if isa.is_on_this_cpu]
    if name is None:
        return next(isa for isa in runnable if compiler_knows(compilers.c, isa))
    if ISAS[name] not in runnable:
        raise BuildError(
            f"this CPU cannot run {name} kernels",
            remedy=f"choose {' or '.join(isa.name for isa in runnable)}",
        )
    if not compiler_knows(compilers.c, ISAS[name]):
        raise BuildError(
            f"{compilers.c[-1]} cannot compile {name} kernels", remedy="name a newer compiler in CC"
        )
    return ISAS[name]


def compiler_knows(compiler: tuple[str, ...], isa: Isa) -> bool:
    if isa.newest_instruction is None:
        return True
    command = [*compiler, *isa.flags, "-x", "c", "-c", "-", "-o", os.devnull]
    probe = f'void probe(void) {{ __asm__("{isa.newest_instruction}"); }}'
    return subprocess.run(command, input=probe.encode(), capture_output=True).returncode == 0
