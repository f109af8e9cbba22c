"""Fetching, patching and configuring llama.cpp, and the facts about this machine that they rest on."""

import os
import tarfile
from dataclasses import replace

import pytest

from side_builds import pinned_archive
from toolchains import require
from tritforge import pipeline
from tritforge.cli.bootstrap import has_requirements
from tritforge.engine import build, source
from tritforge.errors import BuildError, DownloadError
from tritforge.host.commands import first_error, run_logged
from tritforge.host.compilers import find_compilers
from tritforge.host.cpu import usable_cores
from tritforge.host.files import file_sha256
from tritforge.host.paths import Home
from tritforge.host.platforms import HERE
from tritforge.host.progress import SILENT

PATCH = "--- a/a.c\n+++ b/a.c\n@@ -1 +1 @@\n-old\n+{}\n"


@pytest.fixture
def pinned(tmp_path, monkeypatch):
    """A pin of two files, with one patch, on a machine without git."""
    monkeypatch.setenv("PATH", "")
    archive = tmp_path / "tiny.tar.gz"
    (tmp_path / "old").write_text("old\n")
    with tarfile.open(archive, "w:gz") as tar:
        for name in ("top/tree/a.c", "top/tree/b.c", "top/tree/.git", "top/setup.py"):
            tar.add(tmp_path / "old", name)
    (tmp_path / "patches").mkdir()
    (tmp_path / "patches/1.patch").write_text("diff --git a/a.c b/a.c\n" + PATCH.format("new"))
    monkeypatch.setattr(source, "THIRDPARTY", tmp_path)
    monkeypatch.setattr(
        source, "PIN", source.Pin("0", "tiny==1", archive.name, file_sha256(archive), "top/tree/")
    )
    monkeypatch.delenv(source.ARCHIVE_VARIABLE, raising=False)
    return Home(tmp_path / "hôme dir", tmp_path / "logs"), archive


def test_the_tree_is_patched_and_a_new_patch_touches_only_its_files(pinned, tmp_path, monkeypatch):
    home, archive = pinned
    tree = source.ensure_source(home, archive, SILENT)
    assert {file.name: file.read_text() for file in tree.glob("*.c")} == {"a.c": "new\n", "b.c": "old\n"}
    assert not (tree / ".git").exists()

    untouched = (tree / "b.c").stat().st_mtime_ns
    (tmp_path / "patches/1.patch").write_text(PATCH.format("newer"))
    monkeypatch.setenv(source.ARCHIVE_VARIABLE, str(archive))
    assert source.ensure_source(home, None, SILENT) == tree
    assert ((tree / "a.c").read_text(), (tree / "b.c").stat().st_mtime_ns) == ("newer\n", untouched)


def test_a_patch_that_does_not_apply_leaves_no_tree(pinned, tmp_path):
    home, archive = pinned
    (tmp_path / "patches/2.patch").write_text(PATCH.format("again"))
    with pytest.raises(BuildError, match=r"2\.patch does not apply"):
        source.ensure_source(home, archive, SILENT)
    assert not list((home.root / "thirdparty").iterdir())


def test_a_wrong_archive_is_refused_by_its_hash(pinned):
    home, archive = pinned
    os.truncate(archive, 100)
    with pytest.raises(DownloadError, match=f"not {source.PIN.sha256}"):
        source.ensure_source(home, archive, SILENT)


def test_with_no_index_the_offline_route_is_named(pinned, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(DownloadError, match="name a copy in TRITFORGE_LLAMA_ARCHIVE"):
        source.ensure_source(pinned[0], None, SILENT)


def test_the_way_for_windows_fetches_what_pip_finds_without_unpacking_it(pinned, tmp_path, monkeypatch):
    home, archive = pinned
    pin = replace(source.PIN, archive="tiny-1.tar.gz")
    monkeypatch.setattr(source, "PIN", pin)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(archive.rename(tmp_path / pin.archive).parent))
    source._download_by_link(target := home.root / "copy", home.root, home.logs / "log")
    assert file_sha256(target) == pin.sha256
    (tmp_path / pin.archive).write_text("another")
    with pytest.raises(DownloadError, match="has SHA-256"):
        source._download_by_link(target, home.root, home.logs / "log")


def test_cxx_and_cmake_arguments_reach_cmake_and_a_failure_keeps_the_old_engine(user):
    probe = user.cwd / "probe.cmake"
    probe.write_text('message(FATAL_ERROR "saw ${CMAKE_C_COMPILER_ID} and ${CMAKE_CXX_COMPILER_ID}")')
    options = ["--llama-archive", pinned_archive(), "--cmake-arg", f"-DCMAKE_PROJECT_INCLUDE={probe}"]
    said = user.setup(*options, env={"CC": "", "CXX": require("clang++")}, status=1).stderr
    assert "CMake could not configure" in said
    assert "saw Clang and Clang" in said.replace("Apple", "")
    assert (
        user.run(
            "-m", next(user.home.models.rglob("*.gguf")), "-p", "Once upon a time", "-n", "2", "-temp", "0"
        ).stdout
        == ", there\n"
    )


def test_one_compiler_implies_its_sibling(tmp_path, monkeypatch):
    for name in ("x-gcc-9", "x-g++-9", "ccache"):
        (tmp_path / name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CC", "x-gcc-9")
    monkeypatch.delenv("CXX", raising=False)
    assert find_compilers().cxx == (str(tmp_path / "x-g++-9"),)
    monkeypatch.setenv("CXX", "ccache x-g++-9")
    assert find_compilers().cxx == (str(tmp_path / "ccache"), "x-g++-9")


@pytest.mark.parametrize(("quota", "cores"), [("max 100000", 3), ("250000 100000", 2), ("50000 100000", 1)])
def test_usable_cores_counts_siblings_once_and_obeys_a_quota(tmp_path, monkeypatch, quota, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1, 2, 4, 5}, raising=False)
    for cpu in range(8):
        topology = tmp_path / f"devices/system/cpu/cpu{cpu}/topology"
        topology.mkdir(parents=True)
        (topology / "thread_siblings_list").write_text(f"{cpu % 4},{cpu % 4 + 4}\n")
    (tmp_path / "fs/cgroup").mkdir(parents=True)
    (tmp_path / "fs/cgroup/cpu.max").write_text(quota)
    assert usable_cores(tmp_path) == cores


def test_the_first_error_is_picked_out_of_a_build_log():
    log = "[1/9] error.cpp.o\nc++ -Werror=x a.c\na.c:1:2: error: no\n  1 | x\nb.c:1:1: error: later\n"
    assert first_error(log) == "a.c:1:2: error: no\n  1 | x"


def test_a_full_disk_in_a_tool_is_named(tmp_path):
    with pytest.raises(BuildError, match="it failed: the disk is full; free some space"):
        run_logged(
            ["sh", "-c", "echo 'as: No space left on device'; exit 1"],
            tmp_path / "log",
            "it failed",
            remedy="",
        )


@pytest.mark.parametrize(
    ("line", "met"),
    [("pytest>=1.0", True), ("pytest>=999", False), ("pytest>=1,<2", False), ("not-there>=1", False)],
)
def test_the_launchers_read_the_requirements(tmp_path, line, met):
    (tmp_path / "requirements.txt").write_text(f"# a comment\n{line}\n")
    assert has_requirements(tmp_path / "requirements.txt") == met


def test_another_tool_is_built_with_the_builds_own_settings(tmp_path, monkeypatch):
    home, ran = Home.find(root=tmp_path), []

    def pretend(command, log, failure, *, env, **options):
        folder = command[command.index("-B" if "-B" in command else "-C") + 1]
        (folder / "bin").mkdir(parents=True, exist_ok=True)
        ran.append((folder, env.get("CC")))

    monkeypatch.setattr(build, "ensure_source", lambda *arguments: tmp_path)
    monkeypatch.setattr(build, "run_logged", pretend)
    monkeypatch.setattr(pipeline, "installed_isa", lambda home: "portable")
    monkeypatch.setenv("CXXFLAGS", "-DFIRST")
    build.ensure_engine(home, ["llama-completion"], find_compilers(), build.EngineOptions(("-DX=1",)), SILENT)
    (folder, _), _ = ran

    for variable, value in {"CC": "another-compiler", "CXX": "another-compiler", "CXXFLAGS": ""}.items():
        monkeypatch.setenv(variable, value)
    pipeline.require_tools(home, ["llama-server"], SILENT)
    assert ran[2:] == [(folder, None)]  # compiled there, and not configured again


@pytest.mark.posix
def test_a_compiler_cache_is_used_only_from_the_path(tmp_path, monkeypatch):
    compilers = find_compilers()
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "-DGGML_CCACHE=OFF" in build._toolchain(compilers, HERE)
    (tmp_path / "ccache").touch(0o755)
    assert "-DGGML_CCACHE=OFF" not in build._toolchain(compilers, HERE)
