"""All the shape files together: finding a model by name, and recognising a checkpoint."""

import difflib
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from tritforge.architectures.base import Architecture
from tritforge.architectures.dimensions import Dimensions
from tritforge.architectures.registry import BY_GGUF_NAME, gguf_architecture
from tritforge.errors import ModelError, ShapeError, UnlistedError
from tritforge.formats.gguf_header import Header
from tritforge.host import advice
from tritforge.host.paths import SHAPES, Home
from tritforge.host.progress import Reporter
from tritforge.shapes.folders import searched_folders, shape_files
from tritforge.shapes.published import Published
from tritforge.shapes.settings_keys import overridden
from tritforge.shapes.shape_file import ListedModel, read_shape_file


def load_catalog(more_folders: Sequence[Path] = (), home: Home | None = None) -> list[ListedModel]:
    """The shipped models, the home's and these folders'. A later folder replaces an earlier one's names."""
    catalog: dict[str, ListedModel] = {}
    for folder in searched_folders(home or Home.find(), more_folders):
        for name, model in _read_folder(folder).items():
            catalog[name] = _in_place_of(catalog[name], model) if name in catalog else model
    return list(catalog.values())


def _in_place_of(earlier: ListedModel, model: ListedModel) -> ListedModel:
    """A copy that was made to hold tiles keeps the shipped settings that it does not give itself."""
    if earlier.dimensions != model.dimensions:
        return model
    return replace(
        model,
        settings=overridden(earlier.settings, model.settings),
        low_bit_only=model.low_bit_only or earlier.low_bit_only,
        fingerprint=model.fingerprint or earlier.fingerprint,
        mmproj=model.mmproj or earlier.mmproj,
    )


def load_shipped() -> list[ListedModel]:
    return list(_read_folder(SHAPES).values())


def _read_folder(folder: Path) -> dict[str, ListedModel]:
    models: dict[str, ListedModel] = {}
    for path in shape_files(folder):
        for model in read_shape_file(path):
            first = models.setdefault(model.name.lower(), model)
            if first is not model:
                raise ShapeError(
                    f"{model.place}: name: {model.name} is at {first.place} too",
                    remedy="rename or remove one of them",
                )
    return models


def names_of(model: ListedModel) -> set[str]:
    return {
        name.lower() for name in (model.name, *model.repos, *(repo.partition("/")[2] for repo in model.repos))
    }


def find_listed(catalog: Sequence[ListedModel], name: str) -> ListedModel:
    """The model with this name or hub id, in any letter case."""
    for model in sorted(catalog, key=lambda model: model.name.lower() != name.lower()):
        if name.lower() in names_of(model):
            return model
    near = difflib.get_close_matches(name, [model.name for model in catalog], 1)
    hint = f"did you mean {near[0]}? " if near else ""
    raise UnlistedError(
        f"no shape file lists {name}", remedy=f"{hint}{advice.command('models')} shows the names"
    )


def recognise(
    catalog: Sequence[ListedModel],
    dimensions: Dimensions,
    label: str,
    reporter: Reporter,
    *,
    architecture: Architecture | None = None,
    published: Published | None = None,
) -> ListedModel | None:
    """The listed model with these dimensions, or all but one of them, warning of any disagreement.

    Only models of this architecture that are stored in this way count. `label`, a hub id or the name of a
    folder or file, can earn a warning and break a tie. It never overrules the dimensions.
    """
    ranked = _ranked(catalog, dimensions, [label], architecture, published)
    best = ranked[0] if ranked and len(_differences(ranked[0], dimensions)) <= 1 else None
    for model in ranked:
        differences = _differences(model, dimensions)
        if differences and (model is best or label.lower() in names_of(model)):
            reporter.warn(
                f"{model.place} ({model.name}) disagrees with the checkpoint, which wins: "
                + "; ".join(differences)
            )
    return best


def identify(catalog: Sequence[ListedModel], header: Header, labels: Sequence[str]) -> ListedModel | None:
    """The listed model that this file holds, with no dimension differing. `labels` only break a tie."""
    if header.architecture not in BY_GGUF_NAME:
        return None
    try:
        architecture = gguf_architecture(header)
        dimensions = architecture.gguf_dimensions(header)
    except ModelError:  # whether such a file runs is for the engine to say
        return None
    published = Published.of(header)
    candidates = [model for model in catalog if published.weights or not model.low_bit_only]
    ranked = _ranked(candidates, dimensions, labels, architecture, published)
    return ranked[0] if ranked and not _differences(ranked[0], dimensions) else None


def _ranked(
    catalog: Sequence[ListedModel],
    dimensions: Dimensions,
    labels: Sequence[str],
    architecture: Architecture | None,
    published: Published | None,
) -> list[ListedModel]:
    """The models of this architecture that are stored in this way, the likeliest first."""

    def rank(model: ListedModel) -> tuple[int, ...]:
        return (
            len(_differences(model, dimensions)),
            not any(label.lower() in names_of(model) for label in labels),
            not any(label.lower().startswith(model.name.lower()) for label in labels),
            published is not None and published.gates != model.published.gates,
            model.path.parent == SHAPES,
        )

    alike = [
        model
        for model in catalog
        if type(model.dimensions) is type(dimensions)
        and (architecture is None or model.architecture.kin == architecture.kin)
        and (published is None or model.published.covers(published))
    ]
    return sorted(alike, key=rank)


def _differences(model: ListedModel, dimensions: Dimensions) -> list[str]:
    listed, actual = asdict(model.dimensions), asdict(dimensions)
    if all(
        sizes["head_dim"] * sizes["num_attention_heads"] == sizes["hidden_size"] for sizes in (listed, actual)
    ):
        del listed["head_dim"]  # follows from the others
    return [
        f"{key} is {listed[key]} in the file and {actual[key]} in the checkpoint"
        for key in listed
        if listed[key] != actual[key] and key not in dimensions.unused
    ]
