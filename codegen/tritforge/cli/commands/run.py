"""Chat with a model, or continue a prompt. Arguments after -- go to llama.cpp."""

import os
import sys
from argparse import ArgumentParser, Namespace

from tritforge.cli import engine_arguments, inference, options
from tritforge.cli.console import RichReporter
from tritforge.engine.installed import FIRST_TOOLS
from tritforge.host.paths import Home
from tritforge.runtime.completion import DEFAULT_COMPLETION_TOKENS, Generation, generate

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
        help="the text to continue; with -cnv, the system prompt",
    )
    parser.add_argument(
        "-n",
        "--n-predict",
        type=options.whole_number(-2),
        metavar="N",
        help=f"tokens in an answer; default: {DEFAULT_COMPLETION_TOKENS}, or -1 (no limit) in a chat",
    )
    inference.add_settings(parser)


def main(args: Namespace, reporter: RichReporter) -> None:
    engine_arguments.check(args)
    home = Home.find()
    settings = inference.prepare(home, args, FIRST_TOOLS, reporter)
    chat = args.conversation or (args.prompt is None and not args.passed_on)  # which may hold a prompt
    if chat and not settings.model.has_chat_template:
        reporter.warn("this model has no chat template, so it may be a base model; try -p without -cnv")
    if settings.context_tokens > settings.trained_tokens:
        reporter.warn(
            f"this model was trained on {settings.trained_tokens} tokens, and loses its way past them"
        )
    if chat and sys.stdin and sys.stdin.isatty():
        reporter.note("Ctrl-C stops an answer, Ctrl-D ends the chat.")
    if not chat and args.prompt and os.isatty(1):
        print(args.prompt, end="", file=sys.stderr, flush=True)  # so that the model's text reads on from it
    generate(home, settings, Generation(args.prompt, chat, args.n_predict), reporter)
