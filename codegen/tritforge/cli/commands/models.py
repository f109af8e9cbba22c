"""List the models that the shape files describe."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import asdict

from rich.table import Table

from tritforge.cli import options
from tritforge.cli.console import RichReporter, console
from tritforge.runtime.footprint import size_in_words
from tritforge.shapes.catalog import load_catalog
from tritforge.shapes.shape_file import ListedModel
from tritforge.store.listed_sizes import tensor_bytes

EXAMPLE = "--json"

_WIDE = 140  # a narrower terminal gets only what it takes to choose a model
_ESSENTIAL = ("Name", "Files", "Hub ids")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print every field, as JSON")
    options.add_shapes(parser)


def main(args: Namespace, reporter: RichReporter) -> None:
    catalog = load_catalog(args.shapes)
    if args.json:
        print(json.dumps(list(map(_record, catalog)), indent=2))
        return

    output = console()
    columns = _COLUMNS if output.width >= _WIDE else {name: _COLUMNS[name] for name in _ESSENTIAL}
    table = Table(*columns, box=None, pad_edge=False)
    for column in table.columns:
        column.overflow, column.no_wrap = "fold", column.header in ("Name", "Files")
    for model in catalog:
        table.add_row(*(cell(model) for cell in columns.values()))
    output.print(table)


def _record(model: ListedModel) -> dict[str, object]:
    names = {"name": model.name, "family": model.family, "repos": model.repos}
    return names | asdict(model.dimensions) | {"tensor_bytes": _sizes(model)}


def _sizes(model: ListedModel) -> dict[str, int]:
    return {weights: tensor_bytes(model, weights) for weights in model.published.weights}


def _files(model: ListedModel) -> str:
    return "\n".join(f"{name.upper():<6} {size_in_words(size):>6}" for name, size in _sizes(model).items())


_COLUMNS: dict[str, Callable[[ListedModel], str]] = {
    "Name": lambda model: model.name,
    "Family": lambda model: model.family,
    "Layers": lambda model: str(model.dimensions.num_hidden_layers),
    "Matrices (rows x columns)": lambda model: " ".join(map(str, model.matmuls)),
    "Files": _files,
    "Hub ids": lambda model: "\n".join(model.repos),
}
