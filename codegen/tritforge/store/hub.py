"""Downloads from the Hugging Face hub. Each has a folder of its own, which a receipt claims for it."""

import re
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tritforge.checkpoint import names
from tritforge.checkpoint.receipt import INTACT_MARKS, Receipt, read_receipt
from tritforge.checkpoint.receipt import RECEIPT as RECEIPT
from tritforge.errors import DownloadError, ModelError
from tritforge.host import advice
from tritforge.host.files import digest, is_partial
from tritforge.host.progress import SILENT, Reporter
from tritforge.store.partials import CLIENTS_NOTES, STAGE
from tritforge.store.variants import find_variants
from tritforge.store.wanted_files import choose_files

_REPO_ID = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)


def download(
    repo_id: str,
    folder: Path,
    *,
    revision: str | None = None,
    quant: str = "i2_s",
    tag: str | None = None,
    for_workers: bool = False,
    reporter: Reporter = SILENT,
) -> Path:
    """Fetch what is missing into `folder`, or a neighbour if that one is taken. Return the folder or file.

    `tag` chooses a GGUF file. Without it, `quant` does so in a repository that has no checkpoint.
    """
    if not _REPO_ID.fullmatch(repo_id) or ".." in repo_id or "--" in repo_id:
        raise DownloadError(f"{repo_id!r} is not a hub id", remedy="write it as ORG/NAME")
    revision = revision or "main"
    target, earlier = claim(folder, repo_id, revision)
    if earlier and not earlier.from_cache:
        receipt = earlier
    else:
        from tritforge.store.fetching import ask  # slow to import

        receipt = ask(repo_id, revision, earlier)
    receipt = receipt.wanting(choose_files(receipt, target, tag, quant, reporter, for_workers), target)
    if receipt.missing(target) or earlier is None or earlier.from_cache:
        from tritforge.store.fetching import fetch_missing

        if target != folder:
            reporter.note(f"{folder} holds something else, so {repo_id} goes into {target}.")
        fetch_missing(receipt, target, reporter)
    return _source(receipt, target, tag)


def is_updating(folder: Path) -> bool:
    """Whether an update was interrupted here, so that files of two commits may be mixed."""
    with suppress(ModelError):
        return bool((receipt := read_receipt(folder)) and receipt.outdated)
    return False


def _source(receipt: Receipt, folder: Path, tag: str | None) -> Path:
    """A file that was chosen among others. An I2_S file may be converted, into its folder's usual names."""
    variants = find_variants(receipt.sizes)
    chosen = next((variant for variant in variants if variant.name == receipt.wanted[0]), None)
    if chosen and (tag or (len(variants) > 1 and chosen.type != "i2_s")):
        return folder / chosen.name
    return folder


def find_tagged(folder: Path, tag: str) -> Path | None:
    """The file of a download that this tag stands for, if it is here."""
    receipt = read_receipt(folder)
    if receipt is None:
        return None
    try:
        files = choose_files(receipt, folder, tag, None, SILENT)
    except DownloadError:
        if receipt.from_cache:  # the hub may have more
            return None
        raise
    return None if replace(receipt, wanted=files).missing(folder) else folder / files[0]


def folder_for(repo_id: str, below: Path) -> Path:
    return below / repo_id.rpartition("/")[2]


def find_download(repo_id: str, folder: Path, revision: str | None = None) -> Path | None:
    """The folder, or its neighbour, that belongs to this repository and revision. It may be unfinished."""
    revision = revision or "main"
    for candidate in _candidates(folder, repo_id, revision):
        receipt = read_receipt(candidate)
        if receipt and (receipt.repo_id.lower(), receipt.revision) == (repo_id.lower(), revision):
            return candidate
    return None


def origin(folder: Path) -> str | None:
    with suppress(ModelError):
        return receipt.repo_id if (receipt := read_receipt(folder)) else None
    return None


def place_of(folder: Path) -> tuple[str | None, Path | None]:
    """The revision of a download, and the folder that it went below."""
    receipt = read_receipt(folder)
    return (receipt.revision, folder.parent) if receipt else (None, None)


def release(folder: Path) -> bool:
    """Give up the claim to a folder whose files have been deleted. Return whether there was one."""
    if not (folder / RECEIPT).is_file():
        return False
    for ours in (CLIENTS_NOTES.parent, STAGE, INTACT_MARKS):
        shutil.rmtree(folder / ours, ignore_errors=True)
    for emptied in (CLIENTS_NOTES.parts[0], names.TEMPLATE_FOLDER):
        with suppress(OSError):
            (folder / emptied).rmdir()
    (folder / RECEIPT).unlink()
    return True


def lacks_weights(folder: Path) -> bool:
    receipt = read_receipt(folder)
    return receipt is not None and bool(names.weight_names(receipt.missing(folder)))


def names_a_repo(text: str) -> bool:
    """Whether a model given as text is ORG/NAME. What is, or could be meant as, a path here is not."""
    path = Path(text)
    is_id = "/" in text and _REPO_ID.fullmatch(text) is not None
    is_file = path.suffix.lower() in (".gguf", ".bin")
    return is_id and not (is_file or path.parent.name == "models" or path.parent.is_dir())


def check_finished(folder: Path) -> None:
    """Refuse half a download: without generation_config.json, say, it would convert and be wrong."""
    receipt = read_receipt(folder)
    # Deleting the weights after converting them is a way to save space, not an interruption.
    missing = receipt.missing(folder) if receipt and not receipt.outdated else []  # a set-up ends an update
    if receipt and missing and not names.gguf_names(names.list_files(folder)):
        options: list[tuple[str, str | Path]] = [("-hr", receipt.repo_id), ("-md", folder.parent)]
        options += [] if receipt.revision == "main" else [("--revision", receipt.revision)]
        raise ModelError(
            f"the download into {folder} is unfinished: {missing[0]} is missing",
            remedy=f"finish it with {advice.command('setup', *(word for pair in options for word in pair))}",
        )


def _candidates(folder: Path, repo_id: str, revision: str) -> tuple[Path, Path]:
    absolute = folder.resolve()
    return folder, absolute.with_name(f"{absolute.name}-{digest(repo_id.lower(), revision)[:8]}")


def claim(folder: Path, repo_id: str, revision: str) -> tuple[Path, Receipt | None]:
    """The folder that already belongs to this repository and revision, or else a vacant one."""
    if own := find_download(repo_id, folder, revision):
        return own, read_receipt(own)
    _, neighbour = _candidates(folder, repo_id, revision)
    for candidate in (folder, neighbour):
        if not candidate.exists() or (
            candidate.is_dir() and all(is_partial(path, RECEIPT) for path in candidate.iterdir())
        ):
            return candidate, None
    raise DownloadError(
        f"{folder} and {neighbour} hold other files", remedy=f"give an empty folder for {repo_id}"
    )
