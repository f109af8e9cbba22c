"""Downloading a model from the Hugging Face hub into a folder of its own.

A receipt, written first, claims the folder for one repository and commit and lists the files to fetch.
Each file is renamed into place whole, so the download is finished exactly when they all exist.
"""

import json
import os
import re
import shutil
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from tritforge.checkpoint import names
from tritforge.convert.recipe import sample_files
from tritforge.errors import DownloadError, ModelError
from tritforge.formats.jsonfile import read_json
from tritforge.host import advice
from tritforge.host.files import digest, is_partial, write_if_changed
from tritforge.host.progress import SILENT, Reporter
from tritforge.host.space import require_space
from tritforge.store.variants import Offer, find_variants

RECEIPT = ".tritforge-download.json"
_UPDATE = ".tritforge-update"
_CLIENTS_NOTES = Path(".cache", "huggingface")
_MAX_RECEIPT_BYTES = 16 << 20
_REPO_ID = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)
_PLAIN_NAME = re.compile(rf"({names.TEMPLATE_FOLDER}/)?\w[\w.+=,() -]{{0,200}}")


@dataclass(frozen=True)
class _Receipt:
    repo_id: str
    revision: str
    commit: str
    sizes: dict[str, int]  # of the repository's files that could be wanted
    wanted: list[str]
    from_cache: bool = False  # then `sizes` may lack files, and the hub is asked once it can be
    earlier: list[str] = field(default_factory=list)  # wanted before, under another tag
    samples: dict[str, str] = field(default_factory=dict)  # of each file as it arrived

    def wanting(self, files: list[str], folder: Path) -> "_Receipt":
        before = [name for name in self.fetched(folder) if name not in files]
        return replace(self, wanted=files, earlier=before)

    def fetched(self, folder: Path) -> list[str]:
        return [name for name in (*self.earlier, *self.wanted) if (folder / name).is_file()]

    def untouched(self, folder: Path) -> list[str]:
        """Those of the fetched files that nobody has changed. The first release noted only their sizes."""
        now = sample_files(folder, (folder / name for name in self.fetched(folder)))
        return [
            name
            for name, sample in now.items()
            if self.samples.get(name, sample) == sample
            and self.sizes[name] in (0, (folder / name).stat().st_size)
        ]

    def write(self, folder: Path) -> None:
        write_if_changed(folder / RECEIPT, json.dumps(asdict(self), indent=1))

    def missing(self, folder: Path) -> list[str]:
        return [name for name in self.wanted if not (folder / name).is_file()]

    def offer(self, tag: str | None) -> Offer:
        if variants := find_variants(self.sizes):
            return Offer(self.repo_id, variants, DownloadError)
        if tag and names.weight_names(self.sizes):
            raise DownloadError(
                f"{self.repo_id} has no GGUF files to choose from", remedy=f"leave out :{tag}"
            )
        raise names.no_weights(self.repo_id, self.sizes)


def download(
    repo_id: str,
    folder: Path,
    *,
    revision: str | None = None,
    quant: str = "i2_s",
    tag: str | None = None,
    reporter: Reporter = SILENT,
) -> Path:
    """Fetch what is missing into `folder`, or a neighbour if that one is taken. Return the folder or file.

    `tag` chooses a GGUF file. Without it, `quant` does so in a repository that has no checkpoint.
    """
    if not _REPO_ID.fullmatch(repo_id) or ".." in repo_id or "--" in repo_id:
        raise DownloadError(f"{repo_id!r} is not a hub id", remedy="write it as ORG/NAME")
    revision = revision or "main"
    target, earlier = _claim(folder, repo_id, revision)
    receipt = earlier if earlier and not earlier.from_cache else _ask(repo_id, revision, earlier)
    receipt = receipt.wanting(_choose_files(receipt, target, tag, quant, reporter), target)
    if receipt.missing(target) or earlier is None or earlier.from_cache:
        if target != folder:
            reporter.note(f"{folder} holds something else, so {repo_id} goes into {target}.")
        _fetch(receipt, target, reporter)
    return _source(receipt, target, tag)


def refresh(folder: Path, quant: str, tag: str | None, reporter: Reporter) -> None:
    """Move a download to its revision's newest commit. Until that has arrived whole, the old one stays."""
    from tritforge.store.hub_client import Repository  # slow to import

    old = _read_receipt(folder)
    assert old
    new = _ask(old.repo_id, old.revision, None)
    if new.commit == old.commit:
        return reporter.note(f"{old.repo_id} is up to date.")
    stage, had = folder / _UPDATE, old.fetched(folder)
    wanted = _choose_files(new, folder, tag, quant, reporter)
    kept = [name for name in had if name in new.sizes and name not in wanted]
    untouched = old.untouched(folder)
    if own := [name for name in (*had, *wanted) if name not in untouched and (folder / name).exists()]:
        raise DownloadError(
            f"{folder / own[0]} is your own or has been edited, and the new commit would replace it",
            remedy="move it away, and pull again",
        )
    shutil.rmtree(stage, ignore_errors=True)
    try:
        origin = Repository(old.repo_id)
        for name in set(had) & {*wanted, *kept}:
            if origin.is_same(name, old.commit, new.commit):
                with suppress(OSError):  # where there are no hard links, it is fetched
                    (stage / name).parent.mkdir(parents=True, exist_ok=True)
                    os.link(folder / name, stage / name)
        _fetch(replace(new, wanted=wanted + kept), stage, reporter)
        samples = sample_files(stage, (stage / name for name in wanted + kept))
        replace(new, wanted=wanted, earlier=kept, samples=samples).write(folder)
        for name in had:  # first, so that an interruption leaves an unfinished download and not a mixed one
            (folder / name).unlink()
        for name in wanted + kept:
            (folder / name).parent.mkdir(exist_ok=True)
            (stage / name).replace(folder / name)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _ask(repo_id: str, revision: str, earlier: _Receipt | None) -> _Receipt:
    from tritforge.store.hub_client import Repository  # slow to import

    origin = Repository(repo_id)
    if earlier and origin.offline:
        return earlier
    commit, listing = origin.listing(earlier.commit if earlier else revision)
    sizes = {name: size for name, size in listing.items() if _PLAIN_NAME.fullmatch(name)}
    if not names.weight_names(name for name in sizes if "/" not in name):  # the choice goes by size
        unknown = [name for variant in find_variants(sizes) for name in variant.files if not sizes[name]]
        sizes |= {name: origin.file_size(commit, name) for name in unknown}
    return _Receipt(repo_id, revision, commit, sizes, [], from_cache=origin.offline)


def _fetch(receipt: _Receipt, target: Path, reporter: Reporter) -> None:
    # Both are slow to import.
    from tritforge.checkpoint.config import read_config
    from tritforge.store.hub_client import Repository

    origin = Repository(receipt.repo_id)
    if (target / names.CONFIG).is_file():
        read_config(target / names.CONFIG)  # as below, for a second attempt
    missing = {
        name: receipt.sizes[name] or origin.file_size(receipt.commit, name)
        for name in receipt.missing(target)
    }
    total, done = sum(missing.values()), 0
    for leftover in _leftovers(target):
        leftover.unlink()
    require_space(target, total)
    receipt.write(target)
    with reporter.step(f"Downloading {receipt.repo_id}") as advance:

        def received(nbytes: int) -> None:
            advance(min(done + nbytes, total), total)

        for name, size in missing.items():
            origin.fetch(receipt.commit, name, target, received)
            receipt = replace(receipt, samples=receipt.samples | sample_files(target, [target / name]))
            receipt.write(target)
            done += size
            received(0)
            if name.lower() == names.CONFIG:
                read_config(target / name)  # refuse a model before its gigabytes, not after


def _source(receipt: _Receipt, folder: Path, tag: str | None) -> Path:
    """A file that was chosen among others. An I2_S file may be converted, into its folder's usual names."""
    variants = find_variants(receipt.sizes)
    chosen = next((variant for variant in variants if variant.name == receipt.wanted[0]), None)
    if chosen and (tag or (len(variants) > 1 and chosen.type != "i2_s")):
        return folder / chosen.name
    return folder


def find_tagged(folder: Path, tag: str) -> Path | None:
    """The file of a download that this tag stands for, if it is here."""
    receipt = _read_receipt(folder)
    if receipt is None:
        return None
    try:
        files = _choose_files(receipt, folder, tag, None, SILENT)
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
        receipt = _read_receipt(candidate)
        if receipt and (receipt.repo_id.lower(), receipt.revision) == (repo_id.lower(), revision):
            return candidate
    return None


def interrupted_downloads(below: Path) -> list[Path]:
    """What killed downloads left in the folders that they claimed. No later one resumes it."""
    return sorted(file for receipt in below.glob(f"*/{RECEIPT}") for file in _leftovers(receipt.parent))


def origin(folder: Path) -> str | None:
    with suppress(ModelError):
        return receipt.repo_id if (receipt := _read_receipt(folder)) else None
    return None


def place_of(folder: Path) -> tuple[str | None, Path | None]:
    """The revision of a download, and the folder that it went below."""
    receipt = _read_receipt(folder)
    return (receipt.revision, folder.parent) if receipt else (None, None)


def fetched_files(folder: Path) -> list[Path]:
    receipt = _read_receipt(folder)
    return [folder / name for name in receipt.untouched(folder)] if receipt else []


def release(folder: Path) -> bool:
    """Give up the claim to a folder whose files have been deleted. Return whether there was one."""
    if not (folder / RECEIPT).is_file():
        return False
    for ours in (_CLIENTS_NOTES, _UPDATE):
        shutil.rmtree(folder / ours, ignore_errors=True)
    for emptied in (_CLIENTS_NOTES.parent, names.TEMPLATE_FOLDER):
        with suppress(OSError):
            (folder / emptied).rmdir()
    (folder / RECEIPT).unlink()
    return True


def lacks_weights(folder: Path) -> bool:
    receipt = _read_receipt(folder)
    return receipt is not None and bool(names.weight_names(receipt.missing(folder)))


def names_a_repo(text: str) -> bool:
    """Whether a model given as text is ORG/NAME. What is, or could be meant as, a path here is not."""
    path = Path(text)
    is_id = "/" in text and _REPO_ID.fullmatch(text) is not None
    is_file = path.suffix.lower() in (".gguf", ".bin")
    return is_id and not (is_file or path.parent.name == "models" or path.parent.is_dir())


def check_finished(folder: Path) -> None:
    """Refuse half a download: without generation_config.json, say, it would convert and be wrong."""
    receipt = _read_receipt(folder)
    # Deleting the weights after converting them is a way to save space, not an interruption.
    if receipt and (missing := receipt.missing(folder)) and not names.gguf_names(names.list_files(folder)):
        options: list[tuple[str, str | Path]] = [("-hr", receipt.repo_id), ("-md", folder.parent)]
        options += [] if receipt.revision == "main" else [("--revision", receipt.revision)]
        raise ModelError(
            f"the download into {folder} is unfinished: {missing[0]} is missing",
            remedy=f"finish it with {advice.command('setup', *(word for pair in options for word in pair))}",
        )


def _leftovers(folder: Path) -> list[Path]:
    """A killed run leaves these, under names that huggingface_hub never reuses."""
    return list((folder / _CLIENTS_NOTES / "download").rglob("*.incomplete"))


def _candidates(folder: Path, repo_id: str, revision: str) -> tuple[Path, Path]:
    absolute = folder.resolve()
    return folder, absolute.with_name(f"{absolute.name}-{digest(repo_id.lower(), revision)[:8]}")


def _claim(folder: Path, repo_id: str, revision: str) -> tuple[Path, _Receipt | None]:
    """The folder that already belongs to this repository and revision, or else a vacant one."""
    if own := find_download(repo_id, folder, revision):
        return own, _read_receipt(own)
    _, neighbour = _candidates(folder, repo_id, revision)
    for candidate in (folder, neighbour):
        if not candidate.exists() or (
            candidate.is_dir() and all(is_partial(path, RECEIPT) for path in candidate.iterdir())
        ):
            return candidate, None
    raise DownloadError(
        f"{folder} and {neighbour} hold other files", remedy=f"give an empty folder for {repo_id}"
    )


def _read_receipt(folder: Path) -> _Receipt | None:
    path = folder / RECEIPT
    if not path.is_file():
        return None
    match record := read_json(path, _MAX_RECEIPT_BYTES):
        case {
            "repo_id": str(repo_id),
            "revision": str(revision),
            "commit": str(commit),
            "sizes": dict(sizes),
            "wanted": list(wanted),
        } if all(_PLAIN_NAME.fullmatch(name) and type(size) is int for name, size in sizes.items()) and all(
            isinstance(name, str) and name in sizes for name in wanted
        ):
            before, samples = record.get("earlier"), record.get("samples")
            samples = samples if isinstance(samples, dict) else {}
            earlier = [name for name in sizes if isinstance(before, list) and name in before]
            return _Receipt(
                repo_id, revision, commit, sizes, wanted, record.get("from_cache") is True, earlier, samples
            )
    raise ModelError(f"{path} is damaged", remedy="delete its folder and download the model again")


def _choose_files(
    receipt: _Receipt, folder: Path, tag: str | None, quant: str | None, reporter: Reporter
) -> list[str]:
    """Small files first, starting with the config."""
    repo_id, listing = receipt.repo_id, list(receipt.sizes)
    top = [name for name in listing if "/" not in name]
    if (weights := names.weight_names(top)) and not tag:
        names.refuse_adapter(repo_id, top)
        names.refuse_rotation(repo_id, top)
        small = (names.CONFIG, *names.TOKENIZER_FILES, names.INDEX)
        templates = [name for name in listing if "/" in name and name.lower().endswith(".jinja")]
        first = [name for wanted in small for name in listing if name.lower() == wanted]
        return first + templates + sorted(weights)
    present = [name for name in top if (folder / name).is_file()]
    return list(receipt.offer(tag).choose(tag, quant, reporter, present).files)
