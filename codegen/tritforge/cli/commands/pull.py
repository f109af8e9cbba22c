"""Download a model, or bring it up to date, and get it ready to run. The default model stays."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tritforge import pipeline
from tritforge.cli import options
from tritforge.cli.console import RichReporter
from tritforge.convert.options import QUANT_TYPES
from tritforge.convert.preparing import Conversion
from tritforge.convert.recipe import recipe_of
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import read_header
from tritforge.host import advice
from tritforge.host.paths import Home
from tritforge.requests.documents import USE_A_SEEING_MODEL
from tritforge.runs.encoders import obtain_encoder
from tritforge.store import hub
from tritforge.store.built_shapes import shape_folders
from tritforge.store.encoders import find_encoder
from tritforge.store.model_settings import model_settings
from tritforge.store.naming import on_hub, resolve
from tritforge.store.sources import find_selection

EXAMPLE = "Ternary-Bonsai-2-2B"


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model_word(parser, forms="a hub id or a listed name, with any :TAG")
    parser.add_argument(
        "-q", "--quant-type", type=str.lower, choices=QUANT_TYPES, metavar="TYPE", help="as for setup"
    )
    parser.add_argument(
        "--vision", action="store_true", help="also get its encoder, which the first picture would download"
    )


def main(args: Namespace, reporter: RichReporter) -> None:
    home = Home.find()
    model = resolve(home, args.model, shape_folders(home))
    if model.path:
        folder = model.path if model.path.is_dir() else model.path.parent
        if not (repo := hub.origin(folder)):
            if args.vision and (own := find_selection(model, args.quant_type)):
                return reporter.done(advice.shown(_pull_encoder(home, own.path, reporter)))
            remedy = f"give a hub id, or run {advice.set_up(('-md', model.path))}"
            raise ModelError(f"{model.path} was not downloaded, so there is nothing to pull", remedy=remedy)
        model, place = on_hub(home, f"{repo}:{model.tag or ''}"), hub.place_of(folder)
    else:
        place = None, None
    before = find_selection(model, args.quant_type)
    conversion = Conversion(args.quant_type or (before.quant if before else None))
    if before and (recipe := recipe_of(read_header(before.path))):
        conversion = Conversion(recipe.quant, recipe.embd_type, recipe.ternarize)
    request = pipeline.ModelRequest(model, conversion, False, *place, as_default=False, refresh=True)
    result = pipeline.set_up(home, request, pipeline.present_options(home), reporter)
    if args.vision:
        reporter.done(advice.shown(_pull_encoder(home, result.selection.path, reporter)))
    reporter.done(advice.shown(result.selection.path))
    reporter.note(f"Next: {advice.command_line('run', args.model)}")


def _pull_encoder(home: Home, file: Path, reporter: RichReporter) -> Path:
    header = read_header(file)
    if not (encoder := find_encoder(home, header, model_settings(home, header))):
        raise ModelError(
            f"{advice.shown(file)} is ready for text, but has no encoder of pictures",
            remedy=USE_A_SEEING_MODEL,
        )
    return obtain_encoder(home, encoder, reporter)
