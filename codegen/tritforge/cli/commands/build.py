"""Build the kernels and llama.cpp's tools into build/bin, without a model."""

from argparse import ArgumentParser, Namespace

from tritforge import pipeline
from tritforge.cli.building import add_build, build_options
from tritforge.cli.console import RichReporter
from tritforge.engine.installed import ALL_TOOLS, COMPLETION, SERVER
from tritforge.host.paths import Home

EXAMPLE = "--all"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--all", action="store_true", help=f"build {', '.join(ALL_TOOLS)}; default: only the first two"
    )
    add_build(parser)


def main(args: Namespace, reporter: RichReporter) -> None:
    home, tools = Home.find(args.log_dir), ALL_TOOLS if args.all else (SERVER, COMPLETION)
    did_work = pipeline.build(home, tools, build_options(args), reporter)
    reporter.done(f"{', '.join(tools)} in {home.bin}" + ("" if did_work else " (nothing had changed)"))
