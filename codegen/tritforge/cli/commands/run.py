"""Chat with a model, ask it a question, or continue or embed a text. Arguments after -- go to llama.cpp."""

import os
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace

from tritforge.cli import engine_arguments, inference, options
from tritforge.cli.console import RichReporter
from tritforge.cli.talking import constraints, sampling, scripts
from tritforge.cli.talking.session import Session
from tritforge.engine.installed import COMPLETION, SERVER
from tritforge.host.paths import Home
from tritforge.runtime.completion import (
    DEFAULT_COMPLETION_TOKENS,
    EMBEDDING_TOOL,
    Generation,
    embed,
    generate,
)
from tritforge.runtime.families import embeds, trained_tokens
from tritforge.runtime.inference import Inference, value_of
from tritforge.runtime.passed_on import PassedOn, sort_out
from tritforge.runtime.private import private_server
from tritforge.runtime.server import Serving
from tritforge.runtime.sizing import Sizes, run_sizes, server_sizes
from tritforge.store.naming import may_name_a_model

EXAMPLE = 'Falcon-E-1B "Summarise this" < notes.txt'


_CONTEXT = ("-c", "--ctx-size")


def add_arguments(parser: ArgumentParser) -> None:
    words = parser.add_argument(
        "words",
        nargs="*",
        type=engine_arguments.text,
        metavar="[MODEL] QUESTION",
        help="a model, as for -m; and a question, which is one turn together with any piped input",
    )
    options.complete_models(words)
    inference.add_model(parser)
    parser.add_argument(
        "-cnv",
        "--conversation",
        action="store_true",
        help="chat, which is the default without a question, -p and --; piped input is one turn a line",
    )
    parser.add_argument(
        "-p",
        "--prompt",
        type=engine_arguments.text,
        metavar="TEXT",
        help="the text to continue or embed; with -cnv, a question or --each-line, the system prompt",
    )
    parser.add_argument(
        "-f",
        "--file",
        type=options.path,
        action="append",
        default=[],
        help="put this text file before the question; repeatable",
    )
    parser.add_argument(
        "--each-line", action="store_true", help="answer each line of the input on its own, with one line"
    )
    parser.add_argument("--json", action="store_true", help="print a JSON record for each answer")
    constraints.add_constraints(parser)
    parser.add_argument(
        "-n",
        "--n-predict",
        type=options.whole_number(-2),
        metavar="N",
        help=f"tokens in an answer; default: {DEFAULT_COMPLETION_TOKENS} for -p, or else -1 (no limit), as "
        "also for a model that thinks",
    )
    inference.add_settings(parser)
    sampling.add_sampling(parser)


def main(args: Namespace, reporter: RichReporter) -> None:
    engine_arguments.check(args)
    home = Home.find()
    question = _take_words(home, args)
    if args.each_line and args.conversation:
        args.parser.error("--each-line answers each line on its own, and -cnv as one chat; give one of them")
    if args.file and args.prompt is not None and not (question or args.conversation or args.each_line):
        args.parser.error("-f goes with a question, and -p is a text to continue; leave out the word -p")
    asks = question is not None or bool(args.file)
    attached = scripts.attachments(args.file, asks and not (args.each_line or args.conversation))
    turn = scripts.joined(*attached, question)
    if asks and not turn:
        args.parser.error("the question is empty")

    chosen = inference.choose(home, args, reporter)
    if embeds(chosen.model):
        _embed(home, args, chosen, asks, reporter)
    else:
        _generate(home, args, chosen, turn, reporter)


def _take_words(home: Home, args: Namespace) -> str | None:
    """Move a model among them to -m, and return the question."""
    words = list(args.words)
    if args.model is None and words and may_name_a_model(home, words[0]):
        args.model = words.pop(0)
    if len(words) > 1 and args.model is None:
        args.parser.error(f"{words[0]!r} is no model; put a question in quotes")
    return " ".join(words) if words else None


def _only_for_server(args: Namespace, asks: bool) -> dict[str, bool]:
    given = {"--each-line": args.each_line, "--json": args.json, "--stop": bool(args.stop)}
    return {
        "the question": asks,
        "--schema": args.schema is not None,
        "--choices": bool(args.choices),
    } | given


def _embed(home: Home, args: Namespace, chosen: inference.Chosen, asks: bool, reporter: RichReporter) -> None:
    how = "give the text with -p, or pipe in one text a line"
    given = {"-cnv": args.conversation, "the sampling flags": bool(sampling.engine_flags(args))}
    unwanted = (
        given | _only_for_server(args, asks) | {"--json": False, "--each-line": False}
    )  # as it is anyway
    inference.refuse_for_embeddings(args, chosen.model, unwanted | {"--lora": bool(args.lora)}, how)
    if args.prompt == "" or (args.prompt is None and not args.passed_on and os.isatty(0)):
        args.parser.error(f"{chosen.model.path.name} is an embedding model, and has no text; {how}")
    inference.prepare(home, args, chosen, [EMBEDDING_TOOL], reporter)
    limit = Sizes(args.ctx_size or trained_tokens(chosen.model), 1)  # only what a text needs is allocated
    embed(home, inference.settings(home, args, chosen, limit, reporter), args.prompt, reporter)


def _generate(
    home: Home, args: Namespace, chosen: inference.Chosen, turn: str, reporter: RichReporter
) -> None:
    is_script = args.each_line or (bool(turn) and not args.conversation)
    is_bare = args.prompt is None and not args.passed_on  # which may hold a prompt
    chat = is_script or args.conversation or is_bare
    if args.each_line and (given := value_of(_CONTEXT, args.passed_on)) is not None:
        args.parser.error(f"llama.cpp would share -c {given} among the lines, so give -c before the --")
    args.passed_on = [*sampling.engine_flags(args), *args.passed_on]
    passed = sort_out(args.passed_on)
    elsewhere = passed.needs_completion(chat) or passed.switches.get("chat", chat) != chat
    if passed.switches.get("chat") and not (passed.only_there or args.prompt):
        chat, elsewhere = True, False
    if elsewhere and (flags := [flag for flag, used in _only_for_server(args, bool(turn)).items() if used]):
        args.parser.error(f"the arguments after -- need llama-completion, so leave out {' and '.join(flags)}")

    inference.prepare(home, args, chosen, [COMPLETION if elsewhere else SERVER], reporter)
    on_workers = bool(chosen.workers)
    if args.each_line:
        at_once = value_of(("-np", "--parallel"), args.passed_on)
        sizes = server_sizes(chosen.model, args.ctx_size, int(at_once) if at_once else None, on_workers)
    else:
        sizes = run_sizes(chosen.model, args.ctx_size, on_workers)
    settings = inference.settings(home, args, chosen, sizes, reporter)
    if chat and not settings.model.has_chat_template:
        reporter.warn("this model has no chat template, so it may be a base model; try -p without -cnv")
    if settings.context > settings.trained_tokens:
        reporter.warn(
            f"this model was trained on {settings.trained_tokens} tokens, and loses its way past them"
        )
    wanted = Generation(args.prompt, chat, args.n_predict)
    if elsewhere:
        if not chat and args.prompt and os.isatty(1):
            print(args.prompt, end="", file=sys.stderr, flush=True)  # so that the text reads on from it
        return generate(home, settings, wanted, reporter)

    serving = Serving(max(-1, wanted.limit(settings)), sizes.conversations, checkpoints=sizes.checkpoints)
    with private_server(
        home, _for_server(settings, passed, chat), replace(serving, past_training=True), reporter
    ) as server:
        session = Session(home, args, passed, server, reporter)
        if args.each_line:
            session.answer_each_line(turn, sizes.conversations)
        elif is_script:
            session.answer(turn)
        elif chat:
            session.chat(turn)
        else:
            session.continue_prompt()


def _for_server(settings: Inference, passed: PassedOn, chat: bool) -> Inference:
    # llama.cpp parses a template even when it has no use for one, and ends on any that it cannot parse.
    return replace(settings, extra=[*["--chat-template", "chatml"] * (not chat), *passed.for_server])
