"""The instruction sets that have kernels, and which of them this CPU and compiler can use."""

import subprocess
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tritforge.errors import BuildError
from tritforge.host import advice
from tritforge.host.compilers import Compilers
from tritforge.host.cpu import cpu_features


class Starts(NamedTuple):
    """The batch size from which each method is the default. Smaller batches run as single tokens do."""

    direct: int | None = None
    unpacking: int | None = None
    token_tables: int | None = None


class DefaultTiles(NamedTuple):
    """What a matrix runs on when no shape file or tuning gives it tiles. A tile is rows by tokens."""

    batch: tuple[int, int]  # about what the registers hold
    ternary: Starts
    triples: Starts  # a few tokens share the look-ups, which saves turning a block into quads
    binary: Starts  # looking up bits is faster than multiplying them, but for a dot-product instruction
    pairs: Starts | None = None  # where they differ from `ternary`
    one_token: tuple[int, int] = (32, 1)
    token_tables: tuple[int, int] = (16, 16)  # the tokens fill a vector with 16-bit sums


@dataclass(frozen=True, kw_only=True)
class Isa:
    name: str
    architecture: str | None  # as compilers spell it; None for any
    features: tuple[str, ...] = ()  # as /proc/cpuinfo spells them
    needed_flags: tuple[str, ...] = ()
    usual: tuple[str, ...] = ()  # features that every such CPU has, but that a virtual machine may hide
    probe: str | None = None  # an instruction to try, where a compiler may be too old or for 32 bits
    oldest_cpu: str | None  # that qemu emulates with these features; the tests run the kernels on it
    vector_bytes: int
    registers: int  # for vectors
    dot_product: bool = False  # one instruction adds four products of bytes to a 32-bit sum
    multiply: str  # a file in templates/matmul/multiply/
    multiply_triples: str | None = None  # another; without it, triples are looked up or turned into quads
    extends: str | None = None  # its new instructions do not help the table kernels, which are this one's
    tiles: DefaultTiles

    @property
    def flags(self) -> tuple[str, ...]:
        hidden = set(self.usual) - cpu_features() if self.is_on_this_cpu else set()
        return (*self.needed_flags, *(f"-m{name}" for name in self.usual if name not in hidden))

    @property
    def for_any_machine(self) -> "Isa":
        """As a wheel has it: whatever the building CPU hides, these features are used, and so needed."""
        flags = (*self.needed_flags, *(f"-m{name}" for name in self.usual))
        return replace(self, features=self.features + self.usual, needed_flags=flags, usual=())

    @property
    def base(self) -> "Isa":
        return ISAS[self.extends].base if self.extends else self

    @property
    def tile_names(self) -> tuple[str, ...]:
        """Whose tiles it runs. A set that only adds a way to multiply triples also runs its parent's."""
        if self.extends and self.multiply_triples:
            return self.extends, self.name
        return (self.name,)

    @property
    def is_on_this_cpu(self) -> bool:
        return cpu_features().issuperset(self.features)


# Best first.
_ROWS = (
    Isa(
        name="avx512_vbmi",
        architecture="x86_64",
        features=("avx512f", "avx512bw", "avx512vl", "avx512_vnni", "avx512vbmi"),
        needed_flags=("-mavx512f", "-mavx512bw", "-mavx512vl", "-mavx512vnni", "-mavx512vbmi"),
        usual=("bmi2", "f16c", "fma"),
        probe="vpermb %zmm0, %zmm1, %zmm2",
        oldest_cpu=None,
        vector_bytes=64,
        registers=32,
        dot_product=True,
        multiply="x86.c.j2",
        multiply_triples="x86_vbmi.c.j2",
        extends="avx512_vnni",
        tiles=DefaultTiles(
            batch=(32, 8),
            token_tables=(16, 32),
            ternary=Starts(direct=3, unpacking=33),
            triples=Starts(direct=2, unpacking=33),
            binary=Starts(unpacking=8, token_tables=24),
        ),
    ),
    Isa(
        name="avx512_vnni",
        architecture="x86_64",
        features=("avx512f", "avx512bw", "avx512vl", "avx512_vnni"),
        needed_flags=("-mavx512f", "-mavx512bw", "-mavx512vl", "-mavx512vnni"),
        usual=("bmi2", "f16c", "fma"),
        probe="vpdpbusd %zmm0, %zmm1, %zmm2",
        oldest_cpu=None,
        vector_bytes=64,
        registers=32,
        dot_product=True,
        multiply="x86.c.j2",
        extends="avx512",
        tiles=DefaultTiles(
            batch=(32, 8),
            token_tables=(16, 32),
            ternary=Starts(direct=3, unpacking=33),
            triples=Starts(direct=5, unpacking=33),
            binary=Starts(unpacking=8, token_tables=24),
        ),
    ),
    Isa(
        name="avx512",
        architecture="x86_64",
        features=("avx512f", "avx512bw", "avx512vl"),
        needed_flags=("-mavx512f", "-mavx512bw", "-mavx512vl"),
        usual=("bmi2", "f16c", "fma"),
        probe="vpmaddubsw %zmm0, %zmm1, %zmm2",
        oldest_cpu=None,
        vector_bytes=64,
        registers=32,
        multiply="x86.c.j2",
        tiles=DefaultTiles(
            batch=(32, 8),
            token_tables=(16, 32),
            ternary=Starts(direct=5, unpacking=17, token_tables=28),
            triples=Starts(direct=9, unpacking=17, token_tables=28),
            binary=Starts(token_tables=28),
        ),
    ),
    Isa(
        name="avx_vnni",
        architecture="x86_64",
        features=("avx2", "avx_vnni"),
        needed_flags=("-mavx2", "-mavxvnni"),
        usual=("bmi2", "f16c", "fma"),
        probe="{vex} vpdpbusd %ymm0, %ymm1, %ymm2",
        oldest_cpu=None,
        vector_bytes=32,
        registers=16,
        dot_product=True,
        multiply="x86.c.j2",
        extends="avx2",
        tiles=DefaultTiles(
            batch=(16, 6),
            ternary=Starts(direct=5, unpacking=17),
            triples=Starts(direct=4, unpacking=17),
            binary=Starts(unpacking=8, token_tables=13),
        ),
    ),
    Isa(
        name="avx2",
        architecture="x86_64",
        features=("avx2",),
        needed_flags=("-mavx2",),
        usual=("bmi2", "f16c", "fma"),
        oldest_cpu="max",
        vector_bytes=32,
        registers=16,
        multiply="x86.c.j2",
        tiles=DefaultTiles(
            batch=(16, 6),
            ternary=Starts(unpacking=11, token_tables=12),
            pairs=Starts(direct=6, unpacking=11, token_tables=12),
            triples=Starts(unpacking=9, token_tables=10),
            binary=Starts(token_tables=9),
        ),
    ),
    Isa(
        name="neon_i8mm",
        architecture="aarch64",
        features=("asimddp", "i8mm"),
        needed_flags=("-march=armv8.2-a+dotprod+i8mm",),
        probe="smmla v0.4s, v1.16b, v2.16b",
        oldest_cpu="max",
        vector_bytes=16,
        registers=32,
        dot_product=True,
        multiply="neon_i8mm.c.j2",
        extends="neon",
        tiles=DefaultTiles(
            batch=(16, 4),
            ternary=Starts(direct=2, unpacking=4),
            triples=Starts(unpacking=4),
            binary=Starts(unpacking=8),
        ),
    ),
    Isa(
        name="neon_dot",
        architecture="aarch64",
        features=("asimddp",),
        needed_flags=("-march=armv8.2-a+dotprod",),
        probe="sdot v0.4s, v1.16b, v2.16b",
        oldest_cpu="cortex-a76",
        vector_bytes=16,
        registers=32,
        dot_product=True,
        multiply="neon_dot.c.j2",
        extends="neon",
        tiles=DefaultTiles(
            batch=(16, 4),
            ternary=Starts(direct=2, unpacking=6),
            triples=Starts(unpacking=5),
            binary=Starts(unpacking=8),
        ),
    ),
    Isa(
        name="neon",
        architecture="aarch64",
        features=("asimd",),
        needed_flags=("-march=armv8-a",),
        probe="addv s0, v1.4s",
        oldest_cpu="cortex-a53",
        vector_bytes=16,
        registers=32,
        multiply="neon.c.j2",
        tiles=DefaultTiles(
            batch=(16, 3),
            ternary=Starts(direct=2, unpacking=6, token_tables=16),
            triples=Starts(unpacking=9, token_tables=16),
            binary=Starts(token_tables=16),
        ),
    ),
    Isa(
        name="portable",
        architecture=None,
        oldest_cpu=None,
        vector_bytes=16,
        registers=16,
        multiply="portable.c.j2",
        tiles=DefaultTiles(
            batch=(16, 4),
            ternary=Starts(unpacking=2, token_tables=8),
            triples=Starts(unpacking=5, token_tables=8),
            binary=Starts(token_tables=8),
        ),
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
    flags = Compilers(compiler, ()).spelled(isa.flags)
    with TemporaryDirectory() as folder:
        Path(folder, "probe.c").write_text(f'void probe(void) {{ __asm__("{isa.probe}"); }}', "utf-8")
        command = [*compiler, *flags, "-c", "probe.c", "-o", "probe.o"]
        return subprocess.run(command, cwd=folder, capture_output=True).returncode == 0


def how_to_compile(compilers: Compilers, isa: Isa) -> str:
    """The remedy where this CPU runs an instruction set that the compiler does not know."""
    if compiler_knows(compilers.c, isa.base):
        return "name a newer compiler in CC"
    return "install a 64-bit system with its compiler, which is faster"
