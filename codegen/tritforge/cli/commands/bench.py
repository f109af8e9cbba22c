"""Measure speed and memory in each type, and against other engines, in alternating rounds."""

import json
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from dataclasses import asdict, replace

from rich.console import RenderableType

from tritforge.bench import contest, plot
from tritforge.bench.conditions import Conditions, find_conditions
from tritforge.bench.lineup import line_up
from tritforge.bench.llama_bench import Workload
from tritforge.bench.matmuls import Products, layouts_of, time_products
from tritforge.bench.peers import Peer
from tritforge.bench.scaling import Simulation, simulate_model
from tritforge.bench.subjects import QUANTS, STOCK_TYPE, Subject, find_subject
from tritforge.bench.traffic import BANDWIDTH_TOOL
from tritforge.cli import bench_agent, bench_tables, options
from tritforge.cli.console import RichReporter, console
from tritforge.convert.options import EMBD_TYPES
from tritforge.host.cpu import fast_cores
from tritforge.host.paths import Home
from tritforge.pipeline import require_tools

EXAMPLE = "-m Falcon-E-1B -p 256 -n 64 --peer 'ik=/opt/ik/llama-bench -rtr 1 -m iq2_bn.gguf' --plot speed.png"

_tokens = options.whole_number(0, 1 << 20)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-m",
        "--model",
        action="append",
        help=f"{options.MODEL_FORMS}; a listed model gets random weights; repeatable",
    )
    parser.add_argument(
        "-p",
        "--n-prompt",
        type=_prompts,
        default=(512,),
        metavar="N[,N...]",
        help="tokens of each prompt, 0 for none; default: 512",
    )
    parser.add_argument("-n", "--n-token", type=_tokens, metavar="N", help="tokens to generate; default: 128")
    parser.add_argument(
        "-d",
        "--depth",
        type=_tokens,
        default=0,
        metavar="N",
        help="tokens already in the context; default: 0",
    )
    options.add_threads(parser)
    parser.add_argument(
        "--rounds", type=options.whole_number(1, 1000), default=5, metavar="N", help="default: 5"
    )
    parser.add_argument(
        "-r",
        "--repetitions",
        type=options.whole_number(1, 1000),
        default=1,
        metavar="N",
        help="of each test within a round, which takes their median; default: 1",
    )
    parser.add_argument(
        "-q",
        "--quant-type",
        type=_quants,
        action="extend",
        metavar="Q[,Q...]",
        help=f"the contestants, of {', '.join(QUANTS)}; default: the model's own types, or for an I2_S model "
        f"the first four, with {STOCK_TYPE} on llama.cpp's kernel",
    )
    parser.add_argument(
        "--embd-type", type=str.lower, choices=EMBD_TYPES, help="the head of every file; default: the model's"
    )
    parser.add_argument(
        "--peer",
        type=_peer,
        action="append",
        default=[],
        metavar="NAME=COMMAND",
        help=f"another llama-bench, on our first file (for an I2_S model, {STOCK_TYPE}) unless COMMAND "
        "has -m, where {q1_0} and the like stand for our files and {name} for the model's name; repeatable",
    )
    parser.add_argument("--kernels", action="store_true", help="time each matrix product alone")
    parser.add_argument(
        "--scaling",
        type=_thread_counts,
        metavar="N[,N...]",
        help="simulate each matrix product on these numbers of threads, by timing its jobs one at a time",
    )
    parser.add_argument("--json", action="store_true", help="print every round as JSON; tables go to stderr")
    parser.add_argument(
        "--plot", type=options.path, metavar="FILE", help="draw a .png, .svg or .pdf; needs matplotlib"
    )
    options.add_shapes(parser)
    bench_agent.add_arguments(parser)


def _prompts(text: str) -> tuple[int, ...]:
    return tuple(size for size in dict.fromkeys(map(_tokens, text.split(","))) if size)


def _thread_counts(text: str) -> list[int]:
    return list(dict.fromkeys(map(options.whole_number(1, 256), text.split(","))))


def _quants(text: str) -> list[str]:
    quants = text.lower().split(",")
    if not set(quants) <= set(QUANTS):
        raise ArgumentTypeError(f"expected some of {','.join(QUANTS)}, found {text!r}")
    return quants


def _peer(text: str) -> Peer:
    try:
        return Peer.parse(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None


def main(args: Namespace, reporter: RichReporter) -> None:
    bench_agent.check_flags(args)
    if args.agent is not None:
        return bench_agent.main(args, reporter)
    if not args.model:
        args.parser.error("give a model with -m, or a server with --agent")
    threads, generated = args.threads or fast_cores(), 128 if args.n_token is None else args.n_token
    work = Workload(args.n_prompt, generated, args.depth, threads, args.rounds, args.repetitions)
    if not work.trials():
        args.parser.error("-p 0 and -n 0 leave nothing to measure")
    if "" in args.model:
        args.parser.error("-m needs a file or a name")
    if args.kernels and (args.peer or args.depth or args.embd_type or args.repetitions > 1):
        args.parser.error("--kernels runs no model, so it takes no --peer, --depth, --embd-type or -r")
    if args.scaling and (args.peer or args.depth or args.embd_type or args.repetitions > 1):
        args.parser.error("--scaling runs no model, so it takes no --peer, --depth, --embd-type or -r")
    if args.scaling and (args.kernels or args.plot or args.threads):
        args.parser.error(
            "--scaling runs on one thread and prints its own table, so it takes no -t, --kernels or --plot"
        )
    if args.plot:
        plot.check_plot(args.plot)
    subjects = [find_subject(Home.find(), text, args.shapes) for text in dict.fromkeys(args.model)]
    measure = _scaling if args.scaling else _kernels if args.kernels else _models
    measure(Home.find(), subjects, work, args, reporter)


def _models(
    home: Home,
    subjects: list[Subject],
    work: Workload,
    args: Namespace,
    reporter: RichReporter,
) -> None:
    lineups = [line_up(subject, args.quant_type, args.peer, work) for subject in subjects]
    dialects = contest.check_peers(args.peer, subjects, work)
    conditions = find_conditions(home, work.threads, require_tools(home, contest.TOOLS, reporter))
    contests = contest.run_contests(home, lineups, dialects, args.embd_type, reporter)
    _show(contests, [*map(bench_tables.of_contest, contests)], conditions, work, args.json)
    if args.plot:
        plot.plot_contests(args.plot, contests, conditions)


def _kernels(
    home: Home,
    subjects: list[Subject],
    work: Workload,
    args: Namespace,
    reporter: RichReporter,
) -> None:
    plans = _products_to_time(subjects, work, args)
    conditions = find_conditions(home, work.threads, require_tools(home, [BANDWIDTH_TOOL], reporter))
    models = [time_products(home, *plan, reporter) for plan in plans]
    _show(models, [*map(bench_tables.of_products, models)], conditions, work, args.json)
    if args.plot:
        plot.plot_products(args.plot, models, conditions)


def _scaling(
    home: Home, subjects: list[Subject], work: Workload, args: Namespace, reporter: RichReporter
) -> None:
    work = replace(work, threads=1)
    plans = _products_to_time(subjects, work, args)
    conditions = find_conditions(home, work.threads, require_tools(home, [], reporter))
    models = [simulate_model(home, *plan, args.scaling, reporter) for plan in plans]
    _show(models, [*map(bench_tables.of_simulation, models)], conditions, work, args.json)


def _products_to_time(
    subjects: list[Subject], work: Workload, args: Namespace
) -> list[tuple[Subject, list[str], Workload]]:
    plans = [(subject, layouts_of(subject, args.quant_type), subject.workload(work)) for subject in subjects]
    if not all(layouts for _, layouts, _ in plans):
        flag = "--scaling" if args.scaling else "--kernels"
        args.parser.error(f"{flag} times only our own kernels, and beside I2_S {STOCK_TYPE} is llama.cpp's")
    return plans


def _show(
    models: Sequence[contest.Contest | Products | Simulation],
    tables: Sequence[RenderableType],
    conditions: Conditions,
    work: Workload,
    as_json: bool,
) -> None:
    if as_json:
        report = {"conditions": asdict(conditions), "workload": asdict(work)}
        print(json.dumps({**report, "models": [asdict(model) for model in models]}, indent=2), flush=True)
    console(stderr=as_json).print(bench_tables.heading(conditions, work), *tables)
