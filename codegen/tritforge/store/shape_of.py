"""A named model's shape, for the commands that need no weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tritforge.architectures.base import Architecture
from tritforge.architectures.dimensions import Dimensions, Matmul
from tritforge.convert.model import open_model
from tritforge.formats.gguf_header import Header
from tritforge.host.paths import Home
from tritforge.host.progress import Reporter
from tritforge.shapes.catalog import load_catalog, recognise
from tritforge.shapes.published import Published
from tritforge.shapes.shape_file import ListedModel
from tritforge.shapes.tiles import LAYOUTS, Tile
from tritforge.store.naming import resolve


@dataclass(frozen=True)
class NamedModel:
    label: str
    architecture: Architecture
    dimensions: Dimensions
    tied: bool
    listed: ListedModel | None
    published: Published
    path: Path | None  # where this machine has it
    files: tuple[Header, ...] = ()  # where it has no checkpoint
    by_name: bool = False  # known only from its shape file

    @property
    def matmuls(self) -> Sequence[Matmul]:
        return self.architecture.matmuls(self.dimensions, head=self.published.low_bit_head)

    @property
    def layouts(self) -> Sequence[str]:
        """A float model has those that it would run on if it were ternarized."""
        return self.published.layouts or LAYOUTS

    @property
    def tiles(self) -> Sequence[Tile]:
        return self.listed.tiles if self.listed else ()


def find_model(home: Home, text: str, shape_folders: Sequence[Path], reporter: Reporter) -> NamedModel:
    reference = resolve(home, text, shape_folders)
    if listed := reference.listed():
        return NamedModel(
            listed.name,
            listed.architecture,
            listed.dimensions,
            listed.tied,
            listed,
            listed.published,
            reference.stored(),
            by_name=True,
        )
    path = reference.require_stored().absolute()
    label, model = (path if path.is_dir() else path.parent).resolve().name, open_model(path)
    catalog = load_catalog(shape_folders, home)
    listed = recognise(
        catalog, model.dimensions, label, reporter, architecture=model.architecture, published=model.published
    )
    return NamedModel(
        label, model.architecture, model.dimensions, model.tied, listed, model.published, path, model.ggufs
    )
