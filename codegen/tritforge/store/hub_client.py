"""The calls to huggingface_hub, kept silent and with every failure as one line."""

import io
import logging
import shutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, HfFileMetadata, constants, errors, get_hf_file_metadata, hf_hub_url
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.utils.tqdm import tqdm

from tritforge.checkpoint import names
from tritforge.errors import DISK_FULL, DownloadError, from_os_error
from tritforge.host import advice
from tritforge.host.files import replacing

_LISTING_TIMEOUT_SECONDS = 30


class Repository:
    """A model on the hub or, under HF_HUB_OFFLINE, the copy of it in the hub's cache."""

    def __init__(self, repo_id: str) -> None:
        self.repo_id, self.offline = repo_id, constants.HF_HUB_OFFLINE

    def listing(self, revision: str) -> tuple[str, dict[str, int]]:
        """The commit that the revision names, and its files' sizes: 0 where a mirror leaves them out."""
        if self.offline and (snapshot := self._cached(revision)):
            files = {path.relative_to(snapshot).as_posix(): path for path in snapshot.rglob("*")}
            sizes = {name: path.stat().st_size for name, path in files.items() if path.is_file()}
            # The cache holds only what some program asked for, which may be the weights or tokenizer alone.
            has_tokenizer = "tokenizer_config.json" in sizes and {"tokenizer.json", "tokenizer.model"} & {
                *sizes
            }
            if names.gguf_names(sizes) or (has_tokenizer and names.has_all_weights(sizes)):
                return snapshot.name, sizes
        with self._explained(revision):
            info = HfApi().model_info(
                self.repo_id, revision=revision, files_metadata=True, timeout=_LISTING_TIMEOUT_SECONDS
            )
        return info.sha or revision, {file.rfilename: file.size or 0 for file in info.siblings or []}

    def file_size(self, commit: str, name: str) -> int:
        if cached := self._offline_file(commit, name):
            return cached.stat().st_size
        return self._metadata(commit, name).size or 0

    def is_same(self, name: str, commit: str, other: str) -> bool:
        """An older commit may be gone."""
        with suppress(DownloadError):
            etag = self._metadata(commit, name).etag
            return bool(etag) and etag == self._metadata(other, name).etag
        return False

    def fetch(self, commit: str, name: str, folder: Path, received: Callable[[int], None]) -> None:
        if cached := self._offline_file(commit, name) or self._same_in_cache(commit, name):
            with replacing(folder / name) as partial:
                shutil.copyfile(cached, partial)
            return
        bar = _progress_bar(received)

        def attempt() -> None:
            HfApi().hf_hub_download(self.repo_id, name, revision=commit, local_dir=folder, tqdm_class=bar)

        with self._explained(commit):
            try:
                attempt()
            except Exception as error:
                if constants.HF_HUB_DISABLE_XET or getattr(error, "errno", None) in DISK_FULL:
                    raise
                # Xet has hosts of its own, which a firewall that lets the hub through may block.
                # It stays off, so that each later file does not wait for the same failure.
                constants.HF_HUB_DISABLE_XET = True
                attempt()

    @property
    def _cache(self) -> Path:
        return Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=self.repo_id, repo_type="model"))

    def _same_in_cache(self, commit: str, name: str) -> Path | None:
        """The cache names a file for its content, so one from an earlier commit is found too."""
        if self.offline or not self._cache.is_dir():
            return None
        blob = self._cache / "blobs" / Path(self._metadata(commit, name).etag or "").name
        return blob if blob.is_file() else None

    def _metadata(self, commit: str, name: str) -> HfFileMetadata:
        with self._explained(commit):
            return get_hf_file_metadata(
                hf_hub_url(self.repo_id, name, revision=commit, endpoint=constants.ENDPOINT)
            )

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
        except Exception as error:  # the library lets through whatever its HTTP and Xet clients raise
            cause, remedy = _explain(error, self.repo_id, revision)
            raise DownloadError(cause, remedy=remedy) from error
        finally:
            logger.setLevel(level)


def _progress_bar(received: Callable[[int], None]) -> type[tqdm]:
    """Xet counts the same bytes on two bars, and a second attempt starts again: the furthest one is told."""
    furthest = 0

    class Progress(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"file": io.StringIO(), "disable": True})  # type: ignore[no-untyped-call]
            self.nbytes = 0

        def update(self, n: float | None = 1) -> None:
            nonlocal furthest
            self.nbytes += int(n or 0)
            furthest = max(furthest, self.nbytes)
            received(furthest)

    return Progress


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
