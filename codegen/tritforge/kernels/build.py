"""Compiling a plan into the kernel library, which is published only once it has passed its self-check."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tritforge.host.commands import run_logged
from tritforge.host.compilers import ANOTHER_COMPILER, Compilers
from tritforge.host.cpu import build_jobs, cpu_signature
from tritforge.host.files import digest, file_sha256, replacing
from tritforge.host.outputs import Log, Output
from tritforge.host.paths import KERNEL_LIBRARY, TEMPLATES, Home
from tritforge.host.progress import Advance, Reporter
from tritforge.host.stamps import Stamp
from tritforge.kernels.plan import Plan
from tritforge.kernels.render import render, write_sources
from tritforge.kernels.self_check import check_library

# A fused multiply-add would round activations differently from training.
FLAGS: tuple[str, ...] = ("-std=c11", "-O3", "-ffp-contract=off", "-Wall", "-Wextra")
if sys.platform != "win32":
    FLAGS += ("-fPIC", "-fvisibility=hidden")


def installed_isa(home: Home) -> str | None:
    """None unless build/bin has a checked library from today's templates for this CPU, with any tiles."""
    return _valid_stamp(home).get("isa")


def ensure_kernels(home: Home, plan: Plan, compilers: Compilers, reporter: Reporter) -> bool:
    """Make build/bin hold this plan's library. Return whether it had to be built."""
    recipe = digest(render(plan), compilers.identity(), FLAGS, plan.isa.flags)
    if _valid_stamp(home).get("recipe") == recipe:
        return False

    folder, log = home.output(Output.KERNEL_OBJECTS), home.log(Log.KERNELS)
    log.unlink(missing_ok=True)
    with reporter.step(f"Compiling {plan.isa.name} kernels") as advance:
        library = compile_library(plan, compilers, folder, log, advance)
    with reporter.step("Checking the kernels against the reference"):
        check_library(library, plan, log)
    with replacing(home.bin / KERNEL_LIBRARY) as partial:
        shutil.copy(library, partial)
    Stamp.KERNELS.write(home.bin, {"basis": _basis(home), "recipe": recipe, "isa": plan.isa.name})
    return True


def compile_library(plan: Plan, compilers: Compilers, folder: Path, log: Path, advance: Advance) -> Path:
    """Objects are named for all that went into them, so a new tile compiles one file and the table."""
    sources, command = render(plan), [*compilers.c, *FLAGS, *plan.isa.flags]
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

    library = folder / KERNEL_LIBRARY
    run_logged(
        [*command, "-shared", *objects.values(), "-o", library],
        log,
        "the kernels did not link",
        remedy=ANOTHER_COMPILER,
    )
    return library


def templates_digest() -> str:
    return digest(FLAGS, [file_sha256(file) for file in sorted(TEMPLATES.rglob("*")) if file.is_file()])


def _basis(home: Home) -> str:
    """Covers the library's own bytes, so a stamp never vouches for a file that it was not written for."""
    library = home.bin / KERNEL_LIBRARY
    return digest(cpu_signature(), templates_digest(), library.is_file() and file_sha256(library))


def _valid_stamp(home: Home) -> dict[str, str]:
    stamp = Stamp.KERNELS.read(home.bin)
    return stamp if stamp.get("basis") == _basis(home) else {}
