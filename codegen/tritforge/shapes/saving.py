"""Writing tiles into a shape file, keeping its comments and everything else that it says."""

import io
import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import YAMLError

from tritforge.architectures.base import Architecture
from tritforge.architectures.dimensions import Dimensions
from tritforge.errors import ShapeError
from tritforge.host.files import replacing, write_if_changed
from tritforge.host.paths import INSTALLED, SHAPES, Home
from tritforge.shapes.shape_file import ListedModel, read_shape_file, tile_fields
from tritforge.shapes.tiles import Tile


def editable(listed: ListedModel, home: Home) -> ListedModel:
    """An installed package's own files are lost at the next upgrade, so the user gets a copy."""
    if not (INSTALLED and listed.path.is_relative_to(SHAPES)):
        return listed
    copy = home.shapes / listed.path.name
    if copy.exists():
        raise ShapeError(
            f"{copy} exists and does not list {listed.name}", remedy="add the model to it, or rename it"
        )
    write_if_changed(copy, listed.path.read_text("utf-8"))
    return replace(listed, path=copy)


def save_tiles(model: ListedModel, tiles: Sequence[Tile]) -> None:
    """Replace the model's tiles for the kernels and instruction sets that these are for."""
    covered = {(tile.kernel, tile.isa) for tile in tiles}
    merged = (*(tile for tile in model.tiles if (tile.kernel, tile.isa) not in covered), *tiles)
    before = read_shape_file(model.path)
    refusal = ShapeError(
        f"{model.place}: the tiles cannot be saved without changing more",
        remedy="write out the file's aliases",
    )
    try:
        document = _editor().load(model.path.read_bytes())
    except YAMLError:
        raise refusal from None
    entry = document["models"][[other.name for other in before].index(model.name)]
    kept = [old for old in entry.get("tiles") or () if (old["kernel"], old["isa"]) not in covered]
    if "tiles" in entry:
        entry["tiles"] = [*kept, *map(_on_one_line, tiles)]
    else:
        # Not last: the comments that lead into the next model hang on this one's last key.
        entry.insert(len(entry) - 1, "tiles", list(map(_on_one_line, tiles)))

    with replacing(model.path.resolve()) as partial:
        _write(document, partial, model.path.read_text("utf-8", errors="replace"))
        expected = [replace(other, tiles=merged) if other.name == model.name else other for other in before]
        if list(map(_meaning, read_shape_file(partial))) != list(map(_meaning, expected)):
            raise refusal


def save_new_model(
    path: Path, name: str, architecture: Architecture, dimensions: Dimensions, tiles: Sequence[Tile]
) -> None:
    if path.exists():
        raise ShapeError(
            f"{path} exists and does not describe this model", remedy="rename it, or add the model to it"
        )
    model = {
        "name": name,
        "architectures": [architecture.class_names[0]],
        **asdict(dimensions),
        "tiles": list(map(_on_one_line, tiles)),
    }
    with replacing(path) as partial:
        _write({"family": name.lower(), "models": [model]}, partial)
        read_shape_file(partial)  # a bad file would stop every later set-up


def _meaning(model: ListedModel) -> ListedModel:
    return replace(model, path=Path(), place="")


def _on_one_line(tile: Tile) -> CommentedMap:
    fields = CommentedMap(tile_fields(tile))
    fields.fa.set_flow_style()
    return fields


def _editor() -> YAML:
    editor = YAML()
    editor.indent(mapping=2, sequence=4, offset=2)
    editor.width, editor.preserve_quotes = 400, True
    return editor


def _write(document: Any, path: Path, original: str = "") -> None:
    stream = io.StringIO()
    _editor().dump(document, stream)
    text = stream.getvalue()
    # The editor hangs a comment on the value above it, which may have been a replaced tile.
    lost = [comment for comment in re.findall(r"(?<!\S)#[^\r\n]*", original) if comment.strip() not in text]
    path.write_text(text + "".join(f"{comment}\n" for comment in lost), "utf-8")
