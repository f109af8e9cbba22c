"""The installed package, by each route, with its checkout gone."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import pytest

from bundled import CHAT, FRANCE, PARIS
from checkouts import checkout_in
from side_builds import pinned_archive
from tritforge import __version__

SHAPE = """\
family: acme
models:
  - {name: NAME, hidden_size: 256, intermediate_size: 512, num_hidden_layers: 2, num_attention_heads: 4,
     vocab_size: 512}
"""


def call(*command, **options):
    result = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=900, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def with_pip(python, source):
    call(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", source)


def from_the_folder(python, checkout):
    with_pip(python, checkout)


def from_the_sdist(python, checkout):
    call(sys.executable, "-m", "build", checkout)  # the wheel is built from the sdist
    (sdist,), (wheel,) = checkout.glob("dist/*.tar.gz"), checkout.glob("dist/*.whl")
    with tarfile.open(sdist) as archive:
        assert not [name for name in archive.getnames() if name.endswith(("/a.h", "/a.gguf"))]
    with_pip(python, wheel)


def from_git(python, checkout):
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
        call("git", *command, cwd=checkout)
    with_pip(python, f"git+{checkout.as_uri()}")


class Installed:
    """An environment with the package, and a built engine in the cache, where release 0.1 kept it."""

    def __init__(self, folder, first_build):
        self.folder, self.venv = folder, folder / "my énv"
        self.python = self.venv / "bin" / "python"
        self.env = {
            name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "TRITFORGE_HOME")
        }
        self.env |= {
            "XDG_CACHE_HOME": str(folder / "cache"),
            "XDG_DATA_HOME": str(folder / "data"),
            "TRITFORGE_LLAMA_ARCHIVE": "the engine is out of date",
        }
        old_home, self.home = folder / "cache" / "tritforge", folder / "data" / "tritforge"
        if sys.platform == "darwin":
            self.env["HOME"], old_home = str(folder), folder / "Library/Caches/tritforge"
            self.home = folder / "Library/Application Support/tritforge"
        # Its stamp covers every source of the engine, so it is accepted only if the package has them all.
        shutil.copytree(first_build / "bin", old_home / "build/bin", symlinks=True, copy_function=os.link)
        shutil.copytree(first_build / "kernels", old_home / "build/kernels")

    @property
    def site(self):
        return next(self.venv.glob("lib/python*/site-packages"))

    def tritforge(self, *args, env=None, **options):
        return call(
            self.venv / "bin/tritforge", *args, cwd=self.folder, env=self.env | (env or {}), **options
        )

    def files(self):
        return {file: file.stat().st_mtime_ns for file in (self.site / "tritforge/data").rglob("*")}


@pytest.mark.parametrize("install", [from_the_folder, from_the_sdist, from_git])
def test_each_route_adds_one_name_and_chats(tmp_path, first_build, install):
    user, checkout = Installed(tmp_path, first_build), checkout_in(tmp_path / "checkout")
    call(sys.executable, "-m", "venv", "--without-pip", user.venv)
    install(user.python, checkout)
    shutil.rmtree(checkout)
    assert {path.name for path in user.site.iterdir()} == {"tritforge", f"tritforge-{__version__}.dist-info"}
    assert not list(user.site.rglob("llama.cpp-*"))

    # Borrowed, for speed. The next test installs them.
    (user.site / "requirements.pth").write_text(sysconfig.get_path("purelib"), "utf-8")
    before = user.files()
    assert "Next: " in user.tritforge("setup").stderr
    assert user.tritforge("run", *CHAT, input=FRANCE).stdout == PARIS
    assert (user.home / "models/tiny-ternary-chat/ggml-model-i2_s.gguf").is_file()
    assert user.files() == before


@pytest.fixture(scope="module")
def under_uv(tmp_path_factory, first_build):
    folder = tmp_path_factory.mktemp("uv")
    user, checkout = Installed(folder, first_build), checkout_in(folder / "checkout")
    call(sys.executable, "-m", "uv", "venv", "--python", sys.executable, user.venv)
    assert not (user.site / "pip").exists()
    call(sys.executable, "-m", "uv", "pip", "install", "--python", user.python, checkout)
    shutil.rmtree(checkout)
    return user


def test_under_uv_it_chats(under_uv):
    assert under_uv.tritforge("run", *CHAT, input=FRANCE).stdout == PARIS
    assert under_uv.tritforge("--version").stdout == f"tritforge {__version__}\n"


def test_under_uv_it_fetches_patches_and_compiles_llama_cpp_in_another_home(under_uv):
    """All the steps of a first build, but only of the library that holds our ggml sources."""
    script = """
from tritforge.host import compilers
from tritforge.host import paths
from tritforge.host import progress
from tritforge.engine import build
quick = build.EngineOptions(("-DCMAKE_C_FLAGS_RELEASE=-O0", "-DCMAKE_CXX_FLAGS_RELEASE=-O0"))
build.ensure_engine(paths.Home.find(), ["ggml-cpu"], compilers.find_compilers(), quick, progress.SILENT)
"""
    home, env = under_uv.folder / "another hôme", dict(under_uv.env)
    del env["TRITFORGE_LLAMA_ARCHIVE"]
    env |= {"TRITFORGE_HOME": str(home), "PIP_FIND_LINKS": pinned_archive().parent.as_uri()}
    call(under_uv.python, "-c", script, env=env, cwd=under_uv.folder)
    assert b"TRITFORGE_" in min(home.glob("build/bin/libggml-cpu.*")).read_bytes()


def test_shape_files_are_found_in_the_home_and_through_shapes(under_uv):
    for folder, name in ((under_uv.home / "model_shapes", "At-Home"), (under_uv.folder / "more", "Given")):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "acme.yaml").write_text(SHAPE.replace("NAME", name), "utf-8")
    names = {
        model["name"]
        for model in json.loads(under_uv.tritforge("models", "--json", "--shapes", "more").stdout)
    }
    assert names > {"At-Home", "Given", "Falcon-E-1B"}


def test_tiles_for_a_shipped_model_are_saved_in_the_home(under_uv):
    script = """
from tritforge.host import paths
from tritforge.shapes import catalog, saving, tiles
model = catalog.find_listed(catalog.load_catalog(), "Falcon-E-1B")
tile = tiles.Tile("i2_s", "avx2", model.matmuls[0], 1, 16, 1)
saving.save_tiles(saving.editable(model, paths.Home.find()), [tile])
model = catalog.find_listed(catalog.load_catalog(), "Falcon-E-1B")
print(len(model.tiles), model.path)
"""
    before = under_uv.files()
    count, path = call(under_uv.python, "-c", script, env=under_uv.env, cwd=under_uv.folder).stdout.split(
        maxsplit=1
    )
    assert (count, Path(path.strip())) == ("1", under_uv.home / "model_shapes/falcon-e.yaml")
    assert under_uv.files() == before
