"""Chat with a model, ask it a question, or continue or embed a text. Arguments after -- go to llama.cpp."""

import json
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from tritforge.cli import engine_flags, options, run_options, streams
from tritforge.cli.chat import forms, sampling, scripts
from tritforge.cli.chat.display import Display
from tritforge.cli.console import RichReporter, console
from tritforge.host import advice
from tritforge.host.outputs import Log
from tritforge.host.paths import Home
from tritforge.host.progress import SILENT
from tritforge.requests.pictures import Picture
from tritforge.requests.reading import read_schema
from tritforge.requests.request import Request
from tritforge.runs.attachments import Attachment, Item, content_of, pieces_of
from tritforge.runs.client import Client, LimitNames
from tritforge.runs.conversation import Conversation
from tritforge.runs.embedding import Embedder
from tritforge.runs.plan import plan_run
from tritforge.runtime.encoder import picture_cap
from tritforge.runtime.run import NO_LIMIT, Run, RunOptions
from tritforge.runtime.sizing import USUAL_TOKEN_BYTES, Job
from tritforge.runtime.traits import embeds, trained_tokens
from tritforge.store.naming import may_name_a_model

EXAMPLE = 'Falcon-E-1B "Summarise this" < notes.txt'

_COMPLETION_TOKENS = 128


def add_arguments(parser: ArgumentParser) -> None:
    words = parser.add_argument(
        "words",
        nargs="*",
        type=engine_flags.text,
        metavar="[MODEL] QUESTION",
        help="a model, as for -m; and a question, which is one turn together with any piped input",
    )
    options.complete_models(words)
    run_options.add_model(parser)
    parser.add_argument(
        "-cnv",
        "--conversation",
        action="store_true",
        help="chat, which is the default without a question and -p; piped input is one turn a line",
    )
    parser.add_argument(
        "-p",
        "--prompt",
        type=engine_flags.text,
        metavar="TEXT",
        help="the text to continue or embed; with -cnv, a question or --each-line, the system prompt",
    )
    parser.add_argument(
        "-f",
        "--file",
        type=options.path,
        action="append",
        default=[],
        help="put this text, picture or PDF before the question; repeatable",
    )
    parser.add_argument(
        "--each-line", action="store_true", help="answer each line of the input on its own, with one line"
    )
    parser.add_argument("--json", action="store_true", help="print a JSON record for each answer")
    forms.add_forms(parser)
    parser.add_argument(
        "-n",
        "--n-predict",
        type=options.whole_number(-2),
        metavar="N",
        help=f"tokens in an answer; default: {_COMPLETION_TOKENS} for -p, or else -1 (no limit), as "
        "also for a model that thinks",
    )
    run_options.add_settings(parser)
    sampling.add_sampling(parser)


def main(args: Namespace, reporter: RichReporter) -> None:
    home, flags = Home.find(), list(args.engine_flags)
    question = _take_words(home, args)
    engine_flags.refuse_for_run(home, args, flags)
    unescape = engine_flags.take_escape(flags)
    schema = engine_flags.take_schema(args.parser, flags)
    args.schema = schema if args.schema is None and not args.choices else args.schema
    args.prompt, question = args.prompt and unescape(args.prompt), question and unescape(question)
    args.stop = [*args.stop, *map(unescape, engine_flags.take_stops(flags))]
    if args.each_line and args.conversation:
        args.parser.error("--each-line answers each line on its own, and -cnv as one chat; give one of them")
    if args.file and args.prompt is not None and not (question or args.conversation or args.each_line):
        args.parser.error("-f goes with a question, and -p is a text to continue; leave out the word -p")
    asks = question is not None or bool(args.file)
    chats = asks or args.each_line or args.conversation or args.prompt is None
    wanted = _options(args, flags, chats)
    files: list[Attachment | str] = list(map(Attachment.read, args.file))
    if asks and not (args.each_line or args.conversation) and (piped := scripts.piped_input()):
        files.append(piped)
    # Files are read as if the model saw, so that one that is wrong costs no download.
    attached = pieces_of(files, picture_cap(flags), SILENT)
    texts = [text for text in attached if isinstance(text, str)]
    pictures = [piece for piece in attached if isinstance(piece, Picture)]
    if asks and not (pictures or content_of([*texts, question])):
        args.parser.error("the question is empty")
    job = Job(
        input_bytes=len(f"{args.prompt or ''}{content_of([*texts, question])}".encode())
        + USUAL_TOKEN_BYTES * sum(picture.tokens for picture in pictures),
        answers_once=(asks or not chats) and not (args.conversation or args.each_line),
        each_line=args.each_line,
    )
    settings = Request(
        stop=args.stop,
        shared=texts,
        choices=args.choices or (),
        schema=None if args.schema is None else read_schema(args.schema),
    )

    wanted = replace(wanted, job=job)
    run = plan_run(home, args.model, wanted, reporter, as_default=True)
    if embeds(run.model):
        return _embed(
            home, args, replace(run, context=wanted.context or trained_tokens(run.model)), asks, reporter
        )
    attached = pieces_of(files, run.picture_tokens if pictures else picture_cap(flags), reporter)
    turn = [piece for piece in (*attached, question) if piece]
    run_options.announce(home, run, reporter)
    display = Display(reporter, as_json=args.json, waits=settings.has_fixed_form)
    if chats:
        _chat(home, args, wanted, run, settings, turn, display, unescape)
    else:
        _continue(home, run, replace(settings, prompt=args.prompt), display)


def _take_words(home: Home, args: Namespace) -> str | None:
    """Move a model among them to -m, and return the question."""
    words = list(args.words)
    if args.model is None and words and may_name_a_model(home, words[0]):
        args.model = words.pop(0)
    if len(words) > 1 and args.model is None:
        args.parser.error(f"{words[0]!r} is no model; put a question in quotes")
    return " ".join(words) if words else None


def _options(args: Namespace, flags: list[str], chats: bool) -> RunOptions:
    wanted = replace(
        run_options.options_of(args, flags, served=False),
        past_training=True,
        chats=chats,
        usual_max_tokens=NO_LIMIT if chats else _COMPLETION_TOKENS,
    )
    return wanted if args.each_line else replace(wanted, parallel=1)


def _continue(home: Home, run: Run, request: Request, display: Display) -> None:
    with closing(Client(home, run, display.reporter)) as client:
        if streams.is_waiting():
            form = advice.command("run", "QUESTION")
            display.reporter.note(f"-p leaves standard input unread; to ask about it, use {form}.")
        if os.isatty(1) and not display.as_json:  # so that the text reads on from it
            print(request.prompt, end="", file=sys.stderr, flush=True)
        scripts.continue_prompt(client, request, display)


def _chat(
    home: Home,
    args: Namespace,
    wanted: RunOptions,
    run: Run,
    settings: Request,
    turn: list[Item],
    display: Display,
    unescape: Callable[[str], str],
) -> None:
    reporter, goes_on = display.reporter, args.conversation or not turn
    is_typed = goes_on and not args.each_line and bool(sys.stdin and sys.stdin.isatty())
    is_read = not (args.each_line or args.json or display.waits) and (is_typed or not goes_on)
    display = replace(display, markdown=is_read and os.isatty(1) and console().is_interactive)
    limits = LimitNames(answer="it with /set n-predict") if is_typed else LimitNames()
    with closing(Client(home, run, reporter, limits)) as client:
        chat = Conversation(client, settings, reporter)
        chat.set_system(args.prompt)
        if args.each_line:
            return scripts.answer_each_line(chat, turn, display)
        if turn:
            scripts.take_turn(chat, scripts.question("", turn), display, in_chat=goes_on)
        if is_typed:
            from tritforge.cli.chat.switching import ModelSwitch
            from tritforge.cli.chat.terminal import TerminalChat  # slow to import

            reporter.note("Ctrl-C stops an answer, Ctrl-D ends the chat, and /help lists the commands.")
            history, models = home.log(Log.CHAT_HISTORY), ModelSwitch(home, wanted, reporter)
            TerminalChat(chat, replace(display, has_keyboard=True), history, models).run(unescape)
        elif goes_on:
            scripts.chat_by_line(chat, display, unescape)


def _embed(home: Home, args: Namespace, run: Run, asks: bool, reporter: RichReporter) -> None:
    how = "give the text with -p, or pipe in one text a line"
    sampled = [vars(args)[setting.field] for setting in sampling.SETTINGS.values() if setting.help]
    given = {
        "-cnv": args.conversation,
        "the sampling flags": any(value is not None for value in [*sampled, args.think]),
        "the question": asks,
        "--schema": args.schema is not None,
        "--choices": bool(args.choices),
        "--stop": bool(args.stop),
        "--lora": bool(args.lora),
    }
    run_options.refuse_for_embeddings(args, run, given, how)
    if args.prompt == "" or (args.prompt is None and os.isatty(0)):
        args.parser.error(f"{run.model.path.name} is an embedding model, and has no text; {how}")
    run_options.announce(home, run, reporter)
    with closing(Embedder(home, replace(run, parallel=1, chats=False), reporter)) as embedder:
        if args.prompt is None:
            scripts.embed_each_line(embedder, reporter)
        else:
            streams.write(json.dumps(embedder.embed(args.prompt)) + "\n")
