"""Compiling the kernels with each compiler for each instruction set, and running what comes out."""

import os
import platform
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from tritforge.architectures.dimensions import Matmul
from tritforge.formats import i2s
from tritforge.host.cpu import build_jobs
from tritforge.kernels.installed import FLAGS
from tritforge.kernels.plan import ANY_SHAPE, Choice, Plan
from tritforge.kernels.render import render, write_sources
from tritforge.shapes.tiles import LAYOUTS
from tritforge.targets import ISAS

HOST = "aarch64" if platform.machine() in ("aarch64", "arm64") else "x86_64"
OTHER = "x86_64" if HOST == "aarch64" else "aarch64"

# The oldest processor that each instruction set should run on, to catch a stray newer instruction.
# Where qemu has none, SIMDe's C stands in for the intrinsics.
_OLDEST_OF_ALL = {"x86_64": "qemu64", "aarch64": "cortex-a53"}
EMULATED_CPU = {
    (machine, isa.name): isa.oldest_cpu if isa.architecture else oldest
    for machine, oldest in _OLDEST_OF_ALL.items()
    for isa in reversed(ISAS.values())
    if isa.architecture in (machine, None)
}
INTRINSICS = {"x86_64": "immintrin.h", "aarch64": "arm_neon.h"}
_NEED_INTRINSICS = ("/avx2.h", "strips.h", "digits.h")
SIMDE = Path("/usr/include/simde/x86/avx512.h")
SIMDE_AS_IMMINTRIN = f"""\
#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include "{SIMDE.parent}/avx2.h"
#include "{SIMDE}"
"""


def unavailable(reason):
    """CI installs every tool, so there a missing one is a failure."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def require(program):
    if not shutil.which(program):
        unavailable(f"{program} is not installed; .ci/run lists the packages")
    return program


@dataclass(frozen=True)
class Toolchain:
    compiler: str
    machine: str
    isa: str
    sanitized: bool = False

    def __str__(self):
        return "-".join([self.isa, self.machine, self.compiler, *["sanitized"] * self.sanitized])

    @property
    def foreign(self):
        return self.machine != HOST or not ISAS[self.isa].is_on_this_cpu

    @property
    def emulated(self):
        return self.foreign and EMULATED_CPU[self.machine, self.isa] is not None

    @property
    def simulated(self):
        return self.foreign and not self.emulated

    def simulating_command(self):
        if not SIMDE.exists():
            unavailable("SIMDe is not installed; .ci/run lists the packages")
        return [require(self.compiler), *FLAGS, "-O1", "-w", "-Wno-psabi", "-Isimde"]

    def compile_command(self):
        if self.machine == HOST:
            command = [require(self.compiler)]
        else:
            cross = require(f"{self.machine}-linux-gnu-gcc")  # Clang uses its libraries too
            command = (
                [cross]
                if self.compiler == "gcc"
                else [require("clang"), f"--target={self.machine}-linux-gnu"]
            )
        command += [*FLAGS, *ISAS[self.isa].flags, "-Werror", "-Wpedantic", "-Wshadow"]
        if self.sanitized and self.foreign:
            # The address sanitizer cannot reserve its shadow under an emulator: guard pages stand in.
            command += ["-O1", "-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"]
        elif self.sanitized:
            command += [
                "-O1",
                "-fsanitize=address,undefined",
                "-fno-sanitize-recover=all",
                "-DWITH_ADDRESS_SANITIZER",
            ]
        return command

    def emulator(self):
        return [require(f"qemu-{self.machine}"), "-cpu", EMULATED_CPU[self.machine, self.isa]] * self.emulated


class GroupResults(NamedTuple):
    regular: bool
    y: np.ndarray
    last_row: np.ndarray
    rotated: np.ndarray


class Driver:
    """kernel_driver.c, built with some kernels and waiting for work."""

    def __init__(self, toolchain, isa, kernels, folder):
        self._keys = {kernel: key for key, kernel in enumerate(kernels, 1)}
        self.kernels = [kernel for kernel in kernels if not kernel.in_groups]
        self.group_kernels = [kernel for kernel in kernels if kernel.in_groups]
        choices = [Choice(Matmul(key, 1), 1, kernel, 192, 20) for kernel, key in self._keys.items()]
        # Experts choose for themselves: the widest kernel from three tokens on, and else the narrowest.
        by_width = sorted(self.group_kernels, key=lambda kernel: kernel.tokens)
        choices += [Choice(ANY_SHAPE, 3, kernel, 128, 64) for kernel in by_width[::-1]]
        choices += [Choice(ANY_SHAPE, 1, kernel, 64, 64) for kernel in by_width]
        sources = render(Plan(isa, tuple(choices)))
        sources["driver.c"] = Path(__file__).with_name("kernel_driver.c").read_text()
        write_sources(sources, folder)
        command, emulator = toolchain.compile_command(), toolchain.emulator()

        def build(*arguments):
            result = subprocess.run(arguments, cwd=folder, capture_output=True, text=True)
            if result.returncode and "libclang_rt" in result.stderr:
                unavailable("Clang's sanitizer libraries are not installed")
            assert (result.returncode, result.stderr) == (0, "")

        def compile_units(command):
            # Reading the intrinsics' header takes longer than compiling most kernels, so it is read once.
            header, precompiled = INTRINSICS.get(isa.architecture), folder / "intrinsics.h.gch"
            if header:
                write_sources({"intrinsics.h": f"#include <{header}>\n"}, folder)
                build(*command, "-c", "-x", "c-header", "intrinsics.h", "-o", precompiled)

            def compile_unit(name):
                includes_it = header and any(word in sources[name] for word in (header, *_NEED_INTRINSICS))
                build(
                    *command, *["-include", "intrinsics.h"] * bool(includes_it), "-c", name, "-o", f"{name}.o"
                )

            with ThreadPoolExecutor(build_jobs()) as pool:
                list(pool.map(compile_unit, units))
            precompiled.unlink(missing_ok=True)

        units = [name for name in sources if name.endswith(".c")]
        compile_units(command)
        if toolchain.simulated:  # the real instructions have compiled cleanly, but cannot run here
            write_sources({"simde/immintrin.h": SIMDE_AS_IMMINTRIN}, folder)
            compile_units(command := toolchain.simulating_command())
        build(*command, *(f"{name}.o" for name in units), "-o", "driver", *["-static"] * toolchain.emulated)
        self.process = subprocess.Popen(
            [*emulator, folder / "driver"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def close(self):
        self.process.communicate()
        assert self.process.returncode == 0

    def _receive(self, dtype, *shape):
        size = np.dtype(dtype).itemsize * int(np.prod(shape))
        data = self.process.stdout.read(size)
        assert len(data) == size, f"the driver died with status {self.process.wait()}"
        return np.frombuffer(data, dtype).reshape(shape)

    def _send(self, kernel, weights, x, q, job_rows):
        (m, k), n = weights.shape, len(q)
        request = np.array([LAYOUTS.index(kernel.layout), self._keys[kernel], m, k, n, job_rows], np.int32)
        self.process.stdin.write(b"".join(array.tobytes() for array in (request, i2s.pack(weights), x, q)))
        self.process.stdin.flush()

    def product_of_file_bytes(self, kernel, weights, x):
        self._send(kernel, weights, x, np.zeros(x.shape, np.int8), 0)
        return self._receive(np.float32, len(x), len(weights))

    def _call(self, kernel, weights, x, q, job_rows):
        self._send(kernel, weights, x, q, job_rows)
        (m, k), n = weights.shape, len(q)
        return self._receive(np.int8, n, k), self._receive(np.float32, n), self._receive(np.int32, n, m)

    def sums(self, kernel, weights, q, job_rows=128):
        return self._call(kernel, weights, np.zeros(q.shape, np.float32), q, job_rows)[2]

    def quantize(self, x):
        return self._call(
            self.kernels[0], np.zeros((1, x.shape[1]), np.int8), x, np.zeros(x.shape, np.int8), 64
        )[:2]

    def groups(self, kernel, encoding, file, x, *, packed=True, threads=1, ids=None):
        """With `ids` [n, used], the file is [experts, m, bytes] and x is [n, used or 1, k]."""
        n, m, k = len(x), file.shape[-2], x.shape[-1]
        experts, routes = (0, np.zeros((n, 1), np.int32)) if ids is None else (len(file), ids)
        request = np.array([-1, self._keys[kernel], m, k, n, packed], np.int32)
        more = np.array([file.size, threads, experts, routes.shape[1], x[0].size // k], np.int32)
        name = np.array(encoding.name, "S8")
        self.process.stdin.write(
            b"".join(array.tobytes() for array in (request, name, more, file, x, routes))
        )
        self.process.stdin.flush()
        return GroupResults(
            bool(self._receive(np.int32, 1)[0]),
            self._receive(np.float32, *((n,) if ids is None else ids.shape), m),
            self._receive(np.float32, k),
            self._receive(np.float32, *x.shape),
        )
