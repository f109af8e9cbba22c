"""Search for the fastest tiles of a model on this CPU, and build them into the kernel library."""

import json
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from rich.table import Table

from tritforge import pipeline
from tritforge.cli import options
from tritforge.cli.console import RichReporter, console
from tritforge.errors import ModelError
from tritforge.host.paths import INSTALLED, SHAPES, Home
from tritforge.kernels.plan import choice_of
from tritforge.kernels.tuning.cache import winning_tiles
from tritforge.kernels.tuning.search import Outcome
from tritforge.shapes.catalog import load_catalog
from tritforge.shapes.saving import editable, save_new_model, save_tiles
from tritforge.shapes.shape_file import tile_fields
from tritforge.shapes.tiles import LAYOUTS, Tile
from tritforge.store.last_model import recall
from tritforge.store.naming import NamedModel, find_model
from tritforge.targets import ISAS, Isa

EXAMPLE = "Falcon-E-1B -q i2_s --save"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model",
        nargs="?",
        metavar="MODEL",
        help="a listed name, a folder or a GGUF; default: the model set up last",
    )
    parser.add_argument(
        "-q", "--quant-type", choices=LAYOUTS, action="append", help="repeatable; default: i2_s"
    )
    options.add_threads(parser)
    parser.add_argument("--isa", choices=ISAS, help="default: the best for this CPU")
    parser.add_argument(
        "--save", action="store_true", help="also write the tiles into the model's shape file"
    )
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    options.add_shapes(parser)


def main(args: Namespace, reporter: RichReporter) -> None:
    home = Home.find()
    last = recall(home)
    if args.model is None and last is None:
        raise ModelError(
            "no model has been set up yet", remedy="name one, as in `tritforge tune Falcon-E-1B`"
        )
    model = find_model(home, args.model or str(last and last.path), load_catalog(args.shapes), reporter)

    build = pipeline.BuildOptions(isa=args.isa, shape_folders=args.shapes, threads=args.threads)
    layouts = list(dict.fromkeys(args.quant_type or ["i2_s"]))
    isa, outcomes = pipeline.tune(home, model.matmuls, model.tiles, layouts, build, reporter)
    (_print_json if args.json else _print_table)(outcomes, isa)
    if args.save:
        with pipeline.exclusive(home, reporter):
            _save(home, model, winning_tiles(outcomes), args, reporter)


def _save(home: Home, model: NamedModel, tiles: list[Tile], args: Namespace, reporter: RichReporter) -> None:
    if model.listed and model.listed.matmuls == model.matmuls:
        listed = editable(model.listed, home)
        path = listed.path
        save_tiles(listed, tiles)
    else:
        name = re.sub(r"[^A-Za-z0-9._+-]+", "-", model.label).strip("._+-")[:64] or "model"
        if any(other.name.lower() == name.lower() for other in load_catalog(args.shapes)):
            name += "-tuned"
        path = [home.shapes if INSTALLED else SHAPES, *args.shapes][-1] / f"{name.lower()}.yaml"
        save_new_model(path, name, model.architecture, model.dimensions, tiles)
    reporter.done(f"the tiles are saved in {path}")


def _print_json(outcomes: Sequence[Outcome], isa: Isa) -> None:
    records = [
        {
            "timed_at": o.batches.timed_at,
            "default": tile_fields(o.before),
            "tile": tile_fields(o.after),
            "gain": o.gain,
        }
        for o in outcomes
    ]
    print(json.dumps(records, indent=2))


def _print_table(outcomes: Sequence[Outcome], isa: Isa) -> None:
    table = Table("Matrix", "From tokens", "Kernel", "Job", "Gain", box=None, pad_edge=False)
    for outcome in outcomes:
        choice = choice_of(outcome.after, isa)
        job = f"{choice.job_rows} x {choice.job_tokens if choice.job_tokens < 512 else 'all'}"
        gain = f"{outcome.gain - 1:+.0%}" if outcome.gain > 1 else "default"
        table.add_row(str(choice.shape), str(choice.from_tokens), choice.kernel.name, job, gain)
    console().print(table)
