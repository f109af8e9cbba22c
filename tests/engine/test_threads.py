"""Products on ggml's threads, under the thread sanitizer."""

import platform
import subprocess
from pathlib import Path

import pytest

from sanitizers import build_backend, compilers_with
from tritforge.host.outputs import Output


@pytest.mark.sanitize
@pytest.mark.usefixtures("engine_bin")
def test_no_product_has_a_data_race(tmp_path):
    # The sanitizer cannot see into OpenMP's barriers, so this takes ggml's own.
    home, program = build_backend("thread", "-DGGML_OPENMP=OFF"), tmp_path / "threaded_matmul"
    (headers,) = home.root.glob(Output.SOURCE_TREE.value.format("*") + "/ggml/include")
    source = Path(__file__).with_name("threaded_matmul.cpp")
    libraries = ["-L", home.bin, f"-Wl,-rpath,{home.bin}", "-lggml-cpu", "-lggml-base"]
    subprocess.run(
        [*compilers_with("thread").cxx, "-I", headers, source, *libraries, "-o", program], check=True
    )

    # Older sanitizers cannot live with a newer kernel's address randomisation.
    result = subprocess.run(["setarch", platform.machine(), "-R", program], capture_output=True, text=True)
    assert "ThreadSanitizer" not in result.stderr
    assert (result.stdout, result.returncode) == ("57\n", 0), result.stderr
