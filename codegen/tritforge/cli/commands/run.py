"""Chat with a model, continue a prompt, or embed a text. Arguments after -- go to llama.cpp."""

import os
import sys
from argparse import ArgumentParser, Namespace

from tritforge.cli import engine_arguments, inference, options
from tritforge.cli.console import RichReporter
from tritforge.engine.installed import FIRST_TOOLS
from tritforge.host.paths import Home
from tritforge.runtime.completion import (
    DEFAULT_COMPLETION_TOKENS,
    EMBEDDING_TOOL,
    Generation,
    embed,
    generate,
)
from tritforge.runtime.families import embeds, trained_tokens
from tritforge.runtime.sizing import Sizes, run_sizes

EXAMPLE = '-cnv -p "You are a helpful assistant" -- --top-k 20'


def add_arguments(parser: ArgumentParser) -> None:
    inference.add_model(parser)
    parser.add_argument(
        "-cnv",
        "--conversation",
        action="store_true",
        help="chat, which is the default without -p and --; piped input is one turn a line",
    )
    parser.add_argument(
        "-p",
        "--prompt",
        type=engine_arguments.text,
        metavar="TEXT",
        help="the text to continue or embed; with -cnv, the system prompt",
    )
    parser.add_argument(
        "-n",
        "--n-predict",
        type=options.whole_number(-2),
        metavar="N",
        help=f"tokens in an answer; default: {DEFAULT_COMPLETION_TOKENS}, or -1 (no limit) in a chat "
        "and for a model that thinks",
    )
    inference.add_settings(parser)


def main(args: Namespace, reporter: RichReporter) -> None:
    engine_arguments.check(args)
    home = Home.find()
    chosen = inference.choose(home, args, reporter)
    if embeds(chosen.model):
        _embed(home, args, chosen, reporter)
    else:
        _generate(home, args, chosen, reporter)


def _embed(home: Home, args: Namespace, chosen: inference.Chosen, reporter: RichReporter) -> None:
    how = "give the text with -p, or pipe in one text a line"
    inference.refuse_for_embeddings(args, chosen.model, {"-cnv": args.conversation}, how)
    if args.prompt == "" or (args.prompt is None and not args.passed_on and os.isatty(0)):
        args.parser.error(f"{chosen.model.path.name} is an embedding model, and has no text; {how}")
    inference.prepare(home, args, chosen, [EMBEDDING_TOOL], reporter)
    limit = Sizes(args.ctx_size or trained_tokens(chosen.model), 1)  # only what a text needs is allocated
    embed(home, inference.settings(home, args, chosen, limit, reporter), args.prompt, reporter)


def _generate(home: Home, args: Namespace, chosen: inference.Chosen, reporter: RichReporter) -> None:
    inference.prepare(home, args, chosen, FIRST_TOOLS, reporter)
    sizes = run_sizes(chosen.model, args.ctx_size, bool(chosen.workers))
    settings = inference.settings(home, args, chosen, sizes, reporter)
    chat = args.conversation or (args.prompt is None and not args.passed_on)  # which may hold a prompt
    if chat and not settings.model.has_chat_template:
        reporter.warn("this model has no chat template, so it may be a base model; try -p without -cnv")
    if settings.context > settings.trained_tokens:
        reporter.warn(
            f"this model was trained on {settings.trained_tokens} tokens, and loses its way past them"
        )
    if chat and sys.stdin and sys.stdin.isatty():
        reporter.note("Ctrl-C stops an answer, Ctrl-D ends the chat.")
    if not chat and args.prompt and os.isatty(1):
        print(args.prompt, end="", file=sys.stderr, flush=True)  # so that the model's text reads on from it
    generate(home, settings, Generation(args.prompt, chat, args.n_predict), reporter)
