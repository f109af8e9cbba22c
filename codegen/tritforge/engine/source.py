"""The pinned llama.cpp: fetched, verified, unpacked and patched."""

import json
import os
import re
import shutil
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

from tritforge.errors import BuildError, DownloadError
from tritforge.host.commands import run_logged
from tritforge.host.files import digest, file_sha256, replacing, write_if_changed
from tritforge.host.outputs import Log, Output
from tritforge.host.package_index import index_of_uv
from tritforge.host.paths import THIRDPARTY, Home, long_path, users_path
from tritforge.host.progress import Reporter
from tritforge.host.stamps import Stamp

ARCHIVE_VARIABLE = "TRITFORGE_LLAMA_ARCHIVE"

# .git points outside the archive and sends ninja into a loop; the rest is large and never built.
_LEFT_OUT = {".git", "benches", "docs", "media", "models"}


@dataclass(frozen=True)
class Pin:
    llama_cpp_commit: str
    requirement: str
    archive: str
    sha256: str
    tree: str


PIN = Pin(**json.loads((THIRDPARTY / "pin.json").read_bytes()))


def ensure_source(home: Home, local_archive: Path | None, reporter: Reporter) -> Path:
    """Return the patched tree, making or updating it if need be."""
    # Archived files all have one date, so ninja could not tell two pins apart: each gets its own tree.
    tree = home.output(Output.SOURCE_TREE, PIN.sha256[:12])
    patches = sorted((THIRDPARTY / "patches").glob("*.patch"))
    wanted = {"patches": digest([file_sha256(patch) for patch in patches])}
    if Stamp.PATCHED.read(tree) == wanted:
        return tree

    archive = find_archive(home, local_archive, reporter)
    with reporter.step("Unpacking and patching llama.cpp"):
        fresh = tree.with_name(tree.name + ".partial")
        shutil.rmtree(long_path(fresh), ignore_errors=True)
        try:
            unpack(archive, long_path(fresh))
            for patch in patches:
                _apply(patch, fresh)
            Stamp.PATCHED.remove(tree)
            _move_changes(long_path(fresh), long_path(tree))
        finally:
            shutil.rmtree(long_path(fresh), ignore_errors=True)
        Stamp.PATCHED.write(tree, wanted)
    return tree


def cached_archive(home: Home) -> Path:
    return home.output(Output.ARCHIVE, PIN.requirement.partition("==")[2])


def find_archive(home: Home, local: Path | None, reporter: Reporter) -> Path:
    if local is None and os.environ.get(ARCHIVE_VARIABLE):
        local = users_path(os.environ[ARCHIVE_VARIABLE])
    if local is not None:
        if not local.is_file():
            raise DownloadError(
                f"the llama.cpp archive {local} does not exist", remedy=f"give the path of {PIN.archive}"
            )
        return _verified(local)

    cached = cached_archive(home)
    if not cached.is_file() or file_sha256(cached) != PIN.sha256:
        with reporter.step("Downloading llama.cpp"):
            download = _download_by_link if os.name == "nt" else _download
            download(cached, home.output(Output.ARCHIVE_STAGE), home.log(Log.DOWNLOAD))
    return cached


def _verified(archive: Path) -> Path:
    found = file_sha256(archive)
    if found != PIN.sha256:
        raise DownloadError(
            f"{archive} has SHA-256 {found}, not {PIN.sha256}", remedy=f"fetch {PIN.archive} again"
        )
    return archive


def _download(target: Path, folder: Path, log: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    # pip runs an archive's build backend to read its metadata, so it must check the hash first.
    write_if_changed(folder / "pin.txt", f"{PIN.requirement} --hash=sha256:{PIN.sha256}\n")
    project = PIN.requirement.partition("==")[0]
    pip = [sys.executable, "-m", "pip", "download", "--no-input", "--no-deps", "--no-binary", project]
    try:
        run_logged(
            [*pip, "--require-hashes", "-r", folder / "pin.txt", "-d", folder],
            log,
            f"pip could not download {PIN.archive}",
            remedy=f"check the network, or name a copy in {ARCHIVE_VARIABLE}",
            error=DownloadError,
            env=index_of_uv(),
        )
        with replacing(target) as partial:
            _verified(folder / PIN.archive).replace(partial)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _download_by_link(target: Path, folder: Path, log: Path) -> None:
    """pip unpacks what it downloads, and on Windows these names are too long for that. So it only looks."""
    from urllib.request import urlretrieve  # slow to import

    failure = f"could not download {PIN.archive}"
    remedy = f"check the network, or name a copy in {ARCHIVE_VARIABLE}"
    command = [sys.executable, "-m", "pip", "index", "versions", "-vv", PIN.requirement.partition("==")[0]]
    said = run_logged(command, log, f"pip {failure}", remedy=remedy, error=DownloadError, env=index_of_uv())
    if not (link := re.search(rf"Found link (\S+/{re.escape(PIN.archive)})", said)):
        raise DownloadError(f"pip's index does not have {PIN.archive}", remedy=remedy, log=log)
    with replacing(target) as partial:
        try:
            urlretrieve(link[1], partial)
        except (OSError, ValueError) as error:
            raise DownloadError(f"{failure} ({error})", remedy=remedy) from error
        _verified(partial)


def unpack(archive: Path, folder: Path) -> None:
    with tarfile.open(archive) as tar:
        for member in tar:
            name = member.name.removeprefix(PIN.tree)
            if member.isfile() and name != member.name and name.partition("/")[0] not in _LEFT_OUT:
                content = tar.extractfile(member)
                assert content is not None
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content.read())


def _apply(patch: Path, tree: Path) -> None:
    import patch_ng  # every run imports this module, for the pin

    changes = patch_ng.fromstring(patch.read_bytes())
    if not (changes and changes.apply(root=os.fsencode(tree))):
        raise BuildError(
            f"{patch.name} does not apply to llama.cpp",
            remedy="restore the patch, or rewrite it for the pinned version",
        )


def _move_changes(fresh: Path, tree: Path) -> None:
    """Leave equal files untouched, so that a changed patch recompiles only what it changes."""
    for file in [file for file in fresh.rglob("*") if file.is_file()]:
        target = tree / file.relative_to(fresh)
        if not target.is_file() or target.read_bytes() != file.read_bytes():
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)
