"""Write a checkpoint or GGUF file of a model's shape with random weights, for benchmarks."""

from argparse import ArgumentParser, Namespace

from tritforge.bench.subjects import find_subject
from tritforge.bench.synth import synthesize
from tritforge.bench.synth_gguf import synthesize_gguf
from tritforge.cli import options
from tritforge.cli.console import RichReporter
from tritforge.host.paths import Home
from tritforge.pipeline import exclusive
from tritforge.shapes.published import WEIGHT_TYPES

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
    model, output = find_subject(Home.find(), args.name, args.shapes).model, args.output
    with exclusive(Home.find(), reporter):
        if args.quant_type or not model.fits_checkpoint:
            quant = args.quant_type or model.quants[0]
            if output.is_dir() or output.suffix.lower() != ".gguf":
                output /= f"{model.name}-random-{quant.upper()}.gguf"
            synthesize_gguf(model, output, quant, seed=args.seed, reporter=reporter)
        else:
            synthesize(
                model.dimensions,
                output,
                architecture=model.architecture,
                tied=model.tied,
                seed=args.seed,
                reporter=reporter,
            )
    reporter.done(f"{output} holds {model.name} with random weights")
