"""Looking over this machine and its build, without changing either."""

import os
import platform
import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import psutil

from tritforge import __version__
from tritforge.convert.checksum import ChangedFileError, check_sound
from tritforge.convert.options import layout_of
from tritforge.convert.runnable import check_runnable
from tritforge.engine import installed as engine
from tritforge.engine.chat_page import find_chat_page, find_npm
from tritforge.errors import TritforgeError, from_os_error
from tritforge.host import advice, macos, zig
from tritforge.host.commands import first_error
from tritforge.host.compilers import NoCompilerError, find_compilers
from tritforge.host.cpu import available_memory, cpu_features, cpu_name, usable_cores
from tritforge.host.gpus import choose_backend
from tritforge.host.outputs import Output
from tritforge.host.paths import PREBUILT, Home
from tritforge.host.stamps import Stamp
from tritforge.kernels.installed import installed_isa
from tritforge.runtime.footprint import size_in_words
from tritforge.runtime.gpu import find_gpu
from tritforge.runtime.prefixes import LIMIT_VARIABLE, disk_limit, stored_bytes
from tritforge.runtime.programs import fits_in_memory
from tritforge.runtime.sizing import run_sizes
from tritforge.runtime.traits import embeds
from tritforge.shapes.catalog import load_catalog
from tritforge.store.built_shapes import tiles_are_stale
from tritforge.store.last_model import recall
from tritforge.store.layout_choice import known_kernel
from tritforge.store.model_settings import model_settings
from tritforge.store.staleness import is_stale
from tritforge.targets import ISAS, best_on_this_cpu, choose_isa, how_to_compile

_GB = 10**9
_DISK_TO_BUILD = 1 * _GB
_DISK_FOR_A_MODEL = 3 * _GB  # the smallest published ones, downloaded and converted
_MEMORY_TO_BUILD = 2 * _GB
_PROBE = '#include <filesystem>\nint main() { return std::filesystem::path("a").empty(); }\n'


@dataclass(frozen=True)
class Finding:
    found: str
    status: Literal["ok", "warning", "problem"] = "ok"  # a problem stops a set-up or a run
    fix: str | None = None


def diagnose(home: Home, shape_folders: Sequence[Path] = ()) -> dict[str, Finding]:
    checks: dict[str, Callable[[], Finding]] = {
        "system": _system,
        "cpu": lambda: Finding(f"{cpu_name()}; usable cores: {usable_cores()}"),
        "features": lambda: Finding(" ".join(sorted(cpu_features())) or "no vector extensions"),
        "compiler": _compiler,
        "git": lambda: Finding(shutil.which("git") or "not installed, and not needed"),
        "gpu": lambda: _gpu(home),
        "node": lambda: _node(home),
        "kernels": lambda: _kernels(home),
        "engine": lambda: _engine(home),
        "shapes": lambda: Finding(
            f"{len(load_catalog(shape_folders, home))} models; yours go in {home.shapes}"
        ),
        "model": lambda: _model(home),
        "memory": _memory,
        "disk": lambda: _disk(home),
        "prefixes": lambda: _prefixes(home),
    }
    return {name: _examine(check) for name, check in checks.items()}


def _examine(check: Callable[[], Finding]) -> Finding:
    try:
        return check()
    except (TritforgeError, OSError) as error:
        fault = from_os_error(error) if isinstance(error, OSError) else error
        return Finding(fault.cause, "problem", fault.remedy)


def _system() -> Finding:
    system = f"{platform.system()} {platform.machine()}"
    found = f"tritforge {__version__}, Python {platform.python_version()}, {system}"
    if platform.system() == "Darwin" and macos.is_translated():
        return Finding(
            found, "warning", "this Python runs under Rosetta, which is slow; install one for arm64"
        )
    return Finding(found)


def _node(home: Home) -> Finding:
    need = "and not needed" if find_chat_page(home) else "and needed only to build the chat page"
    return Finding(find_npm() or f"not installed, {need}")


def _compiler() -> Finding:
    try:
        compilers = find_compilers()
    except NoCompilerError:
        need = "only `tune` needs one, and takes" if Stamp.PREBUILT.read(PREBUILT) else "a set-up takes"
        return Finding(f"none on the system; {need} the Python package ziglang {zig.VERSION}")
    with TemporaryDirectory() as folder:
        command = [*compilers.cxx, "-std=c++17", "-x", "c++", "-", "-o", str(Path(folder, "probe"))]
        result = subprocess.run(command, input=_PROBE, capture_output=True, errors="replace")
    if result.returncode:
        said = first_error(result.stderr).partition("\n")[0]
        fix = "install GCC 9, Clang 10 or newer with its C++ library, or name one in CC and CXX"
        return Finding(f"{' '.join(compilers.cxx)} cannot build C++17: {said}", "problem", fix)
    return Finding(f"{compilers.version()}; {' '.join(compilers.c)} and {' '.join(compilers.cxx)}")


def _gpu(home: Home) -> Finding:
    try:
        if (library := engine.gpu_library(home)) and engine.is_usable(home, engine.FIRST_TOOLS):
            return Finding(f"{find_gpu(home, library).names}, for runs with --gpu")
        return Finding(f"--gpu would build llama.cpp's {choose_backend()} back end")
    except TritforgeError as error:  # which stops no run on the CPU
        return Finding(error.cause)


def _kernels(home: Home) -> Finding:
    built, best = installed_isa(home), best_on_this_cpu().name
    try:
        possible = best if Stamp.PREBUILT.read(PREBUILT) else choose_isa(find_compilers()).name
    except TritforgeError:  # reported under the compiler
        possible = best
    found = f"{built}, built and checked" if built else f"{possible}, to be built on first use"
    if built and built != possible:
        return Finding(
            found, "warning", f"this CPU can run {possible}; {advice.command('build')} changes to those"
        )
    if possible != best:
        return Finding(
            found, "warning", f"this CPU can run {best}; {how_to_compile(find_compilers(), ISAS[best])}"
        )
    if best == "portable":
        return Finding(found, "warning", "plain C is slow; in a virtual machine, let the guest see AVX2")
    return Finding(found)


def _engine(home: Home) -> Finding:
    tools = engine.built_tools(home)
    if not tools:
        return Finding("not built; the first set-up or run does that")
    if not engine.is_usable(home, tools):
        found = "incomplete, or built from other sources or for another CPU"
        return Finding(found, "warning", f"{advice.command('build')} mends it, and so does the next run")
    return Finding(f"{', '.join(tools)} in {home.bin}")


def _model(home: Home) -> Finding:
    selection = recall(home)
    if selection is None:
        return Finding("none set up; a run takes the bundled toy model")
    if not selection.path.exists():
        return Finding(f"{selection.path} is gone", "warning", "set a model up again, or give -m")
    header = check_runnable(selection.path)
    layout = layout_of(header, known_kernel(home, header, selection))
    try:
        check_sound(header)
    except ChangedFileError as changed:
        return Finding(changed.cause, "warning", changed.remedy)
    if is_stale(home, selection):
        return Finding(f"the source of {selection.path} has changed; the next run converts it again")
    if tiles_are_stale(home):
        return Finding(f"{selection.path}; a tile has changed, so the next run rebuilds the kernels")
    found = (
        f"{selection.path}, on {layout} kernels"
        if layout
        else f"{selection.path}, on llama.cpp's own kernels"
    )
    if not fits_in_memory(header):
        return Finding(found, "warning", "it is larger than the free memory; close programs, or use --rpc")
    if embeds(header):
        return Finding(f"{found}; an embedding model")
    settings = model_settings(home, header)
    sizes = run_sizes(header, settings)
    found += f", with {sizes.context} tokens of context"
    if sizes.cuts_off_thinking(settings):
        return Finding(found, "warning", "the free memory cuts long thinking off; close other programs")
    return Finding(found)


def _memory() -> Finding:
    free = available_memory()
    found = f"{free / _GB:.1f} GB free of {psutil.virtual_memory().total / _GB:.1f}"
    if free < _MEMORY_TO_BUILD:
        return Finding(found, "warning", "the compiler may run out of memory; close other programs")
    return Finding(found)


def _disk(home: Home) -> Finding:
    nearest = next(folder for folder in (home.root, *home.root.parents) if folder.exists())
    elsewhere = "set TRITFORGE_HOME to another folder"
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        return Finding(f"{home.root} cannot be written", "problem", elsewhere)
    free = shutil.disk_usage(nearest).free
    found = f"{free / _GB:.1f} GB free in {home.root}"
    if free < _DISK_TO_BUILD and not engine.is_usable(home, engine.FIRST_TOOLS):
        return Finding(found, "problem", f"the build needs 1 GB; free some space, or {elsewhere}")
    if free < _DISK_FOR_A_MODEL:
        return Finding(found, "warning", f"a model needs 3 GB or more; free some space, or {elsewhere}")
    return Finding(found)


def _prefixes(home: Home) -> Finding:
    folder, limit = home.output(Output.PREFIXES), disk_limit()
    rule = f"the limit is {size_in_words(limit)}" if limit else f"{LIMIT_VARIABLE} is 0, so none are used"
    return Finding(f"{size_in_words(stored_bytes(folder))} of saved prompts in {folder}; {rule}")
