"""What `run` and `serve` share: the flags that choose a model, and the options that it runs with."""

from argparse import ArgumentParser, Namespace

from tritforge.checkpoint.locating import is_gguf_file
from tritforge.cli import options
from tritforge.cli.console import RichReporter
from tritforge.cli.engine_flags import take_options
from tritforge.convert.options import KERNELS, NAMED_KERNELS, QUANT_TYPES, layout_of
from tritforge.host.cpu import threads_in_words
from tritforge.host.paths import Home, users_path
from tritforge.kernels.installed import installed_isa
from tritforge.runtime.cache_types import CACHE_TYPES
from tritforge.runtime.run import Run, RunOptions
from tritforge.runtime.sampling import USUAL, Sampling
from tritforge.shapes.settings import EFFORTS


def add_model(parser: ArgumentParser) -> None:
    model = parser.add_argument(
        "-m",
        "--model",
        metavar="MODEL",
        type=options.model,
        help=f"{options.MODEL_FORMS}, set up first if need be; MODEL:TAG chooses among GGUF files; "
        "default: the model set up last",
    )
    options.complete_models(model)
    parser.add_argument(
        "-q",
        "--quant-type",
        type=str.lower,
        choices=QUANT_TYPES,
        help="not for a GGUF file; default: as it was set up, or else the type that suits the model",
    )


def add_settings(parser: ArgumentParser) -> None:
    options.add_threads(parser)
    parser.add_argument(
        "-c",
        "--ctx-size",
        type=options.whole_number(0, 1 << 24),
        metavar="N",
        help="tokens of context, 0 for the trained length; default: what the job needs and the memory holds",
    )
    parser.add_argument(
        "--cache-type",
        type=str.lower,
        choices=CACHE_TYPES,
        help="of attention's keys and values; default: f16, or q8_0 if the context would not fit otherwise",
    )
    parser.add_argument(
        "-temp",
        "--temperature",
        type=options.temperature,
        metavar="T",
        help=f"0 is greedy; default: the model's own, or else {USUAL.temperature}",
    )
    parser.add_argument(
        "--effort",
        type=str.lower,
        choices=("none", *EFFORTS),
        metavar="LEVEL",
        help=f"how hard a model thinks: none, {', '.join(EFFORTS)}; default: its shape file's",
    )
    parser.add_argument(
        "--think-budget",
        type=options.whole_number(-1),
        metavar="N",
        help="close the reasoning after this many tokens, and answer; default: -1 (no limit)",
    )
    parser.add_argument("--kernel", choices=KERNELS, help="default: those that are faster on this machine")
    parser.add_argument(
        "--rpc",
        type=options.workers,
        action="extend",
        default=[],
        metavar="HOST:PORT,...",
        help="spread the layers over these workers",
    )
    options.add_lora(parser)
    options.add_gpu(parser, "put the layers that fit on the GPU")
    options.add_verbose(parser)


def options_of(args: Namespace, engine_flags: list[str], *, served: bool) -> RunOptions:
    """`engine_flags` are those after the --, which overrule the command's own."""
    if args.gpu and args.rpc:
        args.parser.error("--rpc puts every layer on workers, so leave out --gpu")
    if args.quant_type and (not args.model or is_gguf_file(users_path(args.model))):
        args.parser.error("-q needs -m ORG/NAME or a folder; for a file, choose the kernels with --kernel")
    think = vars(args).get("think")
    if args.effort and think == (args.effort == "none"):
        args.parser.error(
            f"--effort {args.effort} contradicts --{'' if think else 'no-'}think; give one of them"
        )
    own = RunOptions(
        quant=args.quant_type,
        kernel=args.kernel,
        adapters=args.lora,
        threads=args.threads,
        workers=args.rpc,
        gpu=args.gpu,
        context=args.ctx_size,
        cache_type=args.cache_type,
        parallel=vars(args).get("parallel"),
        sampling=Sampling.of(vars(args)),
        think=args.effort != "none" if args.effort else think,
        effort=None if args.effort == "none" else args.effort,
        think_budget=args.think_budget,
        max_tokens=args.n_predict,
        served=served,
        verbose=args.verbose,
    )
    return take_options(args.parser, engine_flags, own)


def refuse_for_embeddings(args: Namespace, run: Run, given: dict[str, bool], instead: str) -> None:
    """`given` tells which of the command's own flags for generating text were used."""
    given = given | {"-n": args.n_predict is not None, "-temp": args.temperature is not None}
    given |= {"--effort": bool(args.effort), "--think-budget": args.think_budget is not None}
    if flags := [flag for flag, used in given.items() if used]:
        args.parser.error(
            f"{run.model.path.name} is an embedding model, which writes no text; "
            f"leave out {' and '.join(flags)}, and {instead}"
        )


def announce(home: Home, run: Run, reporter: RichReporter) -> None:
    """Say what will run, and on what."""
    layout, isa = layout_of(run.model, run.kernel), installed_isa(home)
    if run.workers:
        if layout in NAMED_KERNELS:
            reporter.warn(f"workers run i2_s kernels, not {layout}; the results are the same")
        return reporter.note(f"{run.model.path}: on {', '.join(map(str, run.workers))}")
    if run.gpu:
        kernels = f"what fits on {run.gpu.names}, and the rest on {isa}"
    else:
        kernels = f"{layout} kernels on {isa}" if layout else "llama.cpp's own kernels"
    threads = threads_in_words(run.threads.generation)
    if run.threads.prompts != run.threads.generation:
        threads += f" ({run.threads.prompts} for prompts)"
    reporter.note(f"{run.model.path}: {kernels}, {threads}")
