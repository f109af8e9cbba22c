"""This system's platform wheel, in a new environment with no tools on the PATH."""

import json
import subprocess
import sys

import pytest

from bundled import CONFIDENT, FRANCE, PARIS, completion_of, prompt_of
from toolchains import require
from tritforge.host.paths import KERNEL_LIBRARY, ROOT
from tritforge.host.platforms import HERE
from tritforge.targets import ISAS

pytestmark = pytest.mark.wheel


class Installed:
    def __init__(self, folder, wheel):
        self.wheel, self.home, self.python = wheel, folder / "home", folder / "my énv/bin/python"
        subprocess.run([sys.executable, "-m", "venv", self.python.parents[1]], check=True)
        subprocess.run([self.python, "-m", "pip", "install", "--quiet", wheel], check=True)
        (self.prebuilt,) = folder.glob("*/lib/*/site-packages/tritforge/data/prebuilt")

    def call(self, *words):
        env = {"PATH": "", "TRITFORGE_HOME": str(self.home)}
        result = subprocess.run(
            [self.python, *words], env=env, input="", capture_output=True, encoding="utf-8"
        )
        assert result.returncode == 0, result.stderr
        return result


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    kind = "manylinux" if HERE.system == "Linux" else "macosx"
    wheel = max(ROOT.glob(f"dist/*{kind}*{HERE.processor}.whl"), key=lambda file: file.stat().st_mtime)
    user = Installed(tmp_path_factory.mktemp("wheel"), wheel)
    assert user.call("-m", "tritforge", "run", FRANCE, "-temp", "0").stdout == PARIS
    return user


def test_it_converts_chats_serves_and_verifies(installed):
    installed.call(ROOT / "release/smoke.py")


@pytest.mark.parametrize("isa", [isa.name for isa in ISAS.values() if isa.is_on_this_cpu])
def test_each_instruction_set_passes_its_self_check_and_answers(installed, isa):
    installed.call("-m", "tritforge", "setup", "--isa", isa)
    result = installed.call("-m", "tritforge", "run", FRANCE, "-temp", "0")
    assert (result.stdout, f"kernels on {isa}," in result.stderr) == (PARIS, True)
    shipped = installed.prebuilt / f"{isa}-{KERNEL_LIBRARY}"
    assert (installed.home / "build/bin" / KERNEL_LIBRARY).read_bytes() == shipped.read_bytes()


def test_its_library_loads_a_model_in_another_program(installed):
    """As llama-cpp-python does, whose own folder has no back end."""
    script = """
import ctypes, tritforge
library = ctypes.CDLL(str(tritforge.setup().library_dir / "libllama.so"))
library.llama_backend_init()
print(library.ggml_backend_dev_count())
"""
    assert installed.call("-c", script).stdout == "1\n"


@pytest.mark.skipif(HERE != ("Linux", "x86_64"), reason="emulates older x86 CPUs")
@pytest.mark.parametrize(
    ("cpu", "backend", "isa"), [("Nehalem", "x64", "portable"), ("Haswell", "haswell", "avx2")]
)
def test_it_runs_on_older_cpus(installed, cpu, backend, isa):
    model = json.loads(installed.call("-m", "tritforge", "show", "--json").stdout)["file"]
    case = next(case for case in CONFIDENT if 8 <= len(case["reply_ids"]) <= 16)
    command = [
        require("qemu-x86_64"),
        "-cpu",
        cpu,
        installed.prebuilt / "llama-completion",
        "-m",
        model,
        "-lv",
        "4",
    ]
    command += [
        "-t",
        "1",
        "-c",
        "256",
        "-no-cnv",
        "--no-escape",
        "--no-display-prompt",
        "--temp",
        "0",
        "-fit",
        "off",
    ]
    command += ["-p", prompt_of(case), "-n", str(len(case["reply_ids"]))]
    result = subprocess.run(command, input="", capture_output=True, encoding="utf-8", check=True)
    assert completion_of(result) == case["reply"]
    assert f"ternary kernels: {isa}," in result.stderr and f"libggml-cpu-{backend}.so" in result.stderr


@pytest.mark.skipif(HERE.architecture != "x86_64", reason="names x86 features")
@pytest.mark.parametrize(
    ("features", "isa"), [("sse2 sse4_2", "portable"), ("avx2", "portable"), ("avx2 bmi2 fma f16c", "avx2")]
)
def test_set_up_takes_the_kernels_that_the_cpu_has(installed, features, isa):
    script = f"""
from tritforge.host import cpu
cpu._cpu_info = lambda field: {features!r}
from tritforge.cli.main import main
main(["setup"])
"""
    assert f"i2_s on {isa}, checked" in installed.call("-c", script).stderr
