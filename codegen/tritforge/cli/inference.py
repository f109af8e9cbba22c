"""What `run` and `serve` share: choosing a model, and the settings that it runs with."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import suppress

from tritforge.checkpoint.locating import is_gguf_file
from tritforge.cli import options
from tritforge.cli.console import RichReporter
from tritforge.convert.options import QUANT_TYPES, layout_of
from tritforge.convert.recipe import origin_of
from tritforge.convert.runnable import check_runnable
from tritforge.errors import ModelError
from tritforge.host import advice
from tritforge.host.cpu import threads_in_words, usable_cores
from tritforge.host.paths import Home
from tritforge.runtime.inference import DEFAULT_CONTEXT, Inference
from tritforge.runtime.programs import ready_isa
from tritforge.runtime.rpc import check_workers, resolve_workers
from tritforge.shapes.tiles import LAYOUTS
from tritforge.store.edits import find_edit, shape_folders
from tritforge.store.last_model import Selection, recall, remember
from tritforge.store.naming import Reference, resolve
from tritforge.store.sources import find_ready


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-m",
        "--model",
        metavar="MODEL",
        type=options.model,
        help=f"{options.MODEL_FORMS}, set up first if need be; default: the model set up last",
    )
    parser.add_argument(
        "-q",
        "--quant-type",
        type=str.lower,
        choices=QUANT_TYPES,
        help="not for a GGUF file; default: as it was set up, or else i2_s, or q8_0 for a float model",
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
    isa = ready_isa(home, tools) or _build(home, tools, reporter)
    check_workers(workers)  # a build takes minutes

    threads, kernel = args.threads or usable_cores(), args.kernel or selection.kernel
    layout = layout_of(model, kernel)
    if edit := find_edit(home, model, layout):
        reporter.warn(str(edit))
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
    model = args.model and resolve(home, args.model, shape_folders(home))
    if args.quant_type and (not model or (model.path and is_gguf_file(model.path))):
        args.parser.error("-q needs -m ORG/NAME or a folder; for a file, choose the kernels with --kernel")
    if not model:
        return _default(home, reporter)
    if ready := find_ready(model, args.quant_type):
        if model.repo:  # asking for a download makes it the default, whether or not it was here
            with suppress(OSError):  # a home that cannot be written can still run
                remember(home, ready)
        return ready
    return _set_up(home, model, args.quant_type, reporter)


def _default(home: Home, reporter: RichReporter) -> Selection:
    selection = recall(home)
    if selection is None:
        reporter.note("No model has been set up yet, so the bundled toy model is set up now.")
        return _set_up(home, None, None, reporter)
    if not selection.path.exists():
        again = advice.set_up(("-md", selection.path.parent), ("-q", selection.quant or "i2_s"))
        raise ModelError(
            f"the model set up last, {selection.path}, does not exist",
            remedy="give -m another"
            + (f", or make it again with {again}" if origin_of(selection.path) else ""),
        )
    return selection


# What makes things is imported only to make them: with NumPy, it would double a warm start.
def _set_up(home: Home, model: Reference | None, quant: str | None, reporter: RichReporter) -> Selection:
    from tritforge import pipeline
    from tritforge.convert.preparing import Conversion

    request = pipeline.ModelRequest(model, Conversion(quant, reuse=True))
    return pipeline.set_up(home, request, pipeline.present_options(home), reporter).selection


def _build(home: Home, tools: Sequence[str], reporter: RichReporter) -> str:
    from tritforge import pipeline

    return pipeline.require_tools(home, tools, reporter)
