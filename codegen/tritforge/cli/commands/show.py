"""Show the details of a model that is on this machine."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tritforge.cli import options
from tritforge.cli.console import RichReporter
from tritforge.cli.faults import printable
from tritforge.convert.runnable import check_runnable
from tritforge.errors import ModelError
from tritforge.host import advice
from tritforge.host.paths import Home
from tritforge.runtime.footprint import size_in_words
from tritforge.store.built_shapes import shape_folders
from tritforge.store.details import details
from tritforge.store.inventory import Stored
from tritforge.store.last_model import recall
from tritforge.store.naming import resolve
from tritforge.store.sources import find_selection

EXAMPLE = "tiny-ternary-chat"


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model_word(parser, nargs="?", more="; default: the model set up last")
    parser.add_argument("--json", action="store_true", help="print them as JSON, with the chat template")


def _encoder(file: str, bytes: int | None, present: bool) -> str:
    size = f" ({size_in_words(bytes)})" if bytes else ""
    return f"{file}{size}" if present else f"{Path(file).name}{size}, which the first picture downloads"


def main(args: Namespace, reporter: RichReporter) -> None:
    home = Home.find()
    if args.model:
        model = resolve(home, args.model, shape_folders(home))
        selection = find_selection(model, None) or Stored("", model.require_stored(), ()).selection
    else:
        selection = recall(home)
    if selection is None:
        wanted = advice.set_up(("-md", args.model)) if args.model else advice.command("setup")
        raise ModelError(f"{args.model or 'a model'} has not been set up", remedy=f"run {wanted}")
    found = details(home, selection, check_runnable(selection.path))
    if args.json:
        return print(json.dumps(found, indent=2))
    lines = {
        "File": f"{found['file']} ({size_in_words(found['bytes'])})",
        "From": found["repo"],
        "Architecture": found["architecture"],
        "Parameters": f"{found['parameters']:,}",
        "Type": f"{found['type']}, on {found['kernels']} kernels",
        "Context": f"{found['default_context']} tokens by default; trained on {found['trained_context']}",
        "Can": ", ".join(found["can"]),
        "Encoder": found["encoder"] and _encoder(**found["encoder"]),
        "Sampling": ", ".join(f"{name} {value:g}" for name, value in found["sampling"].items()),
    }
    for label, value in lines.items():
        if value:
            print(f"{label:<14}{printable(value)}")
