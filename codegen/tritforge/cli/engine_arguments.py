"""Checking the arguments that `run` and `serve` hand to llama.cpp, which would crash on some."""

import os
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence

from tritforge.cli.options import temperature, whole_number
from tritforge.runtime.inference import value_of
from tritforge.runtime.streams import decode

_LIMITS: dict[tuple[str, ...], Callable[[str], float]] = {
    ("-b", "--batch-size"): whole_number(1),
    ("-ub", "--ubatch-size"): whole_number(0),
    ("-t", "--threads"): whole_number(-1, 512),
    ("-tb", "--threads-batch"): whole_number(-1, 512),
    ("-gan", "--grp-attn-n"): whole_number(1),
    ("-gaw", "--grp-attn-w"): whole_number(1),
    ("--mirostat",): whole_number(0, 2),
    ("--temp", "--temperature"): temperature,
}
_PARALLEL = ("-np", "--parallel")


def text(word: str) -> str:
    if (
        decoded := decode(word.encode(errors="surrogatepass" if os.name == "nt" else "surrogateescape"))
    ) is None:
        raise ArgumentTypeError("expected UTF-8 text")
    return decoded


def check(args: Namespace, conversations: int = 1) -> None:
    def number(names: Sequence[str], default: int) -> int:
        return int(value_of(names, args.passed_on) or default)

    limits = dict(_LIMITS)
    if args.command != "serve" or value_of(_PARALLEL, args.passed_on) != "-1":  # the server's own choice
        limits[_PARALLEL] = whole_number(1, 256)
    for names, parse in limits.items():
        try:
            if (value := value_of(names, args.passed_on)) is not None:
                parse(value)
        except ArgumentTypeError as error:
            args.parser.error(f"argument {'/'.join(names)} after --: {error}")
    if number(("-b", "--batch-size"), 2048) < (least := number(_PARALLEL, conversations)):
        args.parser.error(
            f"argument -b/--batch-size after --: expected at least --parallel, which is {least}"
        )
    if (width := number(("-gaw", "--grp-attn-w"), 512)) % number(("-gan", "--grp-attn-n"), 1):
        args.parser.error(
            f"argument -gan/--grp-attn-n after --: expected a divisor of -gaw, which is {width}"
        )
