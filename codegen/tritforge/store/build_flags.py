"""The flags that the present build was made with, for the set-up commands that messages advise."""

from tritforge.engine.installed import read_stamp
from tritforge.host import advice
from tritforge.host.paths import Home
from tritforge.kernels.installed import installed_isa
from tritforge.store.built_shapes import shape_folders
from tritforge.targets import best_on_this_cpu


def kept_flags(home: Home) -> list[str]:
    """What a set-up must be given to leave the build as it is."""
    flags = [word for folder in shape_folders(home) for word in ("--shapes", advice.shown(folder))]
    engine, isa = read_stamp(home), installed_isa(home)
    flags += [f"--cmake-arg={argument}" for argument in (engine.cmake_args if engine else ())]
    return [*flags, "--isa", isa] if isa and isa != best_on_this_cpu().name else flags
