"""What `run` and `serve` share: choosing a model, and the settings that it runs with."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from tritforge import pipeline
from tritforge.cli import options
from tritforge.cli.console import RichReporter
from tritforge.convert import QUANT_TYPES, check_runnable
from tritforge.errors import ModelError
from tritforge.host.cpu import threads_in_words, usable_cores
from tritforge.host.paths import INSTALLED, Home
from tritforge.runtime.inference import DEFAULT_CONTEXT, Inference
from tritforge.runtime.rpc import check_workers, resolve_workers
from tritforge.shapes.tiles import LAYOUTS
from tritforge.store.hub import names_a_repo
from tritforge.store.last_model import Selection, recall

_SETUP = "tritforge setup" if INSTALLED else "python setup_env.py"


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-m",
        "--model",
        metavar="MODEL",
        help="a GGUF file, or ORG/NAME to download and set up; default: the model set up last",
    )
    parser.add_argument(
        "-q", "--quant-type", type=str.lower, choices=QUANT_TYPES, help="for ORG/NAME; default: i2_s"
    )


def add_settings(parser: ArgumentParser) -> None:
    options.add_threads(parser)
    parser.add_argument(
        "-c",
        "--ctx-size",
        type=options.whole_number(0, 1 << 24),
        metavar="N",
        help=f"tokens of context, 0 for the trained length; default: that, up to {DEFAULT_CONTEXT}",
    )
    parser.add_argument(
        "-temp",
        "--temperature",
        type=options.temperature,
        default=0.8,
        metavar="T",
        help="0 is greedy; default: 0.8",
    )
    parser.add_argument(
        "--kernel", choices=LAYOUTS, help="default: as the last set-up chose, or else the file"
    )
    parser.add_argument(
        "--rpc",
        type=options.workers,
        action="extend",
        default=[],
        metavar="HOST:PORT,...",
        help="spread the layers over these workers",
    )
    options.add_verbose(parser)


def prepare(home: Home, args: Namespace, tools: Sequence[str], reporter: RichReporter) -> Inference:
    """Set up and build whatever is missing, and say what will run."""
    workers = resolve_workers(args.rpc)
    check_workers(workers)
    selection = _select(home, args, reporter)
    model = check_runnable(selection.path)
    isa = pipeline.require_tools(home, tools, reporter)
    check_workers(workers)  # a build takes minutes

    threads, kernel = args.threads or usable_cores(), args.kernel or selection.kernel
    layout = pipeline.layout_of(model, kernel)
    if workers:
        where = f"on {', '.join(map(str, workers))}"
        if layout not in (None, "i2_s"):
            reporter.warn(f"workers run i2_s kernels, not {layout}; the results are the same")
    else:
        kernels = f"{layout} kernels on {isa}" if layout else "llama.cpp's own kernels"
        where = f"{kernels}, {threads_in_words(threads)}"
    reporter.note(f"{model.path}: {where}")
    return Inference(
        model, threads, args.temperature, args.ctx_size, kernel, workers, args.verbose, args.passed_on
    )


def _select(home: Home, args: Namespace, reporter: RichReporter) -> Selection:
    def set_up(request: pipeline.ModelRequest) -> Selection:
        return pipeline.set_up(home, request, pipeline.present_options(home), reporter).selection

    if args.model and names_a_repo(args.model):
        return set_up(pipeline.ModelRequest(repo=args.model, quant=args.quant_type or "i2_s", reuse=True))
    if args.quant_type:
        args.parser.error("-q needs -m ORG/NAME; for a file, choose the kernels with --kernel")
    if args.model == "":
        args.parser.error("argument -m/--model: expected a path, found nothing")

    selection, named = recall(home), args.model and options.path(args.model)
    if named and (selection is None or selection.path.resolve() != named.resolve()):
        selection = Selection(named)
    if selection is None:
        reporter.note("No model has been set up yet, so the bundled toy model is set up now.")
        return set_up(pipeline.ModelRequest())
    if selection.path.is_dir():
        raise ModelError(
            f"{selection.path} is a folder",
            remedy=f"give -m a .gguf file, or make one with `{_SETUP} -md DIR`",
        )
    if not selection.path.exists():
        which = "the model" if named else "the model set up last,"
        raise ModelError(
            f"{which} {selection.path} does not exist",
            remedy=f"give -m another file, or set one up with `{_SETUP} -hr ORG/NAME`",
        )
    return selection
