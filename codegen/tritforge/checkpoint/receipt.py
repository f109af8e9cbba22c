"""The receipt in a download's folder: whose folder it is, which files belong there, and their hashes.

It is written before the files, and each file is renamed into place whole. So a download is finished when
its files all exist and no outdated one is left.
"""

import hashlib
import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from tritforge.checkpoint import names
from tritforge.errors import ModelError
from tritforge.formats.jsonfile import read_json
from tritforge.host.file_states import sha256_once
from tritforge.host.files import write_if_changed

RECEIPT = ".tritforge-download.json"
INTACT_MARKS = ".tritforge-intact"  # a folder beside it, in which native/loader/trained-values.cpp looks
PLAIN_NAME = re.compile(rf"({names.TEMPLATE_FOLDER}/)?\w[\w.+=,() -]{{0,200}}")
HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")

_MAX_RECEIPT_BYTES = 16 << 20
_MAX_GIT_BYTES = 64 << 20  # the hub keeps larger files outside git


@dataclass(frozen=True)
class Receipt:
    repo_id: str
    revision: str
    commit: str
    sizes: dict[str, int]  # of the repository's files that could be wanted
    wanted: list[str]
    from_cache: bool = False  # then `sizes` may lack files, and the hub is asked once it can be
    earlier: list[str] = field(default_factory=list)  # wanted before, under another tag
    hashes: dict[str, str] = field(default_factory=dict)  # as the hub gives them
    own_hashes: dict[str, str] = field(default_factory=dict)  # of files as they arrived, where it gives none
    samples: dict[str, str] = field(default_factory=dict)  # what release 0.1 noted in place of hashes
    outdated: dict[str, str] = field(default_factory=dict)  # hashes of the files that an update will replace

    def wanting(self, files: list[str], folder: Path) -> "Receipt":
        before = [name for name in self.fetched(folder) if name not in files]
        return replace(self, wanted=files, earlier=before)

    def fetched(self, folder: Path) -> list[str]:
        listed = dict.fromkeys([*self.earlier, *self.wanted, *self.outdated])
        return [name for name in listed if (folder / name).is_file()]

    def missing(self, folder: Path) -> list[str]:
        return [name for name in self.wanted if not (folder / name).is_file()]

    def write(self, folder: Path) -> None:
        write_if_changed(folder / RECEIPT, json.dumps(asdict(self), indent=1))


def read_receipt(folder: Path) -> Receipt | None:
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
        } if all(PLAIN_NAME.fullmatch(name) and type(size) is int for name, size in sizes.items()) and all(
            isinstance(name, str) and name in sizes for name in wanted
        ):
            before = record.get("earlier")
            earlier = [name for name in sizes if isinstance(before, list) and name in before]
            notes = {
                key: _by_name(record.get(key)) for key in ("hashes", "own_hashes", "samples", "outdated")
            }
            from_cache = record.get("from_cache") is True
            return Receipt(repo_id, revision, commit, sizes, wanted, from_cache, earlier, **notes)
    raise ModelError(f"{path} is damaged", remedy="delete its folder and download the model again")


def _by_name(notes: object) -> dict[str, str]:
    items = notes.items() if isinstance(notes, dict) else ()
    return {name: note for name, note in items if PLAIN_NAME.fullmatch(name) and isinstance(note, str)}


def has_hash(file: Path, expected: str | None) -> bool:
    """The hub gives a large file's SHA-256 and a small one's id in git. Some mirrors give a plain SHA-1."""
    if not (expected and file.is_file()):
        return False
    if len(expected) == 64 and sha256_once(file) == expected:
        return True
    algorithm = "sha1" if len(expected) == 40 else "sha256"
    size = file.stat().st_size
    if algorithm == "sha256" and size > _MAX_GIT_BYTES:
        return False
    plain, in_git = hashlib.new(algorithm), hashlib.new(algorithm, b"blob %d\0" % size)
    with file.open("rb") as data:
        while block := data.read(1 << 20):
            plain.update(block)
            in_git.update(block)
    return expected in (plain.hexdigest(), in_git.hexdigest())


def is_as_published(file: Path) -> bool:
    """Whether a download matches the hub's hash, which no guess at damage overrules."""
    with suppress(ModelError):
        receipt = read_receipt(file.parent)
        return receipt is not None and has_hash(file, receipt.hashes.get(file.name))
    return False
