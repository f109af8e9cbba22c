"""Answers for programs: to one question, to a prompt, or to each line of the input."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import nullcontext, suppress
from pathlib import Path
from queue import Empty, Queue
from threading import Thread

from tritforge.cli.talking.display import Display, ctrl_c_stops_only_this, record_of, why_short
from tritforge.errors import EngineError
from tritforge.runtime import streams
from tritforge.runtime.answers import Asker, Reply, TooLongError
from tritforge.runtime.conversation import Conversation

MOST_INPUT_BYTES = 16 << 20  # several times the longest context


def read_text(file: Path | None) -> str:
    """A file, or with None standard input."""
    with file.open("rb") if file else os.fdopen(0, "rb", closefd=False) as source:
        data = source.read(MOST_INPUT_BYTES + 1)
    name = file or "the input"
    if len(data) > MOST_INPUT_BYTES:
        raise EngineError(
            f"{name} is over {MOST_INPUT_BYTES >> 20} MB, which no context holds", remedy="split it"
        )
    if (text := streams.decode(data)) is None:
        raise EngineError(f"{name} is not UTF-8 text", remedy=streams.SAVE_AS_UTF_8)
    return text.replace("\r\n", "\n").rstrip("\n")


def attachments(files: Sequence[Path], with_input: bool) -> list[str]:
    """Files are named where there are several, so that a question can tell them apart."""
    texts = [f"{file.name}:\n" * (len(files) > 1) + read_text(file) for file in files]
    return texts + ([read_text(None)] if with_input and sys.stdin and not os.isatty(0) else [])


def joined(*parts: str | None) -> str:
    return "\n\n".join(part.strip("\n") for part in parts if part and part.strip())


def continue_prompt(asker: Asker, prompt: str, display: Display) -> None:
    reply = Reply()
    display.show(asker.complete(prompt, reply), reply)
    if not reply.prompt_tokens:
        raise EngineError("there is no text to continue", remedy="give some with -p")
    display.finish(reply)
    if reply.stop == "context":
        display.reporter.warn(
            f"the text filled the context of {asker.server.inference.room} tokens; raise -c for more"
        )


def take_turn(
    chat: Conversation, text: str, display: Display, in_chat: bool, limit_flag: str = "-n"
) -> Reply:
    reply = Reply()
    with ctrl_c_stops_only_this() if in_chat else nullcontext():
        display.show(chat.answer(text, reply), reply)
    display.finish(reply)
    if why := why_short(reply, chat.asker.server.inference.room, limit_flag):
        display.reporter.warn(why)
    return reply


def answer_each_line(
    new_chat: Callable[[], Conversation], start: str, at_once: int, display: Display
) -> None:
    """A line that cannot be answered still gets its line, so that the rest stay in step."""

    def answer(line: str | EngineError) -> Reply | EngineError:
        if isinstance(line, EngineError):
            return line
        reply = Reply(stop="end")
        try:
            list(new_chat().answer(joined(start, line), reply) if line.strip() else ())
        except TooLongError as error:
            return error
        return reply

    pool, room = ThreadPoolExecutor(at_once), new_chat().asker.server.inference.room
    waiting: Queue[Future[Reply | EngineError] | None] = Queue(8 * at_once)

    def read() -> None:
        try:
            for line in streams.input_lines():
                waiting.put(pool.submit(answer, line))
        except (OSError, RuntimeError) as error:  # unreadable input, or the run is over
            failure: Future[Reply | EngineError] = Future()
            failure.set_exception(error)
            waiting.put(failure)
        waiting.put(None)

    Thread(target=read, daemon=True).start()
    failed = []
    try:
        for number, result in enumerate(iter(lambda: _next(waiting), None), 1):
            if isinstance(result, EngineError):
                failed.append(number)
                display.reporter.warn(f"line {number} has no answer: {result}")
                record = record_of(Reply()) | {"stop": "error", "error": str(result)}
                streams.write(json.dumps(record) * display.as_json + "\n")
                continue
            display.finish(result, one_line=True)
            if why := why_short(result, room):
                display.reporter.warn(f"line {number}: {why}")
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    if failed:
        raise EngineError(
            f"{len(failed)} of the lines got no answer, the first being line {failed[0]}",
            remedy="see the warnings",
        )


def _next(waiting: "Queue[Future[Reply | EngineError] | None]") -> Reply | EngineError | None:
    """In short waits, which Ctrl-C can end on Windows too."""
    while True:
        with suppress(Empty):
            future = waiting.get(timeout=0.5)
            while future and wait([future], 0.5).not_done:
                pass
            return future.result() if future else None
