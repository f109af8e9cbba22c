"""Whether a file still holds exactly what was downloaded. No other is ever deleted or replaced."""

from contextlib import suppress
from pathlib import Path

from tritforge.checkpoint.receipt import HASH, Receipt, has_hash
from tritforge.convert.recipe import SAMPLED_WHOLE, sample_files
from tritforge.errors import DownloadError
from tritforge.store.partials import CLIENTS_NOTES


def is_our_download(receipt: Receipt, folder: Path, name: str) -> bool | None:
    """None if only the hub could tell, and it does not."""
    file = folder / name
    known = [notes[name] for notes in (receipt.hashes, receipt.own_hashes, receipt.outdated) if name in notes]
    if any(has_hash(file, each) for each in (*known, _noted_by_client(folder, name))):
        return True
    if known:
        return False

    # Release 0.1 noted samples. They can show that a large file was edited, but not that it was not.
    size, sample = file.stat().st_size, sample_files(folder, [file])[name]
    if receipt.sizes[name] not in (0, size) or receipt.samples.get(name, sample) != sample:
        return False
    if name in receipt.samples and size <= SAMPLED_WHOLE:
        return True
    from tritforge.store.hub_client import Repository  # slow to import

    with suppress(DownloadError):
        if published := Repository(receipt.repo_id).file_hash(receipt.commit, name):
            return has_hash(file, published)
    return None


def _noted_by_client(folder: Path, name: str) -> str | None:
    """huggingface_hub's note has three lines: the commit, the hash and the time."""
    with suppress(OSError, ValueError):
        _, noted, _ = (folder / CLIENTS_NOTES / f"{name}.metadata").read_text("ascii").split()
        return noted if HASH.fullmatch(noted) else None
    return None
