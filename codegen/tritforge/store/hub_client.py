"""The calls to huggingface_hub, kept silent and with every failure as one line."""

import errno
import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, constants, errors, get_hf_file_metadata, hf_hub_url
from huggingface_hub.utils.tqdm import tqdm

from tritforge.errors import DownloadError

_LISTING_TIMEOUT_SECONDS = 30


def list_repository(repo_id: str, revision: str) -> tuple[str, dict[str, int]]:
    """The commit that the revision names, and its files' sizes: 0 where a mirror leaves them out."""
    with _explained(repo_id, revision):
        info = HfApi().model_info(
            repo_id, revision=revision, files_metadata=True, timeout=_LISTING_TIMEOUT_SECONDS
        )
    return info.sha or revision, {file.rfilename: file.size or 0 for file in info.siblings or []}


def file_size(repo_id: str, commit: str, name: str) -> int:
    with _explained(repo_id, commit):
        return (
            get_hf_file_metadata(hf_hub_url(repo_id, name, revision=commit, endpoint=constants.ENDPOINT)).size
            or 0
        )


def fetch_file(repo_id: str, commit: str, name: str, folder: Path, received: Callable[[int], None]) -> None:
    class Progress(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"file": io.StringIO(), "disable": True})  # type: ignore[no-untyped-call]
            self.nbytes = 0

        def update(self, n: float | None = 1) -> None:
            self.nbytes += int(n or 0)
            received(self.nbytes)

    # A killed run leaves these, under names that the library never reuses.
    for leftover in (folder / ".cache" / "huggingface" / "download").glob("*.incomplete"):
        leftover.unlink()
    with _explained(repo_id, commit):
        HfApi().hf_hub_download(repo_id, name, revision=commit, local_dir=folder, tqdm_class=Progress)


@contextmanager
def _explained(repo_id: str, revision: str) -> Iterator[None]:
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except Exception as error:  # the library lets through whatever its HTTP and Xet clients raise
        raise DownloadError(_explain(error, repo_id, revision)) from error
    finally:
        logger.setLevel(level)


def _explain(error: BaseException, repo_id: str, revision: str) -> str:
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    log_in = "log in with `hf auth login` or set HF_TOKEN"
    match error:
        case errors.GatedRepoError():
            return f"{repo_id} is gated. Accept its terms at {constants.ENDPOINT}/{repo_id}, then {log_in}."
        case errors.RevisionNotFoundError():
            return f"{repo_id} has no revision {revision!r}. Check its branches on the hub."
        case errors.RepositoryNotFoundError():
            return f"The hub has no model {repo_id}. Check the spelling or, if it is private, {log_in}."
        case errors.HFValidationError():
            return f"{repo_id!r} is not a hub id. Write it as ORG/NAME, or give a folder with -md."
        case errors.OfflineModeIsEnabled():
            return f"Cannot download {repo_id}: HF_HUB_OFFLINE is set. Unset it, or give a folder with -md."
        case errors.HfHubHTTPError():
            status = error.response.status_code
            remedy = f"Check the spelling, or {log_in}" if status in (401, 403, 404) else "Try again later"
            return f"The hub refused {repo_id} with HTTP {status}. {remedy}."
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return f"The disk filled up while downloading {repo_id}. Free some space and run this again."
        case OSError(filename=str(path)):
            return f"Cannot write {path}: {error.strerror}. Choose another folder."
    cause = (str(error).strip().splitlines() or [type(error).__name__])[0][:160]
    return (
        f"Cannot download {repo_id} from {constants.ENDPOINT} ({cause}). Check the connection and run this "
        "again, or give a folder with -md."
    )
