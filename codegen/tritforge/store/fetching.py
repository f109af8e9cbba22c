"""Bringing a receipt's files into its folder: each is resumed, checked, and then renamed into place."""

import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tritforge.checkpoint import names
from tritforge.checkpoint.config import read_config
from tritforge.checkpoint.receipt import PLAIN_NAME, Receipt, has_hash
from tritforge.errors import DownloadError
from tritforge.host.files import digest, file_sha256
from tritforge.host.progress import Reporter
from tritforge.host.space import require_space
from tritforge.store.hub_client import Repository
from tritforge.store.partials import CLIENTS_NOTES, STAGE
from tritforge.store.variants import find_variants


def ask(repo_id: str, revision: str, earlier: Receipt | None = None) -> Receipt:
    """A receipt that lists the repository: at the commit of an earlier one, or else at the newest."""
    origin = Repository(repo_id)
    if earlier and origin.offline:
        return earlier
    commit, listing, hashes = origin.listing(earlier.commit if earlier else revision)
    sizes = {name: size for name, size in listing.items() if PLAIN_NAME.fullmatch(name)}
    if not names.weight_names(name for name in sizes if "/" not in name):  # the choice goes by size
        unknown = [name for variant in find_variants(sizes) for name in variant.files if not sizes[name]]
        sizes |= {name: origin.file_size(commit, name) for name in unknown}
    known = earlier or Receipt(repo_id, revision, commit, {}, [])
    hashes = known.hashes | {name: hashes[name] for name in sizes if name in hashes}
    return replace(known, sizes=sizes, hashes=hashes, from_cache=origin.offline)


def fetch_missing(receipt: Receipt, folder: Path, reporter: Reporter) -> None:
    if (folder / names.CONFIG).is_file():
        read_config(folder / names.CONFIG)  # as below, for a second attempt

    def keep(receipt: Receipt, name: str) -> None:
        receipt.write(folder)
        move_in(receipt, folder, name)
        if name.lower() == names.CONFIG:
            read_config(folder / name)  # refuse a model before its gigabytes, not after

    for leftover in (folder / CLIENTS_NOTES).rglob("*.incomplete"):
        leftover.unlink()
    stage(receipt, folder, receipt.missing(folder), reporter, keep, lambda: receipt.write(folder))


def stage(
    receipt: Receipt,
    folder: Path,
    wanted: Sequence[str],
    reporter: Reporter,
    arrived: Callable[[Receipt, str], object],
    begin: Callable[[], None] = lambda: None,
) -> Receipt:
    """Get these files whole into the folder's stage. Return the receipt with their hashes."""
    origin = Repository(receipt.repo_id)
    sizes = {name: receipt.sizes[name] or origin.file_size(receipt.commit, name) for name in wanted}
    total, done = sum(sizes.values()), 0
    parts = (part for name in wanted for part in _parts(folder, name))
    require_space(folder, total - sum(part.stat().st_size for part in parts))
    begin()
    try:
        with reporter.step(f"Downloading {receipt.repo_id}") as advance:
            for name, size in sizes.items():

                def received(nbytes: int, before: int = done) -> None:
                    advance(min(before + nbytes, total), total)

                receipt = _get(origin, with_hash(origin, receipt, name), folder, name, size, received)
                received(size)
                done += size
                arrived(receipt, name)
    finally:
        with suppress(OSError):  # it holds something to resume
            (folder / STAGE).rmdir()
    return receipt


def with_hash(origin: Repository, receipt: Receipt, name: str) -> Receipt:
    """A listing has the hashes of large files at most, and the others are asked for one by one."""
    if name in receipt.hashes or not (given := origin.file_hash(receipt.commit, name)):
        return receipt
    return replace(receipt, hashes=receipt.hashes | {name: given})


def staged(receipt: Receipt, folder: Path, name: str) -> Path:
    """Named for its content, so that it is resumed under any commit that has the same file."""
    return folder / STAGE / f"{digest(name)}-{digest(receipt.hashes.get(name, receipt.commit))}"


def move_in(receipt: Receipt, folder: Path, name: str) -> None:
    part = staged(receipt, folder, name)
    with part.open("rb+") as written:
        os.fsync(written.fileno())
    (folder / name).parent.mkdir(exist_ok=True)
    part.replace(folder / name)


def _parts(folder: Path, name: str) -> list[Path]:
    return list((folder / STAGE).glob(f"{digest(name)}-*"))


def _get(
    origin: Repository, receipt: Receipt, folder: Path, name: str, size: int, received: Callable[[int], None]
) -> Receipt:
    part, expected = staged(receipt, folder, name), receipt.hashes.get(name)
    part.parent.mkdir(parents=True, exist_ok=True)
    for of_another_commit in {*_parts(folder, name)} - {part}:
        of_another_commit.unlink()
    # The second attempt starts afresh, since the fault may lie in an earlier part or in the hub's cache.
    for cached in (origin.cached_file(receipt.commit, name, expected), None):
        if cached:
            shutil.copyfile(cached, part)
        else:
            origin.fetch(receipt.commit, name, size, part, received)
        if expected and has_hash(part, expected):
            return receipt
        if not expected and size in (0, part.stat().st_size):
            return replace(receipt, own_hashes=receipt.own_hashes | {name: file_sha256(part)})
        part.unlink()
        if origin.offline:
            raise DownloadError(
                f"{name} of {receipt.repo_id} is damaged in the hub's cache", remedy="unset HF_HUB_OFFLINE"
            )
    raise DownloadError(
        f"{name} of {receipt.repo_id} arrived damaged twice: it does not have the hub's "
        + ("hash" if expected else "size"),
        remedy="try again, and if it lasts, check your proxy or HF_ENDPOINT",
    )
