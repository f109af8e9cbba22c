"""Which back ends are loaded, and which types they are given."""

import shutil
import subprocess
from pathlib import Path

import pytest

from engine_tools import call
from side_builds import TEST_HOME
from tritforge.engine.source import ensure_source
from tritforge.host.compilers import find_compilers
from tritforge.host.progress import SILENT


def test_no_other_back_end_gets_a_type_that_only_ours_can_read(engine_bin, tmp_path):
    ggml, program = ensure_source(TEST_HOME, None, SILENT) / "ggml", tmp_path / "eager"
    command = [
        *find_compilers().cxx,
        "-std=c++17",
        Path(__file__).with_name("eager_device.cpp"),
        "-o",
        program,
    ]
    command += [
        f"-I{ggml}/include",
        f"-I{ggml}/src",
        f"-L{engine_bin}",
        f"-Wl,-rpath,{engine_bin}",
        "-lggml-base",
    ]
    subprocess.run(command, check=True)
    for backend in ("MTL", "BLAS"):
        assert call(program, backend).stdout.split() == ["q2_0"]
    assert call(program, "RPC").stdout.split() == ["q2_0", "i2_s", "pq2_0", "ptq1_0"]


def test_no_library_is_loaded_from_the_working_folder(engine_bin, tmp_path):
    (tmp_path / "a.c").write_text(
        '#include <stdio.h>\n__attribute__((constructor)) void a(void) { puts("loaded"); }'
    )
    subprocess.run(
        [*find_compilers().c, "-shared", "-fPIC", "a.c", "-o", "libggml-cuda.so"], cwd=tmp_path, check=True
    )

    def listed(folder):
        return subprocess.run(
            [folder / "llama-server", "--list-devices"], cwd=tmp_path, capture_output=True
        ).stdout

    assert b"loaded" not in listed(engine_bin)
    copy = shutil.copytree(engine_bin, tmp_path / "bin")
    shutil.copy(tmp_path / "libggml-cuda.so", copy)
    assert b"loaded" in listed(copy)


def test_opening_a_cpu_back_end_runs_none_of_its_code(engine_bin):
    """A wheel's back ends for newer CPUs are opened on old ones too."""
    symbols = subprocess.check_output(["nm", min(engine_bin.glob("libggml-cpu.*"))], text=True)
    assert "tritforge_kernel_library" in symbols
    assert [line for line in symbols.splitlines() if "_GLOBAL__sub_I" in line] == []


@pytest.mark.parametrize("program", ["llama-server", "llama-completion", "ggml-rpc-server"])
def test_no_system_library_is_looked_for_in_the_working_folder(engine_bin, tmp_path, program):
    for name in ("libstdc++.so.6", "libgomp.so.1", "libm.so.6", "libc.so.6"):
        (tmp_path / name).write_text("not a library")
    result = subprocess.run([engine_bin / program, "--help"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
