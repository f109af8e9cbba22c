"""Serve a model over an OpenAI-compatible API. Arguments after -- go to llama-server."""

import os
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace

from tritforge import readying
from tritforge.cli import engine_arguments, inference, options
from tritforge.cli.console import RichReporter
from tritforge.cli.listening import run_until_stopped
from tritforge.engine import chat_page
from tritforge.engine.installed import SERVER, is_usable
from tritforge.errors import ModelError
from tritforge.host import advice
from tritforge.host.commands import become
from tritforge.host.network import Address, vacant
from tritforge.host.paths import Home
from tritforge.runtime.families import embeds, trained_tokens
from tritforge.runtime.inference import Inference, value_of
from tritforge.runtime.router import can_be_listed, router
from tritforge.runtime.server import (
    DEFAULT_ANSWER_TOKENS,
    KEY_VARIABLE,
    UPSTREAM_KEY_VARIABLE,
    Serving,
    check_access,
    server,
)
from tritforge.runtime.service import Service
from tritforge.runtime.sizing import DEFAULT_CONVERSATIONS, models_that_fit, server_sizes
from tritforge.store.inventory import stored_models

EXAMPLE = '-p "You are a helpful assistant" --port 8080'

_OURS = ("--host", "--port", "--api-key", "--rpc")  # after --, they would go round our checks


def add_arguments(parser: ArgumentParser) -> None:
    options.complete_models(
        parser.add_argument("word", nargs="?", type=options.model, metavar="MODEL", help="the same as -m")
    )
    inference.add_model(parser)
    parser.add_argument(
        "--all", action="store_true", help="offer every stored model, and load the one that a request names"
    )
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
    if args.word and args.model:
        args.parser.error("give one model, or --all")
    args.model = args.model or args.word
    if args.all and (args.model or args.quant_type or args.lora or args.rpc):
        args.parser.error(
            "--all offers each model as it was set up, so leave out MODEL, -q, --lora and --rpc"
        )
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

    home, tools = Home.find(), [SERVER, *[chat_page.TARGET] * args.ui]
    if args.ui and not is_usable(home, tools):
        chat_page.require_npm()
    service, route = (_all_models if args.all else _one_model)(home, args, tools, key, address, reporter)
    url = f"http://{service.address.from_here}{prefix}"
    ready = f"the API is at {url}/v1{route}" + f", and the chat page at {url}/" * args.ui
    if not address.is_loopback:
        ready += f"; other machines reach it on port {service.address.port}, with the key"
    run_until_stopped(service, url, ready, reporter)


def _one_model(
    home: Home, args: Namespace, tools: list[str], key: str | None, address: Address, reporter: RichReporter
) -> tuple[Service, str]:
    chosen = inference.choose(home, args, reporter)
    if is_embedder := embeds(chosen.model):
        given = {"-p": args.prompt is not None, "--ui": args.ui}
        inference.refuse_for_embeddings(args, chosen.model, given, "post texts to /v1/embeddings")
    inference.prepare(home, args, chosen, tools, reporter)
    address = vacant(address)  # again: a build takes minutes
    if not (is_embedder or chosen.model.has_chat_template):
        reporter.warn("this model has no chat template, so it may be a base model; use /v1/completions")
    settings, wanted = _settings(home, args, chosen, key, reporter)
    if args.parallel is None and wanted.conversations < DEFAULT_CONVERSATIONS:
        reporter.note(
            f"To save memory, requests are answered {wanted.conversations} at a time, with "
            f"{settings.context} tokens of context; --parallel and -c change that."
        )
    return server(home, settings, address, wanted), "/embeddings" * is_embedder


def _all_models(
    home: Home, args: Namespace, tools: list[str], key: str | None, address: Address, reporter: RichReporter
) -> tuple[Service, str]:
    models = {}
    for stored in stored_models(home):
        try:
            if not stored.selection:
                raise ModelError("it is not set up", remedy=f"run {advice.set_up(('-md', stored.path))}")
            chosen = inference.choose(
                home, args, reporter, replace(stored.selection, path=stored.selection.path.absolute())
            )
            model = _settings(home, args, chosen, key, reporter)
            if stored.name in models or not can_be_listed(stored.name, model[0]):
                raise ModelError('its name is taken, or its path has one of #;[],"*', remedy="rename it")
            models[stored.name] = model
        except ModelError as fault:
            reporter.warn(f"{stored.path} is not offered: {fault}")
    if not models:
        raise ModelError(
            "there is no model to offer", remedy=f"get one with {advice.command('pull', 'MODEL')}"
        )
    readying.require_tools(home, tools, reporter)
    at_once = models_that_fit(
        [(each.model, each.context * wanted.conversations) for each, wanted in models.values()]
    )
    reporter.note(f"Offering {', '.join(models)}; up to {at_once} stay loaded.")
    return router(home, models, at_once, vacant(address), args.passed_on), ""


def _settings(
    home: Home, args: Namespace, chosen: inference.Chosen, key: str | None, reporter: RichReporter
) -> tuple[Inference, Serving]:
    context, trained = args.ctx_size, trained_tokens(chosen.model)
    if context and context > trained:  # llama-server would reserve it, and never use it
        reporter.warn(f"this model was trained on {trained} tokens, so -c is cut to that")
        context = trained
    sizes = server_sizes(chosen.model, context, args.parallel, bool(chosen.workers))
    wanted = Serving(args.n_predict, sizes.conversations, args.prompt, key, args.ui, sizes.checkpoints)
    return inference.settings(home, args, chosen, sizes, reporter), wanted


def _api_prefix(args: Namespace) -> str:
    prefix = value_of(["--api-prefix"], args.passed_on)
    if prefix is None:
        prefix = os.environ.get("LLAMA_ARG_API_PREFIX", "")
    if prefix and (not prefix.startswith("/") or prefix.endswith("/")):  # no address would reach the API
        args.parser.error(f"argument --api-prefix: expected a path such as /llama, found {prefix!r}")
    return prefix


def _take_off_the_command_line(key: str) -> None:
    """Start again with the key in the environment, where other users of this machine cannot read it."""
    if sys.platform == "win32":  # where the first command line would stay, and other users cannot read it
        return
    words, kept = iter(sys.orig_argv), []
    for word in words:
        if word == "--api-key":
            next(words, None)
        elif not word.startswith("--api-key="):
            kept.append(word)
    if kept != sys.orig_argv:
        os.environ[KEY_VARIABLE] = key
        become([sys.executable, *kept[1:]])
