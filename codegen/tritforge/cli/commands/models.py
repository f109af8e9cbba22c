"""List the models that can be downloaded by name, with what each needs and how fast it would run here."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from rich.table import Table

from tritforge.cli import options
from tritforge.cli.console import RichReporter, console
from tritforge.host import advice
from tritforge.host.cpu import available_memory, threads_in_words
from tritforge.host.paths import Home
from tritforge.host.threads import default_threads
from tritforge.runtime.footprint import size_in_words
from tritforge.shapes.catalog import load_catalog
from tritforge.shapes.shape_file import ListedModel
from tritforge.store.listed_sizes import bytes_by_type
from tritforge.store.prospects import machine_speeds, prospect_of, speed_in_words

EXAMPLE = "--json"

_WIDE = 140  # a narrower terminal gets only what it takes to choose a model


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print every field, as JSON")
    options.add_shapes(parser)


def main(args: Namespace, reporter: RichReporter) -> None:
    catalog = load_catalog(args.shapes)
    if args.json:
        return print(json.dumps(list(map(_record, catalog)), indent=2))

    home, output = Home.find(), console()
    speeds = machine_speeds(home, reporter, again=True)
    table = Table(box=None, pad_edge=False)
    for title in ("Name", "Download", "Memory", "Fits", "Tokens/s", "Can"):
        table.add_column(
            title, justify="left" if title in ("Name", "Fits", "Can") else "right", overflow="fold"
        )
    if output.width >= _WIDE:
        table.add_column("Hub id", overflow="fold")
    for model in catalog:
        prospect = prospect_of(model, speeds)
        cells = (
            model.name,
            size_in_words(prospect.download_bytes) if model.repos else "",
            size_in_words(prospect.memory_bytes),
            "yes" if prospect.fits else "no",
            speed_in_words(prospect.tokens_per_second),
            ", ".join(prospect.can),
            next(iter(model.repos), ""),
        )
        table.add_row(*cells[: len(table.columns)], style=None if prospect.fits else "dim")
    output.print(table)

    reporter.note(
        f"Memory includes the context of one answer, and {size_in_words(available_memory())} is free."
    )
    if speeds:
        threads = threads_in_words(default_threads(home).generation)
        reporter.note(f"Tokens/s is an estimate, for the start of a chat on {threads}.")
    if speeds and not speeds.weights:
        reporter.note(
            "Until a set-up has built the kernels, it rests on the memory's speed, and may be too high."
        )
    reporter.note(f"{advice.command('show', 'NAME')} tells more.")


def _record(model: ListedModel) -> dict[str, object]:
    names = {"name": model.name, "family": model.family, "repos": model.repos}
    sizes = bytes_by_type(model)
    prospect = prospect_of(model, None)
    needs = {"tensor_bytes": sizes, "memory_bytes": prospect.memory_bytes, "fits": prospect.fits}
    return names | asdict(model.dimensions) | needs
