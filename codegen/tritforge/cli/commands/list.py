"""List the models on this machine, with their size, type and last use."""

import json
from argparse import ArgumentParser, Namespace

from rich.table import Table
from rich.text import Text

from tritforge.cli.console import RichReporter, console
from tritforge.cli.faults import printable
from tritforge.host import advice
from tritforge.host.paths import Home
from tritforge.runtime.footprint import size_in_words
from tritforge.store.details import summary
from tritforge.store.inventory import stored_models

EXAMPLE = "--json"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the list as JSON")


def main(args: Namespace, reporter: RichReporter) -> None:
    home = Home.find()
    rows = [summary(home, model) for model in stored_models(home)]
    rows.sort(key=lambda row: row["last_used"] or "", reverse=True)
    if args.json:
        return print(json.dumps(rows, indent=2))
    if not rows:
        return reporter.note(f"There is no model yet. {advice.command('models')} lists some to pull.")
    table = Table("Name", "Type", "Size", "Last used", "", box=None, pad_edge=False)
    table.columns[0].overflow = "fold"
    for row in rows:
        used = row["last_used"][:16].replace("T", " ") if row["last_used"] else "never"
        held = [*row["types"], "encoder"] if row["encoders"] else row["types"]
        cells = row["name"], ", ".join(held) or "not set up", size_in_words(row["bytes"]), used
        table.add_row(*(Text(printable(cell)) for cell in cells), "default" * row["default"])
    console().print(table)
