"""List the models that the shape files describe."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from rich.table import Table

from tritforge.cli import options
from tritforge.cli.console import RichReporter, console
from tritforge.shapes.catalog import load_catalog

EXAMPLE = "--json"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print every field, as JSON")
    options.add_shapes(parser)


def main(args: Namespace, reporter: RichReporter) -> None:
    catalog = load_catalog(args.shapes)
    if args.json:
        records = [
            {"name": model.name, "family": model.family, "repos": model.repos, **asdict(model.dimensions)}
            for model in catalog
        ]
        print(json.dumps(records, indent=2))
        return

    table = Table(
        "Name", "Family", "Layers", "Matrices (rows x columns)", "Hub ids", box=None, pad_edge=False
    )
    for column in table.columns:
        column.overflow = "fold"
    for model in catalog:
        layers, shapes = model.dimensions.num_hidden_layers, map(str, model.matmuls)
        table.add_row(model.name, model.family, str(layers), " ".join(shapes), "\n".join(model.repos))
    console().print(table)
