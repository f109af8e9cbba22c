"""Write one GGUF file, from a checkpoint or from an I2_S or TQ2_0 file, and build nothing."""

from argparse import ArgumentParser, Namespace

from tritforge.cli import options
from tritforge.cli.console import RichReporter
from tritforge.convert import convert_file
from tritforge.host.paths import Home
from tritforge.pipeline import exclusive

EXAMPLE = "models/X/ggml-model-i2_s.gguf -q tq2_0 -o X-tq2_0.gguf"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source", type=options.path, metavar="SOURCE", help="a model's folder, or a GGUF file"
    )
    parser.add_argument(
        "-o", "--output", type=options.path, required=True, metavar="FILE", help="the file to write"
    )
    options.add_conversion(parser)


def main(args: Namespace, reporter: RichReporter) -> None:
    with exclusive(Home.find(), reporter):
        result = convert_file(
            args.source,
            args.output,
            quant=args.quant_type,
            embd_type=args.embd_type,
            ternarize=args.ternarize,
            reporter=reporter,
        )
    reporter.done(f"{result.path}" + ("" if result.converted else " (nothing had changed)"))
