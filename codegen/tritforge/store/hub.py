"""Downloading a model from the Hugging Face hub into a folder of its own.

A receipt, written first, claims the folder for one repository and commit and lists the files to fetch.
Each file is renamed into place whole, so the download is finished exactly when they all exist.
"""

import json
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from tritforge.checkpoint import names
from tritforge.errors import DownloadError, ModelError
from tritforge.formats.jsonfile import read_json
from tritforge.host import advice
from tritforge.host.files import digest, is_partial, write_if_changed
from tritforge.host.progress import SILENT, Reporter
from tritforge.host.space import require_space

RECEIPT = ".tritforge-download.json"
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

    def missing(self, folder: Path) -> list[str]:
        return [name for name in self.wanted if not (folder / name).is_file()]


def download(
    repo_id: str,
    folder: Path,
    *,
    revision: str | None = None,
    quant: str = "i2_s",
    reporter: Reporter = SILENT,
) -> Path:
    """Fetch what is missing and return the model's folder: a neighbour of `folder`, if that one is taken.

    `quant` chooses among the files of a repository that has several GGUFs and no checkpoint.
    """
    if not _REPO_ID.fullmatch(repo_id) or ".." in repo_id or "--" in repo_id:
        raise DownloadError(f"{repo_id!r} is not a hub id", remedy="write it as ORG/NAME")
    revision = revision or "main"
    target, receipt = _claim(folder, repo_id, revision)
    if receipt is not None:
        receipt = replace(receipt, wanted=_choose_files(repo_id, list(receipt.sizes), quant))
        if not (receipt.missing(target) or receipt.from_cache):
            return target

    # Both are slow to import.
    from tritforge.checkpoint.config import read_config
    from tritforge.store.hub_client import Repository

    origin = Repository(repo_id)
    if receipt is None or (receipt.from_cache and not origin.offline):
        commit, listing = origin.listing(receipt.commit if receipt else revision)
        sizes = {name: size for name, size in listing.items() if _PLAIN_NAME.fullmatch(name)}
        wanted = _choose_files(repo_id, list(sizes), quant)
        receipt = _Receipt(repo_id, revision, commit, sizes, wanted, from_cache=origin.offline)
    if target != folder:
        reporter.note(f"{folder} holds something else, so {repo_id} goes into {target}.")
    if (target / names.CONFIG).is_file():
        read_config(target / names.CONFIG)  # as below, for a second attempt
    missing = {
        name: receipt.sizes[name] or origin.file_size(receipt.commit, name)
        for name in receipt.missing(target)
    }
    total, done = sum(missing.values()), 0
    require_space(target, total)
    write_if_changed(target / RECEIPT, json.dumps(asdict(receipt), indent=1))
    with reporter.step(f"Downloading {repo_id}") as advance:

        def received(nbytes: int) -> None:
            advance(min(done + nbytes, total), total)

        for name, size in missing.items():
            origin.fetch(receipt.commit, name, target, received)
            done += size
            received(0)
            if name.lower() == names.CONFIG:
                read_config(target / name)  # refuse a model before its gigabytes, not after
    return target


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
            return _Receipt(repo_id, revision, commit, sizes, wanted, record.get("from_cache") is True)
    raise ModelError(f"{path} is damaged", remedy="delete its folder and download the model again")


def _choose_files(repo_id: str, listing: list[str], quant: str) -> list[str]:
    """Small files first, starting with the config."""
    top = [name for name in listing if "/" not in name]
    if weights := names.weight_names(top):
        names.refuse_adapter(repo_id, top)
        small = (names.CONFIG, *names.TOKENIZER_FILES, names.INDEX)
        templates = [name for name in listing if "/" in name and name.lower().endswith(".jinja")]
        first = [name for wanted in small for name in listing if name.lower() == wanted]
        return first + templates + sorted(weights)
    ggufs = names.gguf_names(top)
    if not ggufs:
        raise names.no_weights(repo_id, listing)
    if len(ggufs) > 1:
        label = "i2_s" if quant in ("tl1", "tl2") else quant
        matching = [name for name in ggufs if re.search(rf"(^|[._-]){re.escape(label)}[.-]", name.lower())]
        if len(matching) != 1:
            raise DownloadError(
                f"{repo_id} has {len(ggufs)} GGUF files ({', '.join(ggufs[:4])}), and {quant} does not "
                "single one out",
                remedy=f"choose another, such as {advice.option('-q', 'q8_0')}, or download one yourself",
            )
        ggufs = matching
    stem, is_split, _ = ggufs[0].partition("-00001-of-")
    return sorted(name for name in listing if name.startswith(f"{stem}-0")) if is_split else ggufs
