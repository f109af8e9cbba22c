"""The whole engine, built for the other architecture and run under qemu-user."""

import subprocess

import pytest

from bundled import CONFIDENT, completion_of, prompt_of
from side_builds import build_aside, put_kernels
from toolchains import EMULATED_CPU, OTHER, require
from tritforge.host.compilers import Compilers
from tritforge.host.outputs import Output
from tritforge.host.paths import Home
from tritforge.shapes.tiles import LAYOUTS
from tritforge.targets import ISAS

pytestmark = pytest.mark.cross

CPUS = {isa: cpu for (machine, isa), cpu in EMULATED_CPU.items() if machine == OTHER and cpu}
# ggml's own code must run on the oldest of those processors.
BASELINE = [f"-DGGML_{name}=OFF" for name in ("NATIVE", "SSE42", "AVX", "AVX2", "BMI2", "FMA", "F16C")]


@pytest.fixture(scope="module")
def compilers():
    return Compilers((require(f"{OTHER}-linux-gnu-gcc"),), (require(f"{OTHER}-linux-gnu-g++"),))


@pytest.fixture(scope="module")
def home(compilers, engine_bin):
    target = ["-DCMAKE_SYSTEM_NAME=Linux", f"-DCMAKE_SYSTEM_PROCESSOR={OTHER}", *BASELINE]
    return build_aside(
        Home.find().output(Output.CROSS_BUILD), "llama-completion", compilers, ISAS["portable"], target
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("isa", CPUS)
def test_the_bundled_model_gives_the_replies_of_training(ready, home, compilers, isa, layout):
    put_kernels(home, compilers, ISAS[isa])
    emulator = [require(f"qemu-{OTHER}"), "-cpu", CPUS[isa], "-L", f"/usr/{OTHER}-linux-gnu"]
    command = [*emulator, home.bin / "llama-completion", "-m", ready.gguf, "-t", "2", "-c", "256", "-lv", "4"]
    command += ["-no-cnv", "--no-escape", "--no-display-prompt", "--temp", "0", "-fit", "off"]
    command += ["--override-kv", f"tritforge.kernel=str:{layout}"]
    for case in [case for case in CONFIDENT if 8 <= len(case["reply_ids"]) <= 16][:2]:
        result = subprocess.run(
            [*command, "-p", prompt_of(case), "-n", str(len(case["reply_ids"]))],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            check=True,
        )
        assert completion_of(result) == case["reply"]
        assert f"ternary kernels: {isa}," in result.stderr
        assert f"TRITFORGE_{layout} model buffer" in result.stderr
