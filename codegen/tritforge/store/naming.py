"""A MODEL argument: a listed name or hub id, a model's folder, or a GGUF file."""

from collections.abc import Sequence
from dataclasses import dataclass

from tritforge.architectures.base import Architecture
from tritforge.architectures.dimensions import Dimensions, Matmul
from tritforge.convert import open_model
from tritforge.host.paths import Home, users_path
from tritforge.host.progress import Reporter
from tritforge.shapes.catalog import find_listed, recognise
from tritforge.shapes.shape_file import ListedModel
from tritforge.shapes.tiles import Tile


@dataclass(frozen=True)
class NamedModel:
    label: str
    architecture: Architecture
    dimensions: Dimensions
    listed: ListedModel | None

    @property
    def matmuls(self) -> Sequence[Matmul]:
        return self.architecture.matmuls(self.dimensions)

    @property
    def tiles(self) -> Sequence[Tile]:
        return self.listed.tiles if self.listed else ()


def find_model(home: Home, text: str, catalog: Sequence[ListedModel], reporter: Reporter) -> NamedModel:
    path = users_path(text).absolute()
    if not path.exists() and path.suffix.lower() != ".gguf":
        listed = find_listed(catalog, text)
        return NamedModel(listed.name, listed.architecture, listed.dimensions, listed)
    label, model = (path if path.is_dir() else path.parent).resolve().name, open_model(path)
    return NamedModel(
        label, model.architecture, model.dimensions, recognise(catalog, model.dimensions, label, reporter)
    )
