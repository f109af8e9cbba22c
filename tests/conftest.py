import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from listeners import Listener
from side_builds import TEST_HOME
from tritforge import pipeline
from tritforge.architectures.dimensions import Matmul
from tritforge.engine.installed import ALL_TOOLS
from tritforge.engine.source import ARCHIVE_VARIABLE
from tritforge.host.advice import LAUNCHERS
from tritforge.host.commands import STOP_SIGNALS
from tritforge.host.outputs import Output
from tritforge.host.paths import BUNDLED_MODEL, INSTALLED, KERNEL_LIBRARY, ROOT, Home
from tritforge.host.progress import SILENT
from tritforge.kernels.binding import KernelLibrary
from tritforge.kernels.installed import installed_isa

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Tests share the cores, and a thread that spins while its partner has none is a thousand times slower.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# A background job starts with SIGINT ignored, and one under nohup with SIGHUP, and so would each program
# that a test means to stop. A handler that does nothing is as good for us, and children do not inherit it.
for stop in STOP_SIGNALS:
    if signal.getsignal(stop) == signal.SIG_IGN:
        signal.signal(stop, lambda number, frame: None)

SHAPE_FILE = """\
family: toys
models:
  - name: Toy
    hidden_size: 256
    intermediate_size: {inner}
    num_hidden_layers: 8
    num_attention_heads: 4
    num_key_value_heads: 2
    vocab_size: 2048
    tiles:
      - {{kernel: i2_s, isa: {isa}, shape: [256, 256], rows: 32, tokens: {tokens}}}
"""


def pytest_runtest_setup(item):
    if os.name == "nt" and item.get_closest_marker("posix"):
        pytest.skip("needs POSIX")


@pytest.fixture(autouse=True)
def leaves_the_environment_alone():
    """A variable that stays would reach a caller's other programs, and whichever test comes next."""

    def ours():
        return {item for item in os.environ.items() if item[0].startswith(("TRITFORGE_", "LLAMA_", "GGML_"))}

    before = ours()
    yield
    assert ours() == before


@pytest.fixture(scope="session")
def engine_bin():
    """The tests' own build/bin with every tool, built now if need be. Tests only read it."""
    pipeline.build(TEST_HOME, ALL_TOOLS, pipeline.BuildOptions(), SILENT)
    return TEST_HOME.bin


@pytest.fixture(scope="session")
def first_build(tmp_path_factory, engine_bin):
    """A build folder with the kernels that the bundled model wants, so that no test compiles them."""
    home = Home.find(root=tmp_path_factory.mktemp("first"))
    shutil.copytree(engine_bin, home.bin, symlinks=True)
    shutil.copytree(TEST_HOME.output(Output.KERNEL_OBJECTS), home.output(Output.KERNEL_OBJECTS))
    pipeline.set_up(home, pipeline.ModelRequest(), pipeline.BuildOptions(), SILENT)
    return home.build


class User:
    """Runs the launchers in a home of its own, which starts with a copy of the built engine."""

    def __init__(self, folder, first_build):
        self.home = Home(folder / "my hôme", folder / "my hôme" / "logs")
        self.cwd = folder
        # Links are enough, since tritforge replaces files by renaming. A test must unlink first.
        shutil.copytree(first_build / "bin", self.home.bin, symlinks=True, copy_function=os.link)
        shutil.copytree(first_build / "kernels", self.home.output(Output.KERNEL_OBJECTS))
        self.env = {**os.environ, "TRITFORGE_HOME": str(self.home.root), "PYTHONPATH": str(ROOT / "codegen")}
        # Nothing here should need the engine built again, and failing is quicker than waiting for that.
        self.env[ARCHIVE_VARIABLE] = "the engine is out of date"
        self.gguf = self.home.models / BUNDLED_MODEL.name / "ggml-model-i2_s.gguf"  # once it is set up

    def command(self, program, *args):
        start = ["-m", "tritforge"] if program == "tritforge" else [ROOT / program]
        if INSTALLED and program != "tritforge":  # a wheel has no launchers
            start = ["-m", "tritforge", next(name for name, file in LAUNCHERS.items() if file == program)]
        return [sys.executable, *map(str, [*start, *args])]

    def call(self, program, *args, stdin="", status=0, env=None, **options):
        result = subprocess.run(
            self.command(program, *args),
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            cwd=self.cwd,
            env=self.env | (env or {}),
            timeout=600,
            **options,
        )
        assert result.returncode == status, result.stderr
        assert "Traceback" not in result.stderr
        return result

    def setup(self, *args, **options):
        return self.call("setup_env.py", *args, **options)

    def run(self, *args, **options):
        return self.call("run_inference.py", *args, **options)

    def tritforge(self, *args, **options):
        return self.call("tritforge", *args, **options)

    def serve(self, *args, env=None):
        return Listener(self, "run_inference_server.py", "--port", 0, "-t", 1, "-temp", 0, *args, env=env)

    def worker(self, *args):
        return Listener(self, "tritforge", "worker", "--port", 0, "-t", 1, *args)

    def shape_folder(self, inner=768, tokens=2):
        """The flags for a shape file that gives the bundled model one tile."""
        (self.cwd / "shapes").mkdir(exist_ok=True)
        text = SHAPE_FILE.format(inner=inner, tokens=tokens, isa=installed_isa(TEST_HOME))
        (self.cwd / "shapes/toys.yaml").write_text(text, "utf-8")
        return "--shapes", "shapes"

    def kernel_for_prompts(self):
        """What the built library now runs that tile's matrix on. The loader would remember a path."""
        copy = shutil.copy(self.home.bin / KERNEL_LIBRARY, tempfile.mkdtemp(dir=self.cwd))
        return KernelLibrary(Path(copy)).choose("i2_s", Matmul(256, 256), 9).name

    def copy_of_demo(self, name="módel one"):
        return shutil.copytree(BUNDLED_MODEL, self.cwd / name, ignore=shutil.ignore_patterns("*.gguf"))


@pytest.fixture
def user(tmp_path, first_build):
    return User(tmp_path, first_build)


@pytest.fixture(scope="module")
def module_user(tmp_path_factory, first_build):
    return User(tmp_path_factory.mktemp("user"), first_build)


@pytest.fixture(scope="module")
def ready(module_user, first_build):
    """A user who has set up the bundled model."""
    shutil.copytree(first_build.parent / "models", module_user.home.models)
    return module_user
