"""The kernels and our code in ggml's CPU back end, built under sanitizers."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import ninja
import pytest

from side_builds import TEST_HOME, build_aside, put_kernels
from toolchains import require
from tritforge.engine.build import EngineOptions, compile_targets
from tritforge.host.compilers import Compilers, find_compilers
from tritforge.host.cpu import build_jobs
from tritforge.host.files import digest, file_sha256
from tritforge.host.locking import locked
from tritforge.host.outputs import Output
from tritforge.host.paths import KERNEL_LIBRARY, NATIVE, Home
from tritforge.host.progress import SILENT
from tritforge.targets import choose_isa

BACKEND = "libggml-cpu.so"
# `make sanitize` sets this. ggml's own sources take several times as long to compile as ours.
ALL_OF_GGML = bool(os.environ.get("TRITFORGE_TEST_ALL_OF_GGML"))


def compilers_with(sanitizers):
    flags = (f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-g1")
    return Compilers((require("gcc"), *flags), (require("g++"), *flags))


def build_backend(sanitizers, *cmake_args):
    compilers, quick = compilers_with(sanitizers), [f"-DCMAKE_{c}_FLAGS_RELEASE=-O1" for c in ("C", "CXX")]
    folder = Home.find().output(Output.SANITIZED_BUILD) / sanitizers.replace(",", "-")
    return build_aside(folder, "ggml-cpu", compilers, choose_isa(compilers), [*quick, *cmake_args])


def relink_backend(sanitizers):
    """The tests' own back end, with the objects of native/ compiled again. It is kept for the next run."""
    compilers = compilers_with(sanitizers)
    home = Home.find(root=Home.find().output(Output.SANITIZED_BUILD) / "native")
    with locked(home.lock, lambda: None):
        done = home.bin / digest(
            [file_sha256(TEST_HOME.bin / name) for name in (BACKEND, KERNEL_LIBRARY)], compilers.identity()
        )
        if not done.exists():
            shutil.rmtree(home.bin, ignore_errors=True)
            home.bin.mkdir(parents=True)
            _relink(compilers.cxx, home.bin)
            isa = choose_isa(compilers)
            quick = replace(isa, needed_flags=(*isa.needed_flags, "-O1"))  # -O3 takes much longer
            put_kernels(home, compilers, quick)
            done.touch()
    return home


def _relink(compiler, output):
    with locked(TEST_HOME.lock, lambda: None):  # there is nothing to do, unless the objects were deleted
        files = compile_targets(TEST_HOME, ["ggml-cpu"], find_compilers(), EngineOptions(), SILENT)
    folder = files[0].parents[1]
    listing = subprocess.check_output([Path(ninja.BIN_DIR, "ninja"), "-t", "compdb"], cwd=folder)
    steps = {step["output"]: step for step in json.loads(listing)}

    def words_of(step):
        return shlex.split(step["command"])

    def sanitized(name):
        step = steps.get(name)
        if not (step and Path(step["file"]).is_relative_to(NATIVE)):
            return name
        flags = [word for word in words_of(step) if word.startswith(("-D", "-I", "-f", "-m", "-std"))]
        target = output / Path(name).name
        subprocess.run([*compiler, *flags, "-c", step["file"], "-o", target], check=True)
        return target

    link = words_of(steps[f"bin/{BACKEND}"])
    inputs = link[link.index("-o") + 2 : link.index("&&", link.index("-o"))]
    with ThreadPoolExecutor(build_jobs()) as pool:
        inputs = list(pool.map(sanitized, inputs))
    own_name = ["-Wl,-Bsymbolic-functions", f"-Wl,-soname,{BACKEND}", "-o", output / BACKEND]
    subprocess.run([*compiler, "-shared", *own_name, *inputs], cwd=folder, check=True)


def put_sanitized_server(user, reports):
    """The rest of llama.cpp stays as it is. The backend loads the kernels that lie beside it."""
    if sys.platform != "linux":
        pytest.skip("needs GCC on Linux")
    libraries = (build_backend if ALL_OF_GGML else relink_backend)("address,undefined").bin
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    server = user.home.bin / "llama-server"
    real = shutil.move(server, server.with_name("real-llama-server"))
    settings = {
        "LD_LIBRARY_PATH": libraries,
        "LD_PRELOAD": runtime,
        # Its own records of freed blocks and of stacks are kept small, so that memory can be seen to be flat.
        "ASAN_OPTIONS": f"log_path='{reports}/asan':malloc_context_size=2:quarantine_size_mb=1"
        ":thread_local_quarantine_size_kb=64:allocator_release_to_os_interval_ms=0",
        "UBSAN_OPTIONS": f"log_path='{reports}/ubsan':print_stacktrace=1",
    }
    command = shlex.join(["env", *(f"{name}={value}" for name, value in settings.items()), str(real)])
    server.write_text(f'#!/bin/sh\nexec {command} "$@"\n', "utf-8")
    server.chmod(0o755)


def assert_clean(reports):
    assert "".join(report.read_text("utf-8") for report in reports.iterdir()) == ""
