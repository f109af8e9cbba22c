"""Arguments that several commands share."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path

from tritforge.convert import EMBD_TYPES, QUANT_TYPES
from tritforge.engine.build import EngineOptions
from tritforge.engine.source import PIN
from tritforge.host.network import LOOPBACK, Address
from tritforge.host.paths import users_path
from tritforge.pipeline import BuildOptions
from tritforge.shapes.tiles import ISAS


def path(text: str) -> Path:
    if not text:
        raise ArgumentTypeError("expected a path, found nothing")
    return users_path(text)


def whole_number(least: int, most: int = 2**31 - 1) -> Callable[[str], int]:
    def parse(text: str) -> int:
        try:
            if least <= int(text) <= most:
                return int(text)
        except ValueError:
            pass
        raise ArgumentTypeError(f"expected a whole number from {least} to {most}, found {text!r}")

    return parse


def temperature(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"expected a number from 0 up, found {text!r}")


def workers(text: str) -> list[Address]:
    found = []
    for entry in text.split(","):
        host, _, port = entry.strip().rpartition(":")
        if not host or not port.isdecimal():
            raise ArgumentTypeError(f"expected HOST:PORT, found {entry!r}")
        found.append(Address(host, whole_number(1, 65535)(port)))
    return found


def add_listening(parser: ArgumentParser, port: int) -> None:
    parser.add_argument("--host", default=LOOPBACK, help=f"the address to listen on; default: {LOOPBACK}")
    parser.add_argument(
        "--port", type=whole_number(0, 65535), default=port, help=f"0 takes a free one; default: {port}"
    )


def add_verbose(parser: ArgumentParser) -> None:
    parser.add_argument("--verbose", action="store_true", help="show llama.cpp's log")


def add_threads(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-t", "--threads", type=whole_number(1, 512), metavar="N", help="default: the usable physical cores"
    )


def add_shapes(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--shapes",
        type=path,
        action="append",
        default=[],
        metavar="DIR",
        help="also read this folder's shape files",
    )


def add_ternarize(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--ternarize",
        action="store_true",
        help="round float weights that were trained ternary but do not say so",
    )


def add_conversion(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-q",
        "--quant-type",
        type=str.lower,
        choices=QUANT_TYPES,
        default="i2_s",
        help="i2_s (default), tl1 or tl2: our kernels; tq2_0: for stock llama.cpp; the rest: float models",
    )
    embeddings = parser.add_mutually_exclusive_group()
    embeddings.add_argument(
        "--embd-type", type=str.lower, choices=EMBD_TYPES, help="embeddings and head; q8_0 for ternary models"
    )
    embeddings.add_argument(
        "--quant-embd",
        action="store_const",
        const="f16",
        dest="embd_type",
        help="the same as --embd-type f16",
    )
    add_ternarize(parser)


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
