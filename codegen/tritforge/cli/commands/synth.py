"""Write a packed checkpoint of a model's shape with random weights, for benchmarks."""

from argparse import ArgumentParser, Namespace

from tritforge.bench.synth import synthesize
from tritforge.cli import options
from tritforge.cli.console import RichReporter
from tritforge.host.paths import Home
from tritforge.pipeline import exclusive
from tritforge.store.shape_of import find_model

EXAMPLE = "Falcon-E-1B -o models/random-1B"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "name", type=options.model, metavar="MODEL", help=f"whose shape to take: {options.MODEL_FORMS}"
    )
    parser.add_argument(
        "-o", "--output", type=options.path, required=True, metavar="DIR", help="the folder to write"
    )
    parser.add_argument("--seed", type=options.whole_number(0), default=0, metavar="N", help="default: 0")
    options.add_shapes(parser)


def main(args: Namespace, reporter: RichReporter) -> None:
    model = find_model(Home.find(), args.name, args.shapes, reporter)
    with exclusive(Home.find(), reporter):
        synthesize(
            model.dimensions,
            args.output,
            architecture=model.architecture,
            tied=model.tied,
            seed=args.seed,
            reporter=reporter,
        )
    reporter.done(f"{args.output} holds {model.label} with random weights")
