"""The series of patches, and the script that opens it as commits."""

import re
import runpy
import shutil
import subprocess
import tarfile

import pytest

from side_builds import pinned_archive
from toolchains import require
from tritforge.engine.source import PIN
from tritforge.host.paths import ROOT, THIRDPARTY

PATCHES = THIRDPARTY / "patches"
_SCRIPT = runpy.run_path(str(THIRDPARTY / "series.py"))
open_series, save_series = _SCRIPT["open_series"], _SCRIPT["save_series"]


def contents(folder):
    return {patch.name: patch.read_bytes() for patch in sorted(folder.glob("*.patch"))}


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "commit.gpgsign=false", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def small(tmp_path):
    """An archive of one file, a folder with one patch to it, and a place for the commits."""
    require("git")
    (tmp_path / "a.c").write_bytes(b"old\n")
    with tarfile.open(tmp_path / "small.tar.gz", "w:gz") as tar:
        tar.add(tmp_path / "a.c", PIN.tree + "a.c")
    (tmp_path / "patches").mkdir()
    (tmp_path / "patches/0001-new.patch").write_bytes(patch_of("Renew it.", "old", "new"))
    return tmp_path / "small.tar.gz", tmp_path / "patches", tmp_path / "commits"


def patch_of(description, old, new):
    header = "diff --git a/a.c b/a.c\n--- a/a.c\n+++ b/a.c\n@@ -1 +1 @@"
    return f"{description}\n\n{header}\n-{old}\n+{new}\n".encode()


def test_the_series_has_at_most_100_hunks():
    assert 0 < len(re.findall(rb"(?m)^@@ ", b"".join(contents(PATCHES).values()))) <= 100


def test_the_architecture_page_lists_every_patch():
    listed = re.findall(r"(?m)^\| `(\d{4}-[\w-]+)` \|", (ROOT / "docs/architecture.md").read_text("utf-8"))
    assert [f"{name}.patch" for name in listed] == list(contents(PATCHES))


@pytest.mark.posix
def test_the_series_comes_back_byte_for_byte(engine_bin, tmp_path):
    require("git")
    open_series(pinned_archive(), PATCHES, tmp_path / "commits")
    save_series(tmp_path / "commits", tmp_path)
    assert contents(tmp_path) == contents(PATCHES)
    shutil.rmtree(tmp_path / "commits")


def test_commits_are_saved_under_the_names_in_their_messages(small):
    _, patches, commits = small
    open_series(*small)
    git(commits, "commit", "--amend", "-m", "0002-renamed: Renew it.")
    (commits / "a.c").write_bytes(b"newer\n")
    git(commits, "commit", "-am", "0003-newer: Go on.\n\nAnd why.")
    save_series(commits, patches)
    assert contents(patches) == {
        "0002-renamed.patch": patch_of("Renew it.", "old", "new"),
        "0003-newer.patch": patch_of("Go on.\n\nAnd why.", "new", "newer"),
    }


@pytest.mark.parametrize(
    ("message", "said"),
    [("", "not committed"), ("fixup! 0001-new", "names no patch"), ("0000-early: First.", "ascending order")],
)
def test_unfinished_work_is_neither_saved_nor_lost(small, message, said):
    _, patches, commits = small
    before = contents(patches)
    open_series(*small)
    (commits / "a.c").write_bytes(b"newer\n")
    if message:
        git(commits, "commit", "-am", message)
    with pytest.raises(SystemExit, match=said):
        save_series(commits, patches)
    with pytest.raises(SystemExit, match="may hold your work"):
        open_series(*small)
    assert (contents(patches), (commits / "a.c").read_bytes()) == (before, b"newer\n")


def test_a_hunk_that_no_longer_applies_is_left_beside_its_file(small, capsys):
    _, patches, commits = small
    (patches / "0002-stale.patch").write_bytes(patch_of("Miss.", "other", "newer"))
    open_series(*small)
    assert "0002-stale.patch does not apply" in capsys.readouterr().out
    assert "+newer" in (commits / "a.c.rej.0002-stale").read_text()
