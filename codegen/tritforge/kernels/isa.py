"""The instruction sets that have kernels, and which of them this CPU runs."""

from dataclasses import dataclass

from tritforge.errors import BuildError
from tritforge.machine import cpu_features


@dataclass(frozen=True)
class Isa:
    name: str
    feature: str | None  # as /proc/cpuinfo spells it
    flags: tuple[str, ...]


# Best first.
ISAS = {
    isa.name: isa
    for isa in (
        Isa("avx2", "avx2", ("-mavx2",)),
        Isa("neon_dot", "asimddp", ("-march=armv8.2-a+dotprod",)),
        Isa("neon", "asimd", ("-march=armv8-a",)),
        Isa("portable", None, ()),
    )
}


def runnable_isa(name: str | None = None) -> Isa:
    """The named instruction set if this CPU has it; with no name, the best that it has."""
    runnable = [isa for isa in ISAS.values() if isa.feature is None or isa.feature in cpu_features()]
    if name is None:
        return runnable[0]
    if ISAS[name] not in runnable:
        raise BuildError(
            f"this CPU cannot run {name} kernels; choose {' or '.join(isa.name for isa in runnable)}"
        )
    return ISAS[name]
