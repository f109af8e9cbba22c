"""Which of a repository's files make up the model that was asked for."""

from pathlib import Path

from tritforge.checkpoint import names
from tritforge.checkpoint.receipt import Receipt
from tritforge.errors import DownloadError
from tritforge.host.progress import Reporter
from tritforge.store.variants import Offer, find_variants


def choose_files(
    receipt: Receipt,
    folder: Path,
    tag: str | None,
    quant: str | None,
    reporter: Reporter,
    for_workers: bool = False,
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
    return list(_offer(receipt, tag, for_workers).choose(tag, quant, reporter, present).files)


def _offer(receipt: Receipt, tag: str | None, for_workers: bool) -> Offer:
    if variants := find_variants(receipt.sizes):
        return Offer(receipt.repo_id, variants, DownloadError, for_workers)
    if tag and names.weight_names(receipt.sizes):
        raise DownloadError(f"{receipt.repo_id} has no GGUF files to choose from", remedy=f"leave out :{tag}")
    raise names.no_weights(receipt.repo_id, receipt.sizes)
