"""Compiling a plan into the kernel library, which is published only once it has passed its self-check."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tritforge.host.commands import run_logged
from tritforge.host.compilers import ANOTHER_COMPILER, Compilers
from tritforge.host.cpu import build_jobs
from tritforge.host.files import digest, replacing
from tritforge.host.outputs import Log, Output
from tritforge.host.paths import KERNEL_LIBRARY, Home
from tritforge.host.progress import Advance, Reporter
from tritforge.kernels.installed import FLAGS, installed_recipe, stamp_library
from tritforge.kernels.plan import Plan
from tritforge.kernels.render import render, write_sources
from tritforge.kernels.self_check import check_library


def ensure_kernels(home: Home, plan: Plan, compilers: Compilers, reporter: Reporter) -> bool:
    """Make build/bin hold this plan's library. Return whether it had to be built."""
    recipe = digest(render(plan), compilers.identity(), FLAGS, plan.isa.flags)
    if installed_recipe(home) == recipe:
        return False

    folder, log = home.output(Output.KERNEL_OBJECTS), home.log(Log.KERNELS)
    log.unlink(missing_ok=True)
    with reporter.step(f"Compiling {plan.isa.name} kernels") as advance:
        library = compile_library(plan, compilers, folder, log, advance)
    install_library(home, library, plan, recipe, reporter)
    return True


def install_library(home: Home, library: Path, plan: Plan, recipe: str, reporter: Reporter) -> None:
    with reporter.step("Checking the kernels against the reference"):
        check_library(library, plan, home.log(Log.KERNELS))
    with replacing(home.bin / KERNEL_LIBRARY) as partial:
        shutil.copy(library, partial)
    stamp_library(home, plan.isa.name, recipe)


def compile_library(
    plan: Plan, compilers: Compilers, folder: Path, log: Path, advance: Advance, name: str = KERNEL_LIBRARY
) -> Path:
    """Objects are named for all that went into them, so a new tile compiles one file and the table."""
    sources, command = render(plan), [*compilers.c, *FLAGS, *compilers.spelled(plan.isa.flags)]
    write_sources(sources, folder / "src")
    headers = [text for name, text in sources.items() if name.endswith(".h")]
    objects = {
        name: folder / "objects" / f"{digest(text, headers, command, compilers.identity())}.o"
        for name, text in sources.items()
        if name.endswith(".c")
    }

    def compile_one(name: str) -> None:
        with replacing(objects[name]) as partial:
            run_logged(
                [*command, "-c", folder / "src" / name, "-o", partial],
                log,
                f"the kernel {name} did not compile",
                remedy=ANOTHER_COMPILER,
            )

    missing = [name for name in objects if not objects[name].is_file()]
    pool = ThreadPoolExecutor(build_jobs())
    try:
        for done, _ in enumerate(pool.map(compile_one, missing), 1):
            advance(done, len(missing))
    finally:
        pool.shutdown(cancel_futures=True)

    library = folder / name
    run_logged(
        # Short names, since Windows limits a command line. Zig would build its runtime anew for the ISA.
        [*compilers.c, "-shared", *(file.name for file in objects.values()), "-o", library],
        log,
        "the kernels did not link",
        remedy=ANOTHER_COMPILER,
        cwd=folder / "objects",
    )
    return library
