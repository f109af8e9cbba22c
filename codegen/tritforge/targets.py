"""The instruction sets that have kernels, and which of them this CPU and compiler can use."""

import os
import subprocess
from dataclasses import dataclass
from typing import NamedTuple

from tritforge.errors import BuildError
from tritforge.host import advice
from tritforge.host.compilers import Compilers
from tritforge.host.cpu import cpu_features


class Template(NamedTuple):
    """A file in templates/matmul/, and its default tile for many tokens: about what the registers hold."""

    path: str
    rows: int
    tokens: int


@dataclass(frozen=True, kw_only=True)
class Isa:
    name: str
    architecture: str | None  # as compilers spell it; None for any
    features: tuple[str, ...] = ()  # as /proc/cpuinfo spells them
    flags: tuple[str, ...] = ()
    probe: str | None = None  # an instruction to try, where a compiler may be too old or for 32 bits
    oldest_cpu: str | None  # that qemu emulates with these features; the tests run the kernels on it
    vector_bytes: int
    multiply: Template
    # An extension that does not help the table kernels has no `tl`, and borrows those of the set it extends.
    tl: Template | None = None
    extends: str | None = None
    token_tables_from: int | None = None  # with no dot-product instruction, they win from this many tokens

    @property
    def base(self) -> "Isa":
        return ISAS[self.extends].base if self.extends else self

    @property
    def is_on_this_cpu(self) -> bool:
        return cpu_features().issuperset(self.features)

    def template(self, layout: str) -> Template:
        return self.tl or self.base.template(layout) if layout in ("tl1", "tl2") else self.multiply


# Best first.
_ROWS = (
    Isa(
        name="avx512_vnni",
        architecture="x86_64",
        features=("avx512f", "avx512bw", "avx512vl", "avx512_vnni"),
        flags=("-mavx512f", "-mavx512bw", "-mavx512vl", "-mavx512vnni", "-mf16c"),
        probe="vpdpbusd %zmm0, %zmm1, %zmm2",
        oldest_cpu=None,
        vector_bytes=64,
        multiply=Template("multiply/vnni.c.j2", 32, 8),
        extends="avx2",
    ),
    Isa(
        name="avx_vnni",
        architecture="x86_64",
        features=("avx2", "avx_vnni"),
        flags=("-mavx2", "-mavxvnni", "-mf16c"),
        probe="{vex} vpdpbusd %ymm0, %ymm1, %ymm2",
        oldest_cpu=None,
        vector_bytes=32,
        multiply=Template("multiply/vnni.c.j2", 16, 6),
        extends="avx2",
    ),
    Isa(
        name="avx2",
        architecture="x86_64",
        features=("avx2",),
        flags=("-mavx2", "-mf16c"),  # F16C came first, so every CPU with AVX2 has it
        oldest_cpu="max",
        vector_bytes=32,
        multiply=Template("multiply/avx2.c.j2", 16, 6),
        tl=Template("tl/avx2.c.j2", 32, 3),
        token_tables_from=16,
    ),
    Isa(
        name="neon_i8mm",
        architecture="aarch64",
        features=("asimddp", "i8mm"),
        flags=("-march=armv8.2-a+dotprod+i8mm",),
        probe="smmla v0.4s, v1.16b, v2.16b",
        oldest_cpu="max",
        vector_bytes=16,
        multiply=Template("multiply/neon_i8mm.c.j2", 16, 4),
        extends="neon",
    ),
    Isa(
        name="neon_dot",
        architecture="aarch64",
        features=("asimddp",),
        flags=("-march=armv8.2-a+dotprod",),
        probe="sdot v0.4s, v1.16b, v2.16b",
        oldest_cpu="cortex-a76",
        vector_bytes=16,
        multiply=Template("multiply/neon_dot.c.j2", 16, 4),
        extends="neon",
    ),
    Isa(
        name="neon",
        architecture="aarch64",
        features=("asimd",),
        flags=("-march=armv8-a",),
        probe="addv s0, v1.4s",
        oldest_cpu="cortex-a53",
        vector_bytes=16,
        multiply=Template("multiply/neon.c.j2", 16, 3),
        tl=Template("tl/neon.c.j2", 32, 3),
        token_tables_from=16,
    ),
    Isa(
        name="portable",
        architecture=None,
        oldest_cpu=None,
        vector_bytes=16,
        multiply=Template("multiply/portable.c.j2", 16, 4),
        tl=Template("tl/portable.c.j2", 32, 4),
        token_tables_from=8,
    ),
)
ISAS = {isa.name: isa for isa in _ROWS}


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
            remedy=f"use {advice.option('--isa', choose_isa(compilers).name)}",
        )
    if not compiler_knows(compilers.c, ISAS[name]):
        raise BuildError(
            f"{compilers.c[-1]} cannot compile {name} kernels", remedy=how_to_compile(compilers, ISAS[name])
        )
    return ISAS[name]


def compiler_knows(compiler: tuple[str, ...], isa: Isa) -> bool:
    if isa.probe is None:
        return True
    command = [*compiler, *isa.flags, "-x", "c", "-c", "-", "-o", os.devnull]
    probe = f'void probe(void) {{ __asm__("{isa.probe}"); }}'
    return subprocess.run(command, input=probe.encode(), capture_output=True).returncode == 0


def how_to_compile(compilers: Compilers, isa: Isa) -> str:
    """The remedy where this CPU runs an instruction set that the compiler does not know."""
    if compiler_knows(compilers.c, isa.base):
        return "name a newer compiler in CC"
    return "install a 64-bit system with its compiler, which is faster"
