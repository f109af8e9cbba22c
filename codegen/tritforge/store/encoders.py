"""A model's encoder of pictures: beside its file, in its download, or in its shape file's repository."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tritforge.checkpoint import names
from tritforge.checkpoint.receipt import Receipt, read_receipt
from tritforge.errors import DownloadError, ModelError
from tritforge.formats.gguf_header import Header, read_header
from tritforge.host.paths import Home
from tritforge.host.progress import Reporter
from tritforge.runtime.encoder import Encoder
from tritforge.runtime.traits import embeds
from tritforge.shapes.settings import ModelSettings
from tritforge.store import hub
from tritforge.store.variants import find_variants

_TYPE = re.compile(r"(?<![a-z0-9])((p|t|pt|i)?q\d|i2|tl[12]|bf16|fp?16|fp?32)(?![a-z0-9])")
_FILLERS = ("mmproj", "ggml", "model", "gguf", "ud")


def find_encoder(home: Home, header: Header, settings: ModelSettings) -> Encoder | None:
    """Nothing is downloaded, and the hub is not asked."""
    if embeds(header):
        return None
    folder, receipt, here = header.path.parent.absolute(), None, []
    with suppress(ModelError, OSError):  # a model also runs with a damaged receipt
        here = [file.name for file in folder.iterdir()]
        receipt = read_receipt(folder)
    published = receipt.sizes if receipt and _came_with(receipt, header) else {}
    found = _candidates(header, settings, {*here, *published}, published)
    for name in found:
        if name in here and _may_suit(folder / name, header):
            repo = receipt.repo_id if receipt and name in published else None
            return Encoder(folder / name, repo, (folder / name).stat().st_size)
    for name in found:
        if receipt and name in published and name not in here:
            return Encoder(folder / name, receipt.repo_id, published[name])
    if settings.mmproj and (repo := settings.mmproj_repo):
        with suppress(ModelError, DownloadError):
            place, receipt = hub.claim(hub.folder_for(repo, home.models), repo, "main")
            nbytes = receipt.sizes.get(settings.mmproj, 0) if receipt else 0
            return Encoder(place.absolute() / settings.mmproj, repo, nbytes)
    return None


def fetch_encoder(encoder: Encoder, reporter: Reporter) -> None:
    """Into its repository's folder, whose receipt then lists it. Callers hold the build lock."""
    from tritforge.store.fetching import ask, move_in, stage  # slow to import

    folder, name = encoder.path.parent, encoder.path.name
    if encoder.path.is_file():
        return
    if encoder.repo is None:
        raise ModelError(f"the encoder {encoder.path} is gone", remedy="put it back")
    receipt = read_receipt(folder)
    if receipt is None or receipt.from_cache:
        receipt = ask(encoder.repo, receipt.revision if receipt else "main", receipt)
    if name not in receipt.sizes:
        raise DownloadError(
            f"{name}, the encoder of pictures, is not among the known files of {encoder.repo}",
            remedy="pull the model again while online, or put that file beside the model's",
        )
    listed = replace(receipt, earlier=list(dict.fromkeys([*receipt.earlier, name])))

    def keep(checked: Receipt, name: str) -> None:
        checked.write(folder)
        move_in(checked, folder, name)

    stage(listed, folder, [name], reporter, keep, lambda: listed.write(folder))


def _came_with(receipt: Receipt, header: Header) -> bool:
    """Whether it is the repository's own file or was converted there, and not just put into its folder."""
    return header.path.name in receipt.sizes or header.path.name.startswith("ggml-model")


def _candidates(
    header: Header, settings: ModelSettings, files: Collection[str], published: Collection[str]
) -> list[str]:
    """The best first. A folder such as Downloads holds other models' too, so a name must say whose it is."""
    if not (encoders := names.encoder_names(files)):
        return []
    own = _words(header.path.name)
    is_alone = len({tuple(_words(each.name)) for each in find_variants(dict.fromkeys(files, 0))}) == 1

    def belongs(name: str) -> bool:
        words = _words(name)
        is_named = name == settings.mmproj or bool(words and own[: len(words)] == words)
        return is_named or (is_alone and (name in published or not (words and own)))

    def rank(name: str) -> tuple[object, ...]:
        return name != settings.mmproj, -len(_words(name)), "q8_0" not in name.lower(), "32." in name, name

    return sorted(filter(belongs, encoders), key=rank)


def _words(name: str) -> list[str]:
    """Those before the type."""
    stem = re.sub(r"-\d{5}-of-\d{5}", "", name.lower())
    return [word for word in re.findall(r"[a-z0-9]+", _TYPE.split(stem)[0]) if word not in _FILLERS]


def _may_suit(file: Path, model: Header) -> bool:
    """A damaged file counts, so that the first picture is told of the damage."""
    try:
        keys = read_header(file).metadata
    except ModelError:
        return file.is_file()
    width = model.metadata.get(f"{model.architecture}.embedding_length")
    return (
        bool(keys.get("clip.has_vision_encoder")) and keys.get("clip.vision.projection_dim", width) == width
    )
