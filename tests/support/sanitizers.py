"""ggml's CPU backend, with our sources in it, and the kernels, built under sanitizers."""

import shlex
import shutil
import subprocess

from side_builds import build_aside
from toolchains import require
from tritforge.host.compilers import Compilers
from tritforge.host.outputs import Output
from tritforge.host.paths import Home
from tritforge.targets import choose_isa


def compilers_with(sanitizers):
    flags = (f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-g1")
    return Compilers((require("gcc"), *flags), (require("g++"), *flags))


def build_backend(sanitizers, *cmake_args):
    compilers, quick = compilers_with(sanitizers), [f"-DCMAKE_{c}_FLAGS_RELEASE=-O1" for c in ("C", "CXX")]
    folder = Home.find().output(Output.SANITIZED_BUILD) / sanitizers.replace(",", "-")
    return build_aside(folder, "ggml-cpu", compilers, choose_isa(compilers), [*quick, *cmake_args])


def put_sanitized_server(user, reports):
    """The rest of llama.cpp stays as it is. The backend loads the kernels that lie beside it."""
    libraries = build_backend("address,undefined").bin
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
