"""Show the details of a model that is on this machine, or that can be downloaded by name."""

import json
import math
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tritforge.cli import options
from tritforge.cli.console import RichReporter
from tritforge.cli.faults import printable
from tritforge.convert.runnable import check_runnable
from tritforge.errors import ModelError
from tritforge.host import advice
from tritforge.host.cpu import available_memory
from tritforge.host.paths import Home
from tritforge.runtime.footprint import size_in_words
from tritforge.shapes.shape_file import ListedModel
from tritforge.store.built_shapes import shape_folders
from tritforge.store.details import details
from tritforge.store.inventory import Stored, holds_only_an_encoder
from tritforge.store.last_model import recall
from tritforge.store.listed_sizes import bytes_by_type, expected_header
from tritforge.store.naming import Reference, resolve
from tritforge.store.prospects import machine_speeds, prospect_of, speed_in_words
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
        selection = find_selection(model, None)
        is_here = (place := model.stored()) and not holds_only_an_encoder(place)
        if not (selection or is_here) and (listed := _listed(model)):
            return _show_listed(home, listed, args.json, reporter)
        selection = selection or Stored("", model.require_stored(), ()).selection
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
        "Matrices": " ".join(map(str, found["matrices"])),
        "Context": f"{found['default_context']} tokens by default; trained on {found['trained_context']}",
        "Can": ", ".join(found["can"]),
        "Encoder": found["encoder"] and _encoder(**found["encoder"]),
        "Sampling": ", ".join(f"{name} {value:g}" for name, value in found["sampling"].items()),
    }
    _print(lines)


def _listed(model: Reference) -> ListedModel | None:
    """Whichever of its files a tag names."""
    return replace(model, name=model.name or model.repo).listed()


def _show_listed(home: Home, model: ListedModel, as_json: bool, reporter: RichReporter) -> None:
    prospect = prospect_of(model, None if model.architecture.embeds else machine_speeds(home, reporter))
    sizes = bytes_by_type(model)
    parameters = sum(math.prod(tensor.shape) for tensor in expected_header(model).tensors)
    if as_json:
        found: dict[str, Any] = {
            "name": model.name,
            "file": None,
            "repos": model.repos,
            "architecture": model.architecture.name,
        }
        found |= {"parameters": parameters, "tensor_bytes": sizes, "matrices": model.matmuls}
        return print(json.dumps(found | asdict(prospect), indent=2))
    verdict, free = "fits" if prospect.fits else "does not fit", size_in_words(available_memory())
    speed = speed_in_words(prospect.tokens_per_second)
    _print(
        {
            "Name": f"{model.name}, which is not on this machine",
            "From": ", ".join(model.repos),
            "Download": model.repos and f"about {size_in_words(prospect.download_bytes)}",
            "Memory": f"{size_in_words(prospect.memory_bytes)}, which {verdict} in the {free} that is free",
            "Speed": speed and f"{speed} tokens/s on this machine, as an estimate",
            "Architecture": f"{model.architecture.name}, with {model.dimensions.num_hidden_layers} layers",
            "Parameters": f"{parameters:,}",
            "Types": ", ".join(f"{name} ({size_in_words(size)})" for name, size in sizes.items()),
            "Matrices": " ".join(map(str, model.matmuls)),
            "Can": ", ".join(prospect.can),
        }
    )


def _print(lines: Mapping[str, Any]) -> None:
    for label, value in lines.items():
        if value:
            print(f"{label:<14}{printable(value)}")
