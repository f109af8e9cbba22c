"""Chat with a model, or continue a prompt. Arguments after -- go to llama.cpp."""

import sys
from argparse import ArgumentParser, Namespace

from tritforge.cli import options
from tritforge.cli.console import RichReporter
from tritforge.convert import check_runnable
from tritforge.engine.build import FIRST_TOOLS, last_options
from tritforge.engine.completion import DEFAULT_COMPLETION_TOKENS, DEFAULT_CONTEXT, Generation, generate
from tritforge.errors import ModelError
from tritforge.last_model import Selection, recall
from tritforge.machine import usable_cores
from tritforge.paths import Home
from tritforge.pipeline import BuildOptions, ModelRequest, layout_of, require_tools, set_up
from tritforge.shapes.tiles import LAYOUTS

EXAMPLE = '-cnv -p "You are a helpful assistant" -- --top-k 20'


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-m", "--model", type=options.path, metavar="FILE", help="default: the model set up last"
    )
    parser.add_argument(
        "-cnv", "--conversation", action="store_true", help="chat; piped input is one turn a line"
    )
    parser.add_argument(
        "-p", "--prompt", metavar="TEXT", help="the text to continue; with -cnv, the system prompt"
    )
    parser.add_argument(
        "-n",
        "--n-predict",
        type=options.whole_number(-2),
        metavar="N",
        help=f"tokens in an answer; default: {DEFAULT_COMPLETION_TOKENS}, or -1 (no limit) with -cnv",
    )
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
    parser.add_argument("--verbose", action="store_true", help="show llama.cpp's log")


def main(args: Namespace, reporter: RichReporter) -> None:
    if args.prompt is None and not args.conversation and not args.passed_on:
        args.parser.error("give a prompt with -p, or chat with -cnv")
    home = Home.find()
    selection = _select(home, args, reporter)
    model = check_runnable(selection.path)
    isa = require_tools(home, FIRST_TOOLS, reporter)

    wanted = Generation(
        threads=args.threads or usable_cores(),
        temperature=args.temperature,
        prompt=args.prompt,
        chat=args.conversation,
        tokens=args.n_predict,
        context=args.ctx_size,
        kernel=args.kernel or selection.kernel,
        verbose=args.verbose,
        extra=tuple(args.passed_on),
    )
    layout = layout_of(model, wanted.kernel)
    kernels = f"{layout} kernels on {isa}" if layout else "llama.cpp's own kernels"
    reporter.note(f"{model.path}: {kernels}, {wanted.threads} thread{'s' * (wanted.threads > 1)}")
    if wanted.chat and "tokenizer.chat_template" not in model.metadata:
        reporter.warn("this model has no chat template, so it may be a base model; try -p without -cnv")
    if wanted.chat and sys.stdin and sys.stdin.isatty():
        reporter.note("Ctrl-C stops an answer, Ctrl-D ends the chat.")
    if not wanted.chat and wanted.prompt and sys.stdout.isatty():
        print(wanted.prompt, end="", file=sys.stderr, flush=True)  # so that the model's text reads on from it
    generate(home, model, wanted, reporter)


def _select(home: Home, args: Namespace, reporter: RichReporter) -> Selection:
    selection = recall(home)
    if args.model and (selection is None or selection.path.resolve() != args.model.resolve()):
        selection = Selection(args.model)
    if selection is None:
        reporter.note("No model has been set up yet, so the bundled toy model is set up now.")
        return set_up(home, ModelRequest(), BuildOptions(last_options(home)), reporter).selection
    if selection.path.is_dir():
        raise ModelError(
            f"{selection.path} is a folder; give -m a .gguf file, "
            "or make one with `python setup_env.py -md DIR`"
        )
    if not selection.path.exists():
        which = "the model" if args.model else "the model set up last,"
        raise ModelError(
            f"{which} {selection.path} does not exist; give -m another file, "
            "or set one up with `python setup_env.py -hr ORG/NAME`"
        )
    return selection
