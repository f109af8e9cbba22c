"""Choosing among the GGUF files of a folder, as among those of a repository."""

from dataclasses import replace
from pathlib import Path

from tritforge.checkpoint import names
from tritforge.checkpoint.locating import holds_checkpoint, locate
from tritforge.convert.recipe import converted_files
from tritforge.convert.runnable import CompanionError, check_runnable
from tritforge.errors import ModelError
from tritforge.host import advice
from tritforge.host.progress import SILENT, Reporter
from tritforge.store.variants import Offer, find_variants


def tagged_file(path: Path, tag: str) -> Path:
    folder = locate(path)
    if not (folder.is_dir() and (offer := _offer(path, folder)).variants):
        raise ModelError(f"{path} holds no GGUF files to choose from", remedy=f"leave out :{tag}")
    return folder / offer.choose(tag, None, SILENT).name


def choose_file(path: Path, quant: str | None, reporter: Reporter, for_workers: bool) -> Path | None:
    """None where the folder is to be set up as a whole: it has one model, or something to convert."""
    from tritforge.convert.model import projection_type  # slow to import

    if not path.is_dir() or holds_checkpoint(folder := locate(path)):
        return None
    if len(names.gguf_names(names.list_files(folder))) < 2 or converted_files(folder):
        return None
    offer, runnable, faults = _offer(path, folder), [], []
    for variant in offer.variants:
        try:
            header = check_runnable(folder / variant.name)
        except CompanionError:
            continue
        except ModelError as fault:
            faults.append(fault)
            continue
        if header.has_i2s:
            return None
        held = projection_type(header)  # a name can be anything
        kind = next((tensor.type_name.lower() for tensor in header.tensors if tensor.type_id == held), None)
        runnable.append(replace(variant, type=kind))
    if not runnable:
        return None
    chosen = replace(offer, variants=runnable, for_workers=for_workers).choose(None, quant, reporter)
    for passed_over in faults:
        reporter.warn(f"Using {chosen.name}, since {passed_over}")
    return folder / chosen.name


def _offer(path: Path, folder: Path) -> Offer:
    files = [file for file in names.list_files(folder).values() if file.is_file()]
    return Offer(advice.shown(path), find_variants({file.name: file.stat().st_size for file in files}))
