"""Builds what a platform wheel holds into a folder: the tools, all kernels and the chat page.

    python release/prebuild.py FOLDER [SYSTEM ARCHITECTURE]

Another system than this one, such as `Windows x86_64`, is built for with Zig.
"""

import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "codegen"))

from tritforge.cli.console import RichReporter
from tritforge.cli.faults import reporting_faults
from tritforge.engine.build import EngineOptions, compile_targets
from tritforge.engine.chat_page import SHIPPED, ensure_chat_page
from tritforge.engine.installed import ALL_TOOLS
from tritforge.engine.source import ensure_source
from tritforge.host.compilers import Compilers
from tritforge.host.outputs import Log, Output
from tritforge.host.paths import Home
from tritforge.host.platforms import HERE, Platform, platform_of
from tritforge.host.progress import Reporter
from tritforge.host.stamps import Stamp
from tritforge.host.zig import OLDEST_MACOS, compile_runtime, obtain_compilers, zig_compilers
from tritforge.kernels.build import compile_library
from tritforge.kernels.shipped import shipped_plan
from tritforge.pipeline import exclusive
from tritforge.targets import ISAS

# ggml's names for its CPU back ends: one for each instruction set of our kernels.
VARIANTS = {
    "x86_64": "x64;haswell;alderlake;skylakex;cascadelake",
    "aarch64": "armv8.0_1;armv8.2_2;armv8.6_1",
}


def cmake_arguments(target: Platform) -> tuple[str, ...]:
    settings = {"GGML_NATIVE": "OFF", "GGML_OPENMP": "OFF", "GGML_CCACHE": "OFF"}
    settings |= {"TRITFORGE_QUICK_BUILD": "OFF"}  # a wheel is built once, and run by everyone
    if target.system == "Darwin":  # where every compiler builds for the M1, which the later ones extend
        settings |= {"CMAKE_OSX_DEPLOYMENT_TARGET": OLDEST_MACOS} if target == HERE else {}
    else:
        settings |= {"GGML_BACKEND_DL": "ON", "GGML_CPU_ALL_VARIANTS": "ON"}
        settings |= {"GGML_CPU_VARIANTS": VARIANTS[target.architecture]}
    if target.system == "Linux":
        settings |= {f"CMAKE_{kind}_LINKER_FLAGS": "-s" for kind in ("EXE", "SHARED", "MODULE")}
    return tuple(f"-D{name}={value}" for name, value in settings.items())


def wheel_tag(target: Platform) -> str:
    """auditwheel turns Linux's into the oldest manylinux that the files allow."""
    system = {"Linux": "linux", "Windows": "win", "Darwin": f"macosx_{OLDEST_MACOS.replace('.', '_')}"}
    return f"{system[target.system]}_{target.processor.lower()}"


def build_kernels(
    home: Home, folder: Path, target: Platform, compilers: Compilers, reporter: Reporter
) -> list[str]:
    isas = [isa for isa in ISAS.values() if isa.architecture in (None, target.architecture)]
    objects = home.output(Output.KERNEL_OBJECTS) / "wheel"
    for isa in isas:
        with reporter.step(f"Compiling {isa.name} kernels") as advance:
            plan, log = shipped_plan(isa.for_any_machine), home.log(Log.KERNELS)
            library = compile_library(plan, compilers, objects, log, advance, target.kernel_library)
        shutil.copy(library, folder / f"{isa.name}-{target.kernel_library}")
    return [isa.name for isa in isas]


def copy_licences(source: Path, compilers: Compilers, folder: Path) -> None:
    shutil.copytree(source / "licenses", folder, dirs_exist_ok=True)
    shutil.copy(source / "LICENSE", folder / "LICENSE-llama.cpp")
    others = list(source.glob("vendor/**/LICENSE*"))
    if compilers.zig:  # whose runtime is linked in
        zig = compilers.zig.parent
        others += [zig / "LICENSE", *zig.glob("lib/lib*/LICENSE.TXT"), zig / "lib/libc/mingw/COPYING"]
    for file in others:
        shutil.copy(file, folder / f"LICENSE-{file.parent.name}")


def prebuild(home: Home, folder: Path, target: Platform, reporter: Reporter) -> None:
    page = ensure_chat_page(home, reporter)  # first, since Node.js may be missing
    compilers = obtain_compilers(home, reporter) if target == HERE else zig_compilers(home, target, reporter)
    compile_runtime(home, compilers, "c", reporter)
    options = EngineOptions(cmake_arguments(target), platform=target)
    files = compile_targets(home, list(ALL_TOOLS), compilers, options, reporter)
    if Stamp.PREBUILT.path(folder).exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        shutil.copy(file, folder)
    shutil.copytree(page, folder / SHIPPED.name)  # with its licences
    copy_licences(ensure_source(home, None, reporter), compilers, folder / "licenses")
    isas = build_kernels(home, folder, target, compilers, reporter)
    names = [file.name for file in files]
    Stamp.PREBUILT.write(folder, {"tag": wheel_tag(target), "tools": ALL_TOOLS, "files": names, "isas": isas})


def main(folder: str, *named: str) -> None:
    home, reporter = Home.find(), RichReporter()
    with exclusive(home, reporter):
        prebuild(home, Path(folder).absolute(), platform_of(*named) if named else HERE, reporter)
    reporter.done(folder)


if __name__ == "__main__":
    sys.exit(reporting_faults(lambda: main(*sys.argv[1:])))
