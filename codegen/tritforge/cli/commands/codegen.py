"""Write the C sources of a model's kernels, without building them."""

from argparse import ArgumentParser, Namespace

from tritforge.cli import options
from tritforge.cli.console import RichReporter
from tritforge.host.outputs import Output
from tritforge.host.paths import Home
from tritforge.kernels.installed import FLAGS
from tritforge.kernels.plan import Matrices, make_plan
from tritforge.kernels.render import export_sources, render
from tritforge.store.shape_of import find_model
from tritforge.targets import ISAS, best_on_this_cpu

EXAMPLE = "Falcon-E-1B --isa neon_dot -o kernels"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=options.model, metavar="MODEL", help=options.MODEL_FORMS)
    parser.add_argument("--isa", choices=ISAS, help="any instruction set; default: the best for this CPU")
    parser.add_argument("-o", "--output", type=options.path, metavar="DIR", help="default: build/codegen/ISA")
    options.add_shapes(parser)


def main(args: Namespace, reporter: RichReporter) -> None:
    model = find_model(Home.find(), args.model, args.shapes, reporter)
    isa = ISAS[args.isa] if args.isa else best_on_this_cpu()
    folder = args.output or Home.find().output(Output.CODEGEN) / isa.name

    sources = render(make_plan(isa, [Matrices(model.matmuls, model.tiles, model.layouts, model.dimensions)]))
    export_sources(sources, folder)
    reporter.done(f"{len(sources)} files in {folder}, to be compiled with {' '.join(FLAGS + isa.flags)}")
