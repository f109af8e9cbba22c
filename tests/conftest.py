import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

from listeners import Listener
from side_builds import TEST_HOME
from tritforge import pipeline
from tritforge.engine.build import ALL_TOOLS
from tritforge.engine.source import ARCHIVE_VARIABLE
from tritforge.host.paths import BUNDLED_MODEL, ROOT, Home
from tritforge.host.progress import SILENT

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Tests share the cores, and a thread that spins while its partner has none is a thousand times slower.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@pytest.fixture(scope="session")
def engine_bin():
    """The tests' own build/bin with every tool, built now if need be. Tests only read it."""
    pipeline.build(TEST_HOME, ALL_TOOLS, pipeline.BuildOptions(), SILENT)
    return TEST_HOME.bin


class User:
    """Runs the launchers in a home of its own, which starts with a copy of the built engine."""

    def __init__(self, folder, engine_bin):
        self.home = Home(folder / "my hôme", folder / "my hôme" / "logs")
        self.cwd = folder
        shutil.copytree(engine_bin, self.home.bin, symlinks=True)
        shutil.copytree(engine_bin.parent / "kernels", self.home.build / "kernels")
        self.env = {**os.environ, "TRITFORGE_HOME": str(self.home.root), "PYTHONPATH": str(ROOT / "codegen")}
        # Nothing here should need the engine built again, and failing is quicker than waiting for that.
        self.env[ARCHIVE_VARIABLE] = "the engine is out of date"
        self.gguf = self.home.models / BUNDLED_MODEL.name / "ggml-model-i2_s.gguf"  # once it is set up

    def command(self, program, *args):
        start = ["-m", "tritforge"] if program == "tritforge" else [ROOT / program]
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

    def copy_of_demo(self, name="módel one"):
        return shutil.copytree(BUNDLED_MODEL, self.cwd / name, ignore=shutil.ignore_patterns("*.gguf"))


@pytest.fixture
def user(tmp_path, engine_bin):
    return User(tmp_path, engine_bin)


@pytest.fixture(scope="module")
def module_user(tmp_path_factory, engine_bin):
    return User(tmp_path_factory.mktemp("user"), engine_bin)


@pytest.fixture(scope="module")
def ready(module_user):
    """A user who has set up the bundled model."""
    module_user.setup()
    return module_user
