"""The calls to huggingface_hub, kept silent and with every failure as one line."""

import logging
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path

from huggingface_hub import HfApi, HfFileMetadata, constants, errors, get_hf_file_metadata, hf_hub_url
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.utils import (  # type: ignore[attr-defined]
    build_hf_headers,
    hf_raise_for_status,
    http_stream_backoff,
)

from tritforge.checkpoint import names
from tritforge.checkpoint.receipt import HASH
from tritforge.errors import DISK_FULL, DownloadError, from_os_error
from tritforge.host import advice

_LISTING_TIMEOUT_SECONDS = 30
_MOST_REQUEST_BYTES = 20 * 10**9  # the hub's hosts refuse to send more than 50 GB at once
_PAUSES = (0, 1, 2)  # seconds before each new attempt, while attempts bring nothing


class Repository:
    """A model on the hub or, under HF_HUB_OFFLINE, the copy of it in the hub's cache."""

    def __init__(self, repo_id: str) -> None:
        self.repo_id, self.offline = repo_id, constants.HF_HUB_OFFLINE
        self._asked: dict[tuple[str, str], HfFileMetadata] = {}

    def listing(self, revision: str) -> tuple[str, dict[str, int], dict[str, str]]:
        """The commit that the revision names, its files' sizes (0 if unknown), and the hashes of some."""
        if self.offline and (snapshot := self._cached(revision)):
            files = {path.relative_to(snapshot).as_posix(): path for path in snapshot.rglob("*")}
            sizes = {name: path.stat().st_size for name, path in files.items() if path.is_file()}
            # The cache holds only what some program asked for, which may be the weights or tokenizer alone.
            has_tokenizer = "tokenizer_config.json" in sizes and {"tokenizer.json", "tokenizer.model"} & {
                *sizes
            }
            if names.gguf_names(sizes) or (has_tokenizer and names.has_all_weights(sizes)):
                return snapshot.name, sizes, {}
        with self._explained(revision):
            info = HfApi().model_info(
                self.repo_id, revision=revision, files_metadata=True, timeout=_LISTING_TIMEOUT_SECONDS
            )
        listed = info.siblings or []
        large = {file.rfilename: file.lfs.sha256 for file in listed if file.lfs}
        hashes = {name: given for name, given in large.items() if HASH.fullmatch(str(given))}
        return info.sha or revision, {file.rfilename: file.size or 0 for file in listed}, hashes

    def file_size(self, commit: str, name: str) -> int:
        if cached := self._offline_file(commit, name):
            return cached.stat().st_size
        return self._metadata(commit, name).size or 0

    def file_hash(self, commit: str, name: str) -> str | None:
        """It is the ETag, and also the name that the cache gives the file."""
        cached = self._offline_file(commit, name)
        given = (cached and cached.resolve().name) if self.offline else self._metadata(commit, name).etag
        return given if given and HASH.fullmatch(given) else None

    def is_same(self, name: str, commit: str, other: str) -> bool:
        """An older commit may be gone."""
        with suppress(DownloadError):
            etag = self._metadata(commit, name).etag
            return bool(etag) and etag == self._metadata(other, name).etag
        return False

    def cached_file(self, commit: str, name: str, known_hash: str | None) -> Path | None:
        """The cache names a file for its content, so one from an earlier commit is found too."""
        if known_hash and HASH.fullmatch(known_hash) and (self._cache / "blobs" / known_hash).is_file():
            return self._cache / "blobs" / known_hash
        return self._offline_file(commit, name)

    def fetch(self, commit: str, name: str, size: int, part: Path, received: Callable[[int], None]) -> None:
        """Add the rest of a file to what `part` holds of it. A `size` of 0 is unknown.

        huggingface_hub's own downloads, with Xet or without, cannot go on where another process stopped.
        """
        url, pauses, furthest = self._url(commit, name), iter(_PAUSES), _size(part)
        with self._explained(commit):
            while not size or _size(part) < size:
                try:
                    _append(url, size, part, received)
                except Exception as error:
                    is_lasting = isinstance(error, errors.HfHubHTTPError | OSError)
                    if _size(part) > furthest:
                        pauses, furthest = iter(_PAUSES), _size(part)
                    if is_lasting or (pause := next(pauses, None)) is None:
                        raise
                    time.sleep(pause)
                else:
                    if not size:
                        return

    @property
    def _cache(self) -> Path:
        return Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=self.repo_id, repo_type="model"))

    def _url(self, commit: str, name: str) -> str:
        return hf_hub_url(self.repo_id, name, revision=commit, endpoint=constants.ENDPOINT)

    def _metadata(self, commit: str, name: str) -> HfFileMetadata:
        if (commit, name) not in self._asked:
            with self._explained(commit):
                self._asked[commit, name] = get_hf_file_metadata(self._url(commit, name))
        return self._asked[commit, name]

    def _cached(self, revision: str) -> Path | None:
        folder = self._cache
        branch = folder / "refs" / revision
        snapshot = (
            folder / "snapshots" / (branch.read_text("utf-8").strip() if branch.is_file() else revision)
        )
        return snapshot if snapshot.is_dir() else None

    def _offline_file(self, commit: str, name: str) -> Path | None:
        snapshot = self._cached(commit) if self.offline else None
        return snapshot / name if snapshot and (snapshot / name).is_file() else None

    @contextmanager
    def _explained(self, revision: str) -> Iterator[None]:
        logger = logging.getLogger("huggingface_hub")
        level = logger.level
        logger.setLevel(logging.CRITICAL)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield
        except Exception as error:  # the library lets through whatever its HTTP client raises
            cause, remedy = _explain(error, self.repo_id, revision)
            raise DownloadError(cause, remedy=remedy) from error
        finally:
            logger.setLevel(level)


def _size(part: Path) -> int:
    return part.stat().st_size if part.exists() else 0


def _append(url: str, size: int, part: Path, received: Callable[[int], None]) -> None:
    """One request."""
    start = _size(part) if size else 0
    stop = min(size, start + _MOST_REQUEST_BYTES)
    headers = build_hf_headers() | {"Accept-Encoding": "identity"}
    if start or stop < size:
        headers["Range"] = f"bytes={start}-{stop - 1}"
    with http_stream_backoff(
        "GET",
        url,
        headers=headers,
        timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
        retry_on_exceptions=(),
        retry_on_status_codes=(408, 429),
    ) as response:
        hf_raise_for_status(response)
        is_resumed = start and response.status_code == HTTPStatus.PARTIAL_CONTENT  # a mirror may send all
        with part.open("ab" if is_resumed else "wb") as file:
            for chunk in response.iter_bytes():
                file.write(chunk)
                received(file.tell())
                if size and file.tell() > size:
                    break
    if _size(part) < stop:
        raise EOFError("the answer ended early")


def _explain(error: BaseException, repo_id: str, revision: str) -> tuple[str, str]:
    """The cause and the remedy."""
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    log_in = "log in with `hf auth login` or set HF_TOKEN"
    a_folder = f"give a folder with {advice.option('-md', 'DIR')}"
    match error:
        case errors.GatedRepoError():
            return f"{repo_id} is gated", f"accept its terms at {constants.ENDPOINT}/{repo_id}, then {log_in}"
        case errors.RevisionNotFoundError():
            return f"{repo_id} has no revision {revision!r}", "check its branches on the hub"
        case errors.RepositoryNotFoundError():
            return (
                f"the hub has no model {repo_id}",
                f"check the id or the path that you meant or, if the model is private, {log_in}",
            )
        case errors.HFValidationError():
            return f"{repo_id!r} is not a hub id", "write it as ORG/NAME"
        case errors.OfflineModeIsEnabled():
            cause = f"HF_HUB_OFFLINE is set, and the hub's cache has no whole copy of {repo_id}"
            return cause, f"unset it, or {a_folder}"
        case errors.HfHubHTTPError():
            status = error.response.status_code
            remedy = f"check the spelling, or {log_in}" if status in (401, 403, 404) else "try again later"
            return f"the hub refused {repo_id} with HTTP {status}", remedy
        case OSError() if error.errno in DISK_FULL or isinstance(error.filename, str):
            fault = from_os_error(error)
            return f"cannot download {repo_id}: {fault.cause}", fault.remedy
    said = (str(error).strip().splitlines() or [type(error).__name__])[0][:160]
    cause = f"cannot download {repo_id} from {constants.ENDPOINT} ({said})"
    return cause, f"check the connection and try again, or {a_folder}"
