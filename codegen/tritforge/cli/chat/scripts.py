"""Answers for programs: to one question, to a prompt, or to each line of the input."""

import io
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import nullcontext, suppress
from dataclasses import replace
from queue import Empty, Queue
from threading import Thread

from tritforge.cli import streams
from tritforge.cli.chat.display import Display, ctrl_c_stops_only_this, record_of, why_short
from tritforge.errors import EngineError
from tritforge.host import advice
from tritforge.host.progress import Reporter
from tritforge.requests.documents import begins_picture_or_pdf, is_picture_or_pdf
from tritforge.requests.errors import AnswerError, TooLongError
from tritforge.requests.reasoning import why_closed
from tritforge.requests.replies import Reply
from tritforge.requests.request import Request
from tritforge.runs.attachments import MOST_FILE_BYTES, Attachment, Item, content_of
from tritforge.runs.client import Client
from tritforge.runs.conversation import Conversation
from tritforge.runs.embedding import Embedder
from tritforge.runtime.engine import Json


def piped_input() -> Attachment | str:
    if not sys.stdin or os.isatty(0):
        return ""
    with os.fdopen(0, "rb", closefd=False) as source:
        start = source.read(streams.MOST_INPUT_BYTES + 1)
        if is_picture_or_pdf(start):
            return Attachment(None, start + source.read(MOST_FILE_BYTES + 1 - len(start)))
    return streams.text_of(start, "the input")


def _input_lines() -> Iterator[str | EngineError]:
    """Standard input's lines without their ends, with a fault in place of any that is not text."""
    if sys.stdin is None:
        return
    # Not sys.stdin, whose lock Python needs at exit, when a thread may still be waiting here.
    with os.fdopen(0, "rb", closefd=False) as source:
        if begins_picture_or_pdf(source.peek()):
            raise EngineError(
                "the input is a picture or a PDF, and not lines of text",
                remedy=f"ask about it with {advice.command('run', '-f', 'FILE', 'QUESTION')}",
            )
        # Latin-1 keeps every byte, so that one wrong line does not spoil the next.
        for number, line in enumerate(io.TextIOWrapper(source, "latin-1"), 1):
            if (text := streams.decode(line.encode("latin-1"))) is None:
                yield EngineError(
                    f"line {number} of the input is not UTF-8 text", remedy=streams.SAVE_AS_UTF_8
                )
            else:
                yield text.removesuffix("\n")


def question(text: str, attached: Sequence[Item] = ()) -> Json:
    return {"role": "user", "content": content_of([*attached, text]) if attached else text}


def continue_prompt(client: Client, request: Request, display: Display) -> None:
    reply = Reply()
    display.show(client.answer(request, reply), reply)
    if not reply.prompt_tokens:
        raise EngineError("there is no text to continue", remedy="give some with -p")
    display.finish(reply)
    if reply.stop == "context":
        display.reporter.warn(f"the text filled the context of {client.run.room} tokens; raise -c for more")


def take_turn(chat: Conversation, turn: Json, display: Display, in_chat: bool) -> Reply:
    reply = Reply()
    if not chat.client.engine.is_running:
        display.reporter.warn(f"{chat.client.engine.failure().cause}, and is started again")
        chat.client.restart()
    with ctrl_c_stops_only_this() if in_chat else nullcontext():
        display.show(chat.answer(turn, reply), reply)
    if not (display.waits and reply.stop == "interrupted" and not display.as_json):
        display.finish(reply)
    for why in _warnings(chat, reply):
        display.reporter.warn(why)
    return reply


def _warnings(chat: Conversation, reply: Reply) -> Iterator[str]:
    run, limit = chat.client.run, chat.client.limits.answer
    return filter(None, [why_closed(chat.settings, run, reply), why_short(reply, run.room, limit)])


def chat_by_line(chat: Conversation, display: Display, unescape: Callable[[str], str]) -> None:
    for line in _input_lines():
        if isinstance(line, EngineError):
            raise line
        if line.strip(" \t"):
            take_turn(chat, question(unescape(line)), display, in_chat=True)


def embed_each_line(embedder: Embedder, reporter: Reporter) -> None:
    failed = []
    for number, line in enumerate(_input_lines(), 1):
        fault, vector = line if isinstance(line, EngineError) else None, ""
        if isinstance(line, str) and line.strip():
            try:
                vector = json.dumps(embedder.embed(line))
            except TooLongError as error:
                fault = error
        if fault:
            failed.append(number)
            reporter.warn(f"line {number} has no answer: {fault}")
        streams.write(vector + "\n")
    _require_none(failed)


def answer_each_line(empty: Conversation, start: Sequence[Item], display: Display) -> None:
    """A line that cannot be answered still gets its line, so that the rest stay in step."""
    failed = []
    # With the break after it, the question cannot be found again within a line.
    if not (content := content_of(start)):
        last = (empty.system or {}).get("content", "").strip()
    else:
        last = content if isinstance(content, str) else content[-1].get("text", "")
        last += "\n\n" if last else ""
    shared = [*empty.settings.shared, last] if last else [last]
    empty = replace(empty, settings=replace(empty.settings, shared=shared, rest_is_used_once=True))
    for number, result in enumerate(_answers(empty, start), 1):
        if isinstance(result, EngineError):
            failed.append(number)
            display.reporter.warn(f"line {number} has no answer: {result}")
            record = record_of(Reply()) | {"stop": "error", "error": str(result)}
            streams.write((json.dumps(record) if display.as_json else "") + "\n")
            continue
        display.finish(result, one_line=True)
        for why in _warnings(empty, result):
            display.reporter.warn(f"line {number}: {why}")
    _require_none(failed)


def _require_none(failed: Sequence[int]) -> None:
    if failed:
        raise EngineError(
            f"{len(failed)} of the lines got no answer, the first being line {failed[0]}",
            remedy="see the warnings",
        )


def _answers(empty: Conversation, start: Sequence[Item]) -> Iterator[Reply | EngineError]:
    """In the order of the input's lines, of which several are answered at once."""

    def answer(line: str | EngineError) -> Reply | EngineError:
        if isinstance(line, EngineError):
            return line
        reply = Reply(stop="end")
        try:
            if line.strip():
                list(replace(empty, turns=[]).answer(question(line, start), reply))
        except (TooLongError, AnswerError) as error:
            return error
        return reply

    at_once = empty.client.run.parallel
    pool = ThreadPoolExecutor(at_once)
    waiting: Queue[Future[Reply | EngineError] | None] = Queue(8 * at_once)

    def read() -> None:
        try:
            for line in _input_lines():
                waiting.put(pool.submit(answer, line))
        except (OSError, EngineError, RuntimeError) as error:  # unreadable input, or the run is over
            failure: Future[Reply | EngineError] = Future()
            failure.set_exception(error)
            waiting.put(failure)
        waiting.put(None)

    Thread(target=read, daemon=True).start()
    try:
        yield from iter(lambda: _next(waiting), None)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _next(waiting: "Queue[Future[Reply | EngineError] | None]") -> Reply | EngineError | None:
    """In short waits, which Ctrl-C can end on Windows too."""
    while True:
        with suppress(Empty):
            future = waiting.get(timeout=0.5)
            while future and wait([future], 0.5).not_done:
                pass
            return future.result() if future else None
