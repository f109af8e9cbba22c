"""Moving a download to a newer commit.

The new files all arrive in the stage first. Then the new receipt is written, with the hashes of the files
that must go, and from there on any set-up or run finishes the update.
"""

import shutil
from dataclasses import replace
from pathlib import Path

from tritforge.checkpoint import names
from tritforge.checkpoint.config import read_config
from tritforge.checkpoint.receipt import Receipt, has_hash, read_receipt
from tritforge.errors import DownloadError
from tritforge.host.file_states import sha256_once
from tritforge.host.progress import Reporter
from tritforge.store.fetching import ask, move_in, stage, staged, with_hash
from tritforge.store.hub_client import Repository
from tritforge.store.ownership import is_our_download
from tritforge.store.partials import STAGE
from tritforge.store.wanted_files import choose_files


def update(folder: Path, quant: str, tag: str | None, reporter: Reporter) -> None:
    """Move to the revision's newest commit, and check the files that are here against the hub's hashes."""
    old = read_receipt(folder)
    assert old
    new, origin, had = ask(old.repo_id, old.revision), Repository(old.repo_id), old.fetched(folder)
    if new.commit == old.commit:
        new = replace(
            old,
            sizes=old.sizes | new.sizes,
            hashes=old.hashes | new.hashes,
            from_cache=old.from_cache and new.from_cache,
        )
    wanted = choose_files(new, folder, tag, quant, reporter)
    new = replace(new, wanted=wanted, earlier=[n for n in had if n in new.sizes and n not in wanted])

    outdated, edited = {}, []
    for name in dict.fromkeys([*had, *(name for name in wanted if (folder / name).exists())]):
        new = with_hash(origin, new, name) if name in new.sizes else new
        if has_hash(folder / name, new.hashes.get(name)):
            continue
        if name in had and _stays_unchecked(origin, old, new, name):
            new = replace(
                new,
                own_hashes=new.own_hashes | _only(old.own_hashes, name),
                samples=new.samples | _only(old.samples, name),
            )
        elif name in had and is_our_download(old, folder, name):
            outdated[name] = sha256_once(folder / name)
        elif new.commit == old.commit:
            edited.append(name)
        else:
            raise _in_the_way(folder / name)

    for name in edited:
        reporter.warn(
            f"{folder / name} differs from the hub's file; unless you edited it, delete it and pull again"
        )
    if new.commit == old.commit and not outdated:
        replace(new, wanted=old.wanted, earlier=old.earlier).write(folder)
        if not (edited or new.missing(folder)):
            reporter.note(f"{old.repo_id} is up to date.")
        return

    def check_config(receipt: Receipt, name: str) -> None:
        if name.lower() == names.CONFIG:
            read_config(staged(receipt, folder, name))  # refuse a model before its gigabytes, not after

    new = replace(new, outdated=outdated)
    stage(new, folder, _awaited(new, folder), reporter, check_config).write(folder)
    finish_update(folder, reporter)


def finish_update(folder: Path, reporter: Reporter) -> None:
    receipt = read_receipt(folder)
    assert receipt
    awaited = _awaited(receipt, folder)
    if lost := [
        name for name in awaited if not has_hash(staged(receipt, folder, name), _hash(receipt, name))
    ]:
        receipt = stage(receipt, folder, lost, reporter, lambda receipt, name: receipt.write(folder))
    dropped = [name for name in receipt.outdated if name not in receipt.sizes]
    for name in (*awaited, *dropped):  # it may have been edited since
        if (folder / name).exists() and not has_hash(folder / name, receipt.outdated.get(name)):
            raise _in_the_way(folder / name)
    for name in awaited:
        move_in(receipt, folder, name)
    for name in dropped:
        (folder / name).unlink(missing_ok=True)
    shutil.rmtree(folder / STAGE, ignore_errors=True)
    replace(receipt, outdated={}).write(folder)


def _awaited(receipt: Receipt, folder: Path) -> list[str]:
    return [
        name
        for name in (*receipt.wanted, *receipt.earlier)
        if not (folder / name).is_file()
        or (name in receipt.outdated and not has_hash(folder / name, _hash(receipt, name)))
    ]


def _stays_unchecked(origin: Repository, old: Receipt, new: Receipt, name: str) -> bool:
    """Whether the hub gives no hash for a file, but says that it has not changed."""
    if name not in new.sizes or name in new.hashes:
        return False
    return new.commit == old.commit or origin.is_same(name, old.commit, new.commit)


def _hash(receipt: Receipt, name: str) -> str | None:
    return receipt.hashes.get(name) or receipt.own_hashes.get(name)


def _only(notes: dict[str, str], name: str) -> dict[str, str]:
    return {name: notes[name]} if name in notes else {}


def _in_the_way(file: Path) -> DownloadError:
    return DownloadError(
        f"{file} is your own or has been edited, and the new commit would replace it",
        remedy="move it away, and pull again",
    )
