"""Write one GGUF file, from a checkpoint or from a GGUF file of ternary weights, and build nothing."""

from argparse import ArgumentParser, Namespace

from tritforge.cli import options
from tritforge.cli.console import RichReporter
from tritforge.convert.adapter import convert_adapter
from tritforge.convert.conversion import convert_file
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import read_header
from tritforge.host.paths import Home, users_path
from tritforge.pipeline import exclusive
from tritforge.runs.making import select
from tritforge.store.built_shapes import shape_folders
from tritforge.store.naming import resolve
from tritforge.store.sources import obtain

EXAMPLE = "models/X/ggml-model-i2_s.gguf -q tq2_0 -o X-tq2_0.gguf"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", type=options.model, metavar="MODEL", help=options.MODEL_FORMS)
    parser.add_argument(
        "-o", "--output", type=options.path, required=True, metavar="FILE", help="the file to write"
    )
    options.add_conversion(parser)
    parser.add_argument(
        "--base",
        type=options.model,
        metavar="MODEL",
        help="convert a PEFT adapter that was trained on this model",
    )


def main(args: Namespace, reporter: RichReporter) -> None:
    home = Home.find()
    if args.base:
        return _convert_adapter(home, args, reporter)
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


def _convert_adapter(home: Home, args: Namespace, reporter: RichReporter) -> None:
    if args.output.exists() and read_header(args.output).metadata.get("general.type") != "adapter":
        raise ModelError(
            f"{args.output} is not an adapter, and would be overwritten", remedy="give another name"
        )
    base = select(home, resolve(home, args.base, shape_folders(home)), None, reporter, as_default=False)
    convert_adapter(users_path(args.source), read_header(base.path), args.output, reporter)
    reporter.done(str(args.output))
