"""Serve a model over an OpenAI-compatible API. Arguments after -- go to llama-server."""

import os
import sys
import time
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from tritforge.cli import engine_flags, options, run_options
from tritforge.cli.console import RichReporter
from tritforge.cli.gateway_flags import take_gateway_flags
from tritforge.cli.listening import until_stopped
from tritforge.engine.chat_page import find_chat_page
from tritforge.errors import ModelError
from tritforge.gateway.access import KEY_VARIABLE
from tritforge.host import advice
from tritforge.host.commands import become
from tritforge.host.network import Address, vacant
from tritforge.host.outputs import Log
from tritforge.host.paths import Home
from tritforge.runs.client import Client
from tritforge.runs.plan import plan_run
from tritforge.runtime.engine_flags import spelled, take_value
from tritforge.runtime.engine_log import ServerLog
from tritforge.runtime.run import Run, RunOptions
from tritforge.runtime.sizing import DEFAULT_CONVERSATIONS, models_that_fit
from tritforge.runtime.traits import embeds
from tritforge.store.inventory import holds_only_an_encoder, stored_models

EXAMPLE = '-p "You are a helpful assistant" --port 8080'

_ANSWER_TOKENS = 4096


def add_arguments(parser: ArgumentParser) -> None:
    options.complete_models(
        parser.add_argument("word", nargs="?", type=options.model, metavar="MODEL", help="the same as -m")
    )
    run_options.add_model(parser)
    parser.add_argument(
        "--all", action="store_true", help="offer every stored model, and load the one that a request names"
    )
    parser.add_argument(
        "-p",
        "--prompt",
        type=engine_flags.text,
        metavar="TEXT",
        help="the system prompt of chats that bring none",
    )
    parser.add_argument(
        "-n",
        "--n-predict",
        type=options.whole_number(-1),
        metavar="N",
        help=f"tokens in an answer, unless the request says; default: {_ANSWER_TOKENS}, or -1 (no "
        "limit) for a model that thinks",
    )
    run_options.add_settings(parser)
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
    parser.add_argument(
        "--ui",
        action=BooleanOptionalAction,
        help="show llama.cpp's chat page at /, which Node.js builds once; default: if it is built",
    )


def main(args: Namespace, reporter: RichReporter) -> None:
    if args.word and args.model:
        args.parser.error("give one model, or --all")
    args.model = args.model or args.word
    if args.all and (args.model or args.quant_type or args.lora or args.rpc):
        args.parser.error(
            "--all offers each model as it was set up, so leave out MODEL, -q, --lora and --rpc"
        )
    flags = list(args.engine_flags)
    access, prefix, most_loaded = take_gateway_flags(args, flags)
    own_page = _take_own_page(args, flags)
    wanted = replace(
        run_options.options_of(args, flags, served=True),
        system=args.prompt,
        usual_max_tokens=_ANSWER_TOKENS,
    )
    address = Address(args.host, args.port).resolved()
    access.check_for(address)
    if args.api_key is not None:
        _take_off_the_command_line(args.api_key)
    vacant(address)

    home = Home.find()
    is_off = args.ui is False or any(spelled(word) in ("--no-ui", "--no-webui") for word in flags)
    page = None if is_off else own_page or _chat_page(home, args.ui, reporter)
    runs = _plan_all(home, wanted, reporter) if args.all else [_plan_one(home, args, wanted, reporter)]
    runs = [replace(run, chat_page=bool(page) and not embeds(run.model)) for run in runs]
    if not own_page and not any(run.chat_page for run in runs):
        page = None
    address = vacant(address)  # again: a build takes minutes

    from tritforge.gateway.models import ManyModels, Models, OneModel  # slow to import
    from tritforge.gateway.server import Server

    log = ServerLog(home.log(Log.SERVER, address.port))
    start = partial(Client, home, reporter=reporter, log=log)
    models: Models
    if args.all:
        if most_loaded is None:
            most_loaded = models_that_fit([(run.model, run.context * run.parallel) for run in runs])
        models = ManyModels({run.name: run for run in runs}, min(most_loaded or len(runs), len(runs)), start)
        reporter.note(f"Offering {', '.join(models.runs)}; up to {models.most} stay loaded.")
    else:
        models = OneModel(start(runs[0]))

    url = f"http://{address.from_here}{prefix}"
    ready = f"the API is at {url}/v1" + ("/embeddings" if not args.all and embeds(runs[0].model) else "")
    if page:
        ready += f", and the chat page at {url}/"
    if not address.is_loopback:
        ready += f"; other machines reach it on port {address.port}, with the key"
    with (
        until_stopped(url, ready, None if args.verbose else log.path, reporter) as announce,
        closing(Server(models, access, address, prefix, page)),
        closing(models),
    ):
        announce()
        while isinstance(models, ManyModels) or models.client.engine.is_running:
            time.sleep(0.2)
        raise models.client.engine.failure()


def _take_own_page(args: Namespace, flags: list[str]) -> Path | None:
    """llama-server's way to name a folder that is served in place of the chat page."""
    named = take_value(["--path"], flags) or os.environ.get("LLAMA_ARG_STATIC_PATH")
    folder = options.path(named) if named else None
    if folder and not folder.is_dir():
        args.parser.error(f"argument --path: {folder} is not a folder")
    return folder


def _chat_page(home: Home, builds: bool | None, reporter: RichReporter) -> Path | None:
    if (page := find_chat_page(home)) or not builds:
        return page
    from tritforge.pipeline import require_chat_page  # slow to import

    return require_chat_page(home, reporter)


def _plan_one(home: Home, args: Namespace, wanted: RunOptions, reporter: RichReporter) -> Run:
    run = plan_run(home, args.model, wanted, reporter, as_default=True)
    if embeds(run.model):
        given = {"-p": args.prompt is not None, "--ui": bool(args.ui)}
        run_options.refuse_for_embeddings(args, run, given, "post texts to /v1/embeddings")
    run_options.announce(home, run, reporter)
    if args.parallel is None and run.parallel < DEFAULT_CONVERSATIONS:
        reporter.note(
            f"To save memory, requests are answered {run.parallel} at a time, with "
            f"{run.context} tokens of context; --parallel and -c change that."
        )
    return run


def _plan_all(home: Home, wanted: RunOptions, reporter: RichReporter) -> list[Run]:
    runs: list[Run] = []
    for stored in stored_models(home):
        if holds_only_an_encoder(stored.path):
            continue
        try:
            if not stored.selection:
                raise ModelError("it is not set up", remedy=f"run {advice.set_up(('-md', stored.path))}")
            if any(run.name == stored.name for run in runs):
                raise ModelError("its name is taken", remedy="rename it")
            runs.append(replace(plan_run(home, stored.selection, wanted, reporter), name=stored.name))
        except ModelError as fault:
            reporter.warn(f"{stored.path} is not offered: {fault}")
    if not runs:
        raise ModelError(
            "there is no model to offer", remedy=f"get one with {advice.command('pull', 'MODEL')}"
        )
    return runs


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
