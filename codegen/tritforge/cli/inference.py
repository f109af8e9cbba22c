"""What `run` and `serve` share: choosing a model, and the settings that it runs with."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tritforge import readying
from tritforge.checkpoint.locating import is_gguf_file
from tritforge.cli import options
from tritforge.cli.console import RichReporter
from tritforge.convert.options import NAMED_KERNELS, QUANT_TYPES, layout_of
from tritforge.convert.runnable import check_runnable
from tritforge.formats.gguf_header import Header
from tritforge.host.cpu import fast_cores, threads_in_words
from tritforge.host.network import Address
from tritforge.host.paths import Home
from tritforge.host.threads import Threads, default_threads
from tritforge.runtime.families import DEFAULT_CONTEXT, DEFAULT_TEMPERATURE
from tritforge.runtime.gpu import Gpu
from tritforge.runtime.inference import Inference, value_of
from tritforge.runtime.programs import fits_in_memory
from tritforge.runtime.rpc import check_workers, resolve_workers
from tritforge.runtime.server import alias
from tritforge.runtime.sizing import Sizes
from tritforge.shapes.tiles import LAYOUTS
from tritforge.store.derived import for_gpu
from tritforge.store.edits import shape_folders
from tritforge.store.last_model import Selection
from tritforge.store.naming import resolve

_OFF = ("off", "disabled", "false", "0")  # as llama.cpp reads a switch


@dataclass(frozen=True)
class Chosen:
    model: Header
    kernel: str | None
    workers: Sequence[Address]
    threads: Threads
    adapters: Sequence[Path] = ()
    gpu: Gpu | None = None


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
        help=f"tokens of context, 0 for the trained length; default: that, up to {DEFAULT_CONTEXT}, or for "
        "Bonsai, Maple and embedding models what they need and the memory holds",
    )
    parser.add_argument(
        "-temp",
        "--temperature",
        type=options.temperature,
        metavar="T",
        help=f"0 is greedy; default: {DEFAULT_TEMPERATURE}, or for Bonsai and Maple what their makers advise",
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
    options.add_lora(parser)
    options.add_gpu(parser, "put the layers that fit on the GPU")
    options.add_verbose(parser)


def choose(home: Home, args: Namespace, reporter: RichReporter, selection: Selection | None = None) -> Chosen:
    """The model that the arguments name, set up if need be; or else this one."""
    if args.gpu and args.rpc:
        args.parser.error("--rpc puts every layer on workers, so leave out --gpu")
    workers = resolve_workers(args.rpc)
    check_workers(workers)
    gpu = readying.require_gpu(home, reporter) if args.gpu else None
    selection = readying.refresh(home, selection, reporter) if selection else _select(home, args, reporter)
    model, kernel = check_runnable(selection.path), args.kernel or selection.kernel
    if kernel and (layout := layout_of(model, kernel)) not in (None, kernel):
        reporter.warn(f"the {kernel} kernels are for I2_S files, and this one runs on {layout}")
        kernel = None
    adapters = readying.adapters_for(home, args.lora, model, reporter)
    return Chosen(model, kernel, workers, _threads(home, args), adapters, gpu)


def refuse_for_embeddings(args: Namespace, model: Header, given: dict[str, bool], instead: str) -> None:
    """`given` tells which of the command's own flags for generating text were used."""
    given = given | {"-n": args.n_predict is not None, "-temp": args.temperature is not None}
    if flags := [flag for flag, used in given.items() if used]:
        args.parser.error(
            f"{model.path.name} is an embedding model, which writes no text; "
            f"leave out {' and '.join(flags)}, and {instead}"
        )


def prepare(
    home: Home, args: Namespace, chosen: Chosen, tools: Sequence[str], reporter: RichReporter
) -> None:
    """Build whatever is missing, and say what will run."""
    model, workers = chosen.model, chosen.workers
    isa = readying.require_tools(home, tools, reporter)
    check_workers(workers)  # a build takes minutes

    layout = layout_of(model, chosen.kernel)
    if workers:
        where = f"on {', '.join(map(str, workers))}"
        if layout in NAMED_KERNELS:
            reporter.warn(f"workers run i2_s kernels, not {layout}; the results are the same")
    else:
        kernels = f"{layout} kernels on {isa}" if layout else "llama.cpp's own kernels"
        if chosen.gpu:
            kernels = f"what fits on {chosen.gpu.names}, and the rest on {isa}"
        threads = chosen.threads
        where = f"{kernels}, {threads_in_words(threads.generation)}"
        where += f" ({threads.prompts} for prompts)" * (threads.prompts != threads.generation)
    reporter.note(f"{model.path}: {where}")


def _threads(home: Home, args: Namespace) -> Threads:
    if value_of(("-t", "--threads"), args.passed_on) is not None:  # it overrules both
        return Threads(*[args.threads or fast_cores()] * 2)
    return Threads(args.threads, args.threads) if args.threads else default_threads(home)


def settings(home: Home, args: Namespace, chosen: Chosen, sizes: Sizes, reporter: RichReporter) -> Inference:
    if sizes.cramped and not fits_in_memory(chosen.model):
        reporter.warn(
            f"{chosen.model.path.name} is larger than the free memory, so it may not start; close other "
            "programs, choose a smaller file, or use --rpc"
        )
    elif sizes.cramped and value_of(("-c", "--ctx-size"), args.passed_on) is None:
        cramped = f"the free memory leaves room for only {sizes.context} tokens of context"
        if sizes.cuts_off_thinking(chosen.model):
            reporter.warn(f"{cramped}, so long thinking may be cut off; close other programs, or set -c")
        else:
            reporter.note(f"{cramped.capitalize()}.")
    reasoning = value_of(("-rea", "--reasoning"), args.passed_on)
    threads = chosen.threads
    return Inference(
        for_gpu(home, chosen.model, reporter) if chosen.gpu else chosen.model,
        threads.generation,
        args.temperature,
        sizes.context,
        chosen.kernel,
        chosen.workers,
        args.verbose,
        args.passed_on,
        thinking=reasoning not in _OFF,
        prompt_threads=threads.prompts if threads.prompts != threads.generation else None,
        adapters=chosen.adapters,
        gpu=chosen.gpu,
        name=alias(chosen.model.path),
    )


def _select(home: Home, args: Namespace, reporter: RichReporter) -> Selection:
    model = args.model and resolve(home, args.model, shape_folders(home))
    quant = None if model and model.tag else args.quant_type
    if quant and (not model or (model.path and is_gguf_file(model.path))):
        args.parser.error("-q needs -m ORG/NAME or a folder; for a file, choose the kernels with --kernel")
    return readying.select(home, model or None, quant, reporter)
