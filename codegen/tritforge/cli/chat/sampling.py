"""The sampling settings, which are flags of `run` and can be changed in a chat with /set."""

from argparse import ArgumentParser
from collections.abc import Callable
from typing import NamedTuple

from tritforge.cli import engine_flags, options


class Setting(NamedTuple):
    field: str  # of a request
    parse: Callable[[str], float]
    help: str = ""  # none where the flag is added elsewhere


SETTINGS = {
    "temperature": Setting("temperature", options.temperature),
    "n-predict": Setting("max_tokens", options.whole_number(-1)),
    "think-budget": Setting("think_budget", options.whole_number(-1)),
    "top-k": Setting("top_k", options.whole_number(0), "choose among this many likeliest tokens; 0 is all"),
    "top-p": Setting("top_p", options.number(0, 1), "choose among the likeliest tokens that add up to this"),
    "min-p": Setting("min_p", options.number(0, 1), "leave out tokens below this share of the likeliest"),
    "repeat-penalty": Setting(
        "repeat_penalty", options.number(0.01, 100), "above 1, recent tokens are less likely"
    ),
    "seed": Setting("seed", options.whole_number(-1), "the same seed gives the same answer; -1 is random"),
}


def add_sampling(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("sampling (the defaults are the model's own, or else llama.cpp's)")
    for name, setting in SETTINGS.items():
        if setting.help:
            group.add_argument(f"--{name}", type=setting.parse, metavar="N", help=setting.help)
    group.add_argument(
        "--stop",
        type=engine_flags.text,
        action="append",
        default=[],
        metavar="TEXT",
        help="end an answer before this text; repeatable",
    )
    group.add_argument(
        "--think", action="store_const", const=True, help="let a model reason before it answers, if it can"
    )
    group.add_argument("--no-think", action="store_const", const=False, dest="think", help="answer at once")
