"""Serve a model over an OpenAI-compatible API. Arguments after -- go to llama-server."""

import os
import sys
from argparse import ArgumentParser, Namespace

from tritforge.cli import engine_arguments, inference, options
from tritforge.cli.console import RichReporter
from tritforge.cli.listening import run_until_stopped
from tritforge.engine import chat_page
from tritforge.engine.installed import is_usable
from tritforge.host.commands import become
from tritforge.host.network import Address, vacant
from tritforge.host.paths import Home
from tritforge.runtime.families import embeds, trained_tokens
from tritforge.runtime.server import (
    DEFAULT_ANSWER_TOKENS,
    KEY_VARIABLE,
    TOOL,
    UPSTREAM_KEY_VARIABLE,
    Serving,
    check_access,
    server,
)
from tritforge.runtime.sizing import DEFAULT_CONVERSATIONS, server_sizes

EXAMPLE = '-p "You are a helpful assistant" --port 8080'

_OURS = ("--host", "--port", "--api-key", "--rpc")  # after --, they would go round our checks


def add_arguments(parser: ArgumentParser) -> None:
    inference.add_model(parser)
    parser.add_argument(
        "-p",
        "--prompt",
        type=engine_arguments.text,
        metavar="TEXT",
        help="the system prompt of chats that bring none",
    )
    parser.add_argument(
        "-n",
        "--n-predict",
        type=options.whole_number(-1),
        metavar="N",
        help=f"tokens in an answer, unless the request says; default: {DEFAULT_ANSWER_TOKENS}, or -1 (no "
        "limit) for a model that thinks",
    )
    inference.add_settings(parser)
    options.add_listening(parser, 8080)
    parser.add_argument(
        "--api-key", metavar="KEY", help=f"needed on any but a loopback address; default: {KEY_VARIABLE}"
    )
    parser.add_argument(
        "--parallel",
        type=options.whole_number(1, 256),
        metavar="N",
        help=f"requests to answer at once, each with -c tokens of its own; default: {DEFAULT_CONVERSATIONS}, "
        "or fewer where long contexts would not fit the memory",
    )
    parser.add_argument("--ui", action="store_true", help="also serve llama.cpp's chat page; needs Node.js")


def main(args: Namespace, reporter: RichReporter) -> None:
    for word in args.passed_on:
        if (name := word.partition("=")[0].replace("_", "-")) in _OURS:
            args.parser.error(f"give {name} before the --")
    engine_arguments.check(args, args.parallel or DEFAULT_CONVERSATIONS)
    prefix = _api_prefix(args)
    key = args.api_key
    if key is None:
        key = os.environ.get(KEY_VARIABLE) or os.environ.get(UPSTREAM_KEY_VARIABLE) or None
    address = Address(args.host, args.port).resolved()
    check_access(address, key)
    if args.api_key is not None:
        _take_off_the_command_line(args.api_key)
    vacant(address)

    home, tools = Home.find(), [TOOL, *[chat_page.TARGET] * args.ui]
    if args.ui and not is_usable(home, tools):
        chat_page.require_npm()
    chosen = inference.choose(home, args, reporter)
    if is_embedder := embeds(chosen.model):
        given = {"-p": args.prompt is not None, "--ui": args.ui}
        inference.refuse_for_embeddings(args, chosen.model, given, "post texts to /v1/embeddings")
    inference.prepare(home, args, chosen, tools, reporter)
    address = vacant(address)  # again: a build takes minutes
    if not (is_embedder or chosen.model.has_chat_template):
        reporter.warn("this model has no chat template, so it may be a base model; use /v1/completions")

    context, trained = args.ctx_size, trained_tokens(chosen.model)
    if context and context > trained:  # llama-server would reserve it, and never use it
        reporter.warn(f"this model was trained on {trained} tokens, so -c is cut to that")
        context = trained
    sizes = server_sizes(chosen.model, context, args.parallel, bool(chosen.workers))
    settings = inference.settings(home, args, chosen, sizes, reporter)
    if args.parallel is None and sizes.conversations < DEFAULT_CONVERSATIONS:
        reporter.note(
            f"To save memory, requests are answered {sizes.conversations} at a time, with {sizes.context} "
            "tokens of context; --parallel and -c change that."
        )

    wanted = Serving(args.n_predict, sizes.conversations, args.prompt, key, args.ui, sizes.checkpoints)
    url = f"http://{address.from_here}{prefix}"
    ready = (
        f"the API is at {url}/v1" + "/embeddings" * is_embedder + f", and the chat page at {url}/" * args.ui
    )
    if not address.is_loopback:
        ready += f"; other machines reach it on port {address.port}, with the key"
    run_until_stopped(server(home, settings, address, wanted), url, ready, reporter)


def _api_prefix(args: Namespace) -> str:
    prefix = engine_arguments.value_of(["--api-prefix"], args.passed_on)
    if prefix is None:
        prefix = os.environ.get("LLAMA_ARG_API_PREFIX", "")
    if prefix and (not prefix.startswith("/") or prefix.endswith("/")):  # no address would reach the API
        args.parser.error(f"argument --api-prefix: expected a path such as /llama, found {prefix!r}")
    return prefix


def _take_off_the_command_line(key: str) -> None:
    """Start again with the key in the environment, where other users of this machine cannot read it."""
    words, kept = iter(sys.orig_argv), []
    for word in words:
        if word == "--api-key":
            next(words, None)
        elif not word.startswith("--api-key="):
            kept.append(word)
    if kept != sys.orig_argv:
        os.environ[KEY_VARIABLE] = key
        become([sys.executable, *kept[1:]])
