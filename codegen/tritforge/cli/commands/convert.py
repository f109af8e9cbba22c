"""Write one GGUF file, from a checkpoint or from a GGUF file of ternary weights, and build nothing."""

from argparse import ArgumentParser, Namespace

from tritforge.cli import options
from tritforge.cli.console import RichReporter
from tritforge.convert.conversion import convert_file
from tritforge.host.paths import Home
from tritforge.pipeline import exclusive
from tritforge.store.edits import shape_folders
from tritforge.store.naming import resolve
from tritforge.store.sources import obtain

EXAMPLE = "models/X/ggml-model-i2_s.gguf -q tq2_0 -o X-tq2_0.gguf"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", type=options.model, metavar="MODEL", help=options.MODEL_FORMS)
    parser.add_argument(
        "-o", "--output", type=options.path, required=True, metavar="FILE", help="the file to write"
    )
    options.add_conversion(parser)


def main(args: Namespace, reporter: RichReporter) -> None:
    home = Home.find()
    model = resolve(home, args.source, shape_folders(home))
    with exclusive(home, reporter):
        result = convert_file(
            obtain(model, reporter),
            args.output,
            quant=args.quant_type,
            embd_type=args.embd_type,
            ternarize=args.ternarize,
            arm_layout=args.arm_layout,
            reporter=reporter,
        )
    reporter.done(f"{result.path}" + ("" if result.converted else " (nothing had changed)"))
