"""`tritforge bench --agent`."""

import json
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import closing, suppress
from dataclasses import asdict

from tritforge.bench.agent_day import agent_day
from tritforge.bench.agent_replay import replay_day
from tritforge.bench.agent_server import Server, command_words, local_url
from tritforge.cli import bench_tables, options
from tritforge.cli.console import RichReporter, console
from tritforge.host.outputs import Log
from tritforge.host.paths import Home

ANSWER_TOKENS = 8

_OWN = ("start", "scale", "seed")
_OTHERS = ("n_prompt", "depth", "threads", "rounds", "repetitions", "quant_type", "embd_type", "peer")


def add_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("an agent's day")
    group.add_argument(
        "--agent",
        metavar="URL",
        help="replay a coding agent's day against this OpenAI-compatible server on this machine; -m is then "
        f"the server's name for the model, and -n the tokens of each answer, by default {ANSWER_TOKENS}",
    )
    group.add_argument(
        "--start", type=_command, metavar="COMMAND", help="start the server with this, and restart it twice"
    )
    group.add_argument(
        "--scale", type=_scale, default=1.0, metavar="X", help="multiply the length of every text; default: 1"
    )
    group.add_argument(
        "--seed", type=options.whole_number(0), default=0, metavar="N", help="choose other texts; default: 0"
    )


def _command(text: str) -> list[str]:
    try:
        return command_words(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None


def _scale(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) <= 100:
            return float(text)
    raise ArgumentTypeError(f"expected a number above 0 and up to 100, found {text!r}")


def check_flags(args: Namespace) -> None:
    """Each kind of benchmark refuses the flags of the other."""
    for name in _OWN if args.agent is None else (*_OTHERS, "kernels", "scaling", "plot"):
        if getattr(args, name) != args.parser.get_default(name):
            fault = "needs" if args.agent is None else "does not go with"
            args.parser.error(f"--{name.replace('_', '-')} {fault} --agent")


def main(args: Namespace, reporter: RichReporter) -> None:
    model, *others = args.model or [None]
    if others or args.n_token == 0:
        args.parser.error("--agent takes one model, and answers of at least one token")
    day, answer_tokens = agent_day(args.scale, args.seed), args.n_token or ANSWER_TOKENS
    with closing(Server(local_url(args.agent), args.start or (), Home.find().log(Log.BENCH))) as server:
        replay = replay_day(server, day, model, answer_tokens, reporter)
    if args.json:
        workload = {"scale": args.scale, "seed": args.seed, "answer_tokens": answer_tokens}
        report = {"workload": workload, **asdict(replay), "total": asdict(replay.total)}
        print(json.dumps(report, indent=2), flush=True)
    console(stderr=args.json).print(bench_tables.of_replay(replay))
