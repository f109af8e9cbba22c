"""Write a checkpoint or GGUF file of a model's shape with random weights, for benchmarks."""

from argparse import ArgumentParser, Namespace

from tritforge.bench.synth import synthesize
from tritforge.bench.synth_gguf import Blueprint, synthesize_gguf
from tritforge.cli import options
from tritforge.cli.console import RichReporter
from tritforge.host.paths import Home
from tritforge.pipeline import exclusive
from tritforge.shapes.published import WEIGHT_TYPES
from tritforge.store.shape_of import find_model

EXAMPLE = "Falcon-E-1B -o models/random-1B"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "name", type=options.model, metavar="MODEL", help=f"whose shape to take: {options.MODEL_FORMS}"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=options.path,
        required=True,
        metavar="DIR",
        help="the folder to write; for a GGUF file, also its name ending in .gguf",
    )
    parser.add_argument(
        "-q",
        "--quant-type",
        type=str.lower,
        choices=WEIGHT_TYPES,
        help="write a GGUF file of this type; default: the model's usual one, or for I2_S a checkpoint",
    )
    parser.add_argument("--seed", type=options.whole_number(0), default=0, metavar="N", help="default: 0")
    options.add_shapes(parser)


def main(args: Namespace, reporter: RichReporter) -> None:
    model = find_model(Home.find(), args.name, args.shapes, reporter)
    blueprint = Blueprint(model.label, model.architecture, model.dimensions, model.tied, model.published)
    output = args.output
    with exclusive(Home.find(), reporter):
        if args.quant_type or not blueprint.fits_checkpoint:
            quant = args.quant_type or blueprint.quants[0]
            if output.is_dir() or output.suffix.lower() != ".gguf":
                output /= f"{model.label}-random-{quant.upper()}.gguf"
            synthesize_gguf(blueprint, output, quant, seed=args.seed, reporter=reporter)
        else:
            synthesize(
                model.dimensions,
                output,
                architecture=model.architecture,
                tied=model.tied,
                seed=args.seed,
                reporter=reporter,
            )
    reporter.done(f"{output} holds {model.label} with random weights")
