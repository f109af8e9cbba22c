"""Writing tiles into a shape file, keeping its comments and everything else that it says."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path

import yaml

from tritforge.architectures.base import Architecture
from tritforge.architectures.dimensions import Dimensions
from tritforge.errors import ShapeError
from tritforge.host.files import replacing
from tritforge.host.paths import SHAPES, Home
from tritforge.shapes.published import Published
from tritforge.shapes.shape_file import ListedModel, read_shape_file, tile_fields
from tritforge.shapes.tiles import Tile
from tritforge.shapes.yaml_editing import Editor, Row

_BOM = "\ufeff"


def editable(listed: ListedModel, home: Home) -> ListedModel:
    """A shipped file is copied into a home that lies elsewhere, where an upgrade does not reach it."""
    if listed.path.parent != SHAPES or home.shapes == SHAPES:
        return listed
    copy = home.shapes / listed.path.name
    if copy.exists():
        raise ShapeError(
            f"{copy} exists and does not list {listed.name}", remedy="add the model to it, or rename it"
        )
    with replacing(copy) as partial:
        shutil.copyfile(listed.path, partial)
    return replace(listed, path=copy)


def save_tiles(model: ListedModel, tiles: Sequence[Tile]) -> None:
    """Give the model just these tiles. The lines of those that it has already are not touched."""
    before = read_shape_file(model.path)
    same = [_meaning(other) == _meaning(model) for other in before]
    if not any(same):
        raise ShapeError(
            f"{model.name} was changed or renamed in {model.path} meanwhile, so no tiles were saved",
            remedy="tune it again",
        )
    index = same.index(True)
    expected = [*before[:index], replace(model, tiles=tuple(tiles)), *before[index + 1 :]]
    refusal = ShapeError(
        f"{model.place}: the tiles cannot be saved without changing more",
        remedy="write out the file's aliases",
    )

    data = model.path.read_bytes()
    encoding = yaml.reader.Reader(data).encoding or "utf-8"
    text = data.decode(encoding)
    edited = _with_tiles(text.removeprefix(_BOM), index, before[index].tiles, tiles)
    if edited is None:
        raise refusal
    with replacing(model.path.resolve()) as partial:
        partial.write_bytes((_BOM * text.startswith(_BOM) + edited).encode(encoding))
        try:
            after = read_shape_file(partial)
        except ShapeError:  # as when a replaced tile had an anchor
            raise refusal from None
        if list(map(_meaning, after)) != list(map(_meaning, expected)):
            raise refusal
        shutil.copymode(model.path, partial)


def _with_tiles(text: str, index: int, old: Sequence[Tile], new: Sequence[Tile]) -> str | None:
    """None if the model is not written out in the list of models."""
    editor = Editor(text)
    models = editor.root.entry("models")
    if not (models and models[1].parts and (entry := models[1].parts[index]).parts):
        return None
    listed = entry.entry("tiles")
    if listed and listed[1].block:
        after: list[list[Row]] = [[] for _ in range(len(old) + 1)]
        for tile in new:
            if tile not in old:
                after[_place_of(tile, old)].append(tile_fields(tile))
        editor.replace_items(*listed, after, {place for place, tile in enumerate(old) if tile not in new})
    else:
        editor.set_list(entry, "tiles", [tile_fields(tile) for tile in new])
    return editor.result()


def _place_of(tile: Tile, old: Sequence[Tile]) -> int:
    """How many of the old tiles stand before it: it joins its matrix's, in the order of their batches."""
    siblings = [place for place, other in enumerate(old) if other.subject == tile.subject]
    below = [place + 1 for place in siblings if old[place].from_tokens <= tile.from_tokens]
    return max(below, default=min(siblings, default=len(old)))


def save_new_model(
    folder: Path,
    architecture: Architecture,
    dimensions: Dimensions,
    tiles: Sequence[Tile],
    catalog: Sequence[ListedModel],
    published: Published | None = None,
) -> ListedModel:
    """In a file of its own, named for what the model is: a folder may be called anything."""
    stem = f"{architecture.name}-{dimensions.hidden_size}x{dimensions.num_hidden_layers}"
    taken = {model.name.lower() for model in catalog} | {path.stem.lower() for path in folder.glob("*")}
    names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
    name = next(name for name in names if name not in taken)

    model = {"name": name, "architectures": [architecture.class_names[0]], **asdict(dimensions)}
    model |= published.fields() if published else {}
    text = yaml.safe_dump({"family": name, "models": [model]}, sort_keys=False, default_flow_style=None)
    path = folder / f"{name}.yaml"
    with replacing(path) as partial:
        partial.write_text(_with_tiles(text, 0, (), tiles) or text, "utf-8")
        (listed,) = read_shape_file(partial)  # a bad file would stop every later set-up
    return replace(listed, path=path)


def _meaning(model: ListedModel) -> object:
    return replace(model, path=Path(), place="", tiles=()), frozenset(model.tiles)
