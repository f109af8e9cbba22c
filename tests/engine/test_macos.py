"""What CMake would do on macOS, as far as configuring for it on any system can show."""

import re
import shutil
import subprocess
from pathlib import Path

import cmake
import ninja
import pytest

from side_builds import TEST_HOME
from tritforge.engine.source import ensure_source
from tritforge.host.paths import NATIVE, program
from tritforge.host.progress import SILENT


@pytest.mark.usefixtures("engine_bin")
def test_libraries_are_loaded_from_beside_the_program_where_the_kernels_lie(tmp_path):
    settings = {
        "CMAKE_SYSTEM_NAME": "Darwin",
        "CMAKE_SYSTEM_VERSION": "23",
        "CMAKE_SYSTEM_PROCESSOR": "arm64",
        "CMAKE_TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY",  # no Apple linker is needed
        "CMAKE_INSTALL_NAME_TOOL": shutil.which("true"),
        "CMAKE_MAKE_PROGRAM": program(Path(ninja.BIN_DIR), "ninja"),
        "GGML_NATIVE": "OFF",
        "GGML_OPENMP": "OFF",
        "LLAMA_SOURCE": ensure_source(TEST_HOME, None, SILENT),
    }
    command = [program(Path(cmake.CMAKE_BIN_DIR), "cmake"), "-S", NATIVE, "-B", tmp_path, "-G", "Ninja"]
    result = subprocess.run(
        [*command, *(f"-D{name}={value}" for name, value in settings.items())], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr

    rules = (tmp_path / "build.ninja").read_text("utf-8").split("\n\n")
    for output in ("llama-completion", "llama-server", "ggml-rpc-server", r"libggml\.dylib"):
        (rule,) = [rule for rule in rules if re.search(rf"^build bin/{output}: \w+_LINKER", rule, re.M)]
        assert re.findall(r"-rpath,(\S+)", rule) == ["@loader_path"]
    (backend,) = [rule for rule in rules if re.search(r"^build bin/libggml-cpu\S+: \w+_LINKER", rule, re.M)]
    assert "INSTALLNAME_DIR = @rpath/" in backend
