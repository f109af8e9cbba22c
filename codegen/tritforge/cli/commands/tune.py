"""Search for the fastest tiles of a model and numbers of threads on this CPU, and use them from now on."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import replace

from rich.table import Table

from tritforge import pipeline
from tritforge.bench.errors import BenchError
from tritforge.bench.subjects import find_subject
from tritforge.bench.tuning_gain import Engine, compare, copy_of_engine
from tritforge.cli import bench_tables, options
from tritforge.cli.console import RichReporter, console
from tritforge.errors import ModelError
from tritforge.host import advice
from tritforge.host.cpu import threads_in_words
from tritforge.host.paths import Home
from tritforge.host.threads import chosen_threads
from tritforge.kernels.plan import choice_of, tiles_in_force
from tritforge.kernels.tuning.candidates import leading_matmuls, tile_for
from tritforge.kernels.tuning.search import Outcome
from tritforge.kernels.tuning.winners import with_winners
from tritforge.kernels.workshop import is_toy
from tritforge.shapes.catalog import load_catalog
from tritforge.shapes.saving import editable, save_new_model, save_tiles
from tritforge.shapes.shape_file import tile_fields
from tritforge.shapes.tiles import ALL_LAYOUTS, GROUP, GROUP_LAYOUTS, Tile
from tritforge.store.built_shapes import record_tiles
from tritforge.store.last_model import recall
from tritforge.store.model_layouts import choose_layouts
from tritforge.store.shape_of import NamedModel, find_model
from tritforge.targets import ISAS, Isa

EXAMPLE = "Falcon-E-1B -q i2_s --save"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model",
        nargs="?",
        metavar="MODEL",
        help=f"{options.MODEL_FORMS}; default: the model set up last",
    )
    parser.add_argument(
        "-q",
        "--quant-type",
        choices=ALL_LAYOUTS,
        action="append",
        help="the kernels, repeatable; default: those that run the model",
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
            "no model has been set up yet", remedy=f"name one, as in {advice.command('tune', 'Falcon-E-1B')}"
        )
    model = find_model(home, args.model or str(last and last.path), args.shapes, reporter)

    build = pipeline.BuildOptions(isa=args.isa, shape_folders=args.shapes, threads=args.threads)
    layouts = choose_layouts(home, model, args.quant_type or (), reporter)
    _check_layouts(model, layouts)
    with copy_of_engine(home, reporter) as old_folder:
        before = Engine(old_folder, chosen_threads(home, args.threads))
        # Threads come first, since a tile is for the number of them on which it won.
        if args.threads is None and not is_toy(model.matmuls):
            generation, prompts = pipeline.tune_threads(home, model.matmuls, layouts[0], reporter)
            reporter.note(
                f"Models will generate on {threads_in_words(generation)}, and read prompts on {prompts}."
            )
        leading = leading_matmuls(model.architecture, model.dimensions, model.matmuls)
        isa, outcomes = pipeline.tune(home, leading, model.tiles, layouts, build, reporter, model.dimensions)
        (_print_json if args.json else _print_table)(outcomes, isa)
        if args.save:
            with pipeline.exclusive(home, reporter):
                _save(home, model, isa, outcomes, args, reporter)
                record_tiles(home, args.shapes)  # the library has them already

        after = Engine(home.bin, chosen_threads(home, args.threads))
        try:
            subject = find_subject(home, str(model.path) if model.path else model.label, args.shapes)
            changes = [
                c for layout in layouts for c in compare(home, subject, layout, before, after, reporter)
            ]
        except (BenchError, ModelError) as error:
            reporter.warn(f"the tiles are in use, but the whole model could not be measured: {error}")
        else:
            console(stderr=args.json).print(bench_tables.of_changes(subject, changes))


def _check_layouts(model: NamedModel, layouts: Sequence[str]) -> None:
    for layout in set(layouts) & set(GROUP_LAYOUTS):
        if odd := [shape for shape in model.matmuls if shape.k % GROUP]:
            raise ModelError(
                f"{layout} kernels need whole groups of {GROUP} columns, but a matrix is {odd[0]}",
                remedy=f"use {advice.option('-q', 'i2_s')}",
            )


def _save(
    home: Home,
    model: NamedModel,
    isa: Isa,
    outcomes: Sequence[Outcome],
    args: Namespace,
    reporter: RichReporter,
) -> None:
    tiles = with_winners(isa, [tile for tile in model.tiles if tile.shape in model.matmuls], outcomes)
    improved = [outcome for outcome in outcomes if outcome.gain > 1]
    if not (model.listed and model.listed.matmuls == model.matmuls):
        folder, catalog = [home.shapes, *args.shapes][-1], load_catalog(args.shapes)
        listed = save_new_model(folder, model.architecture, model.dimensions, tiles, catalog, model.published)
        reporter.note(f"No shape file listed this model, so it is now {listed.name}, which you may rename.")
    elif improved:
        listed = editable(model.listed, home)
        save_tiles(listed, tiles)
    else:
        reporter.done(f"no tile was improved, so {model.listed.path} stays as it is")
        return

    by_hand = {replace(tile, from_tokens=0, to_tokens=None) for tile in model.tiles if not tile.tuned_on}
    for outcome in improved:
        whose = "your own " if replace(outcome.before, from_tokens=0) in by_hand else ""
        reporter.note(
            f"{outcome.after.shape} at batches of {outcome.batches.timed_at} "
            f"on {threads_in_words(outcome.threads)}: "
            f"{_in_words(outcome.after, isa)} replaces {whose}{_in_words(outcome.before, isa)}"
        )
    reporter.done(f"the tiles are saved in {listed.path}")


def _job(tile: Tile, isa: Isa) -> str:
    choice = choice_of(tile, isa)
    job = f"{choice.job_rows} x {choice.job_tokens if choice.job_tokens < 512 else 'all'}"
    job += f" x {choice.job_columns} columns" if choice.job_columns else ""
    return f"{job}, {tile.prefetch} bytes ahead" if tile.prefetch else job


def _in_words(tile: Tile, isa: Isa) -> str:
    return f"{choice_of(tile, isa).kernel.name} (jobs of {_job(tile, isa)})"


def _default(outcome: Outcome, isa: Isa) -> Tile:
    return tile_for(tiles_in_force(outcome.after.kernel, isa, outcome.after.shape, ()), outcome.batches)


def _print_json(outcomes: Sequence[Outcome], isa: Isa) -> None:
    records = [
        {
            "timed_at": o.batches.timed_at,
            "threads": o.threads,
            "default": tile_fields(_default(o, isa)),
            "before": tile_fields(o.before),
            "tile": tile_fields(o.after),
            "gain": o.gain,
        }
        for o in outcomes
    ]
    print(json.dumps(records, indent=2))


def _print_table(outcomes: Sequence[Outcome], isa: Isa) -> None:
    table = Table("Matrix", "From tokens", "Threads", "Kernel", "Job", "Gain", box=None, pad_edge=False)
    for outcome in outcomes:
        choice = choice_of(outcome.after, isa)
        kept = "default" if choice == choice_of(_default(outcome, isa), isa) else "as listed"
        gain = f"{outcome.gain - 1:+.0%}" if outcome.gain > 1 else kept
        table.add_row(
            str(choice.shape),
            str(choice.from_tokens),
            str(outcome.threads),
            choice.kernel.name,
            _job(outcome.after, isa),
            gain,
        )
    console().print(table)
