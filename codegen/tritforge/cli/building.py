"""The arguments that `setup` and `build` share."""

from argparse import ArgumentParser, Namespace

from tritforge.cli.options import add_shapes, path
from tritforge.engine.build import EngineOptions
from tritforge.engine.source import PIN
from tritforge.pipeline import BuildOptions
from tritforge.targets import ISAS


def add_build(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("building (CC and CXX choose the compilers)")
    group.add_argument("-ld", "--log-dir", type=path, metavar="DIR", help="default: logs/")
    group.add_argument(
        "--isa", choices=ISAS, help="the kernels' instruction set; default: the best for this CPU"
    )
    group.add_argument(
        "--cmake-arg", action="append", default=[], metavar="ARG", help="pass this to CMake; repeatable"
    )
    group.add_argument(
        "--llama-archive", type=path, metavar="FILE", help=f"a copy of {PIN.archive}, for offline use"
    )
    add_shapes(parser)


def build_options(args: Namespace) -> BuildOptions:
    return BuildOptions(EngineOptions(tuple(args.cmake_arg), args.llama_archive), args.isa, args.shapes)
