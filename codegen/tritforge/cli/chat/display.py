"""Showing an answer as it comes: its text on standard output, and all else on standard error."""

import json
import os
import signal
import sys
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass

from tritforge.cli import streams
from tritforge.cli.console import RichReporter, console
from tritforge.requests.replies import Piece, Reply

_LONG_PROMPT = 256  # tokens


class _StopAnswer(KeyboardInterrupt):
    """Ctrl-C, as against a signal to end."""


@contextmanager
def ctrl_c_stops_only_this() -> Iterator[None]:
    def stop(number: int, frame: object) -> None:
        raise _StopAnswer

    before = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, before if before == signal.SIG_IGN else stop)
    try:
        with suppress(_StopAnswer):
            yield
    finally:
        signal.signal(signal.SIGINT, before)


@contextmanager
def _without_echo() -> Iterator[None]:
    """Keys that are pressed meanwhile would move the cursor, and so spoil what is redrawn."""
    if sys.platform == "win32" or not os.isatty(0):
        yield
    else:
        import termios

        before = termios.tcgetattr(0)
        termios.tcsetattr(0, termios.TCSANOW, [*before[:3], before[3] & ~termios.ECHO, *before[4:]])
        try:
            yield
        finally:
            termios.tcsetattr(0, termios.TCSANOW, before)


def record_of(reply: Reply) -> dict[str, object]:
    return {
        "text": reply.text,
        "reasoning": reply.reasoning,
        "reasoning_closed": reply.reasoning_closed,
        "stop": reply.stop,
        "prompt_tokens": reply.prompt_tokens,
        "cached_tokens": reply.cached_tokens,
        "answer_tokens": reply.answer_tokens,
        "prompt_seconds": reply.prompt_seconds,
        "answer_seconds": reply.answer_seconds,
    }


def why_short(reply: Reply, room: int, limit_flag: str) -> str | None:
    if reply.stop == "context":
        return f"the answer filled the context of {room} tokens; raise -c for longer ones"
    if reply.stop == "length":
        return (
            f"the answer was cut short after {reply.answer_tokens} tokens; raise {limit_flag} for longer ones"
        )
    return None


@dataclass(frozen=True)
class Display:
    reporter: RichReporter
    as_json: bool = False
    markdown: bool = False
    has_keyboard: bool = False
    waits: bool = False  # for the whole answer, which is shown only once its form has been checked

    def show(self, pieces: Generator[Piece, None, None], reply: Reply) -> None:
        write = streams.write if not (self.as_json or self.waits) else lambda text: None
        with closing(pieces), ExitStack() as reading, ExitStack() as thinking, ExitStack() as writing:
            advance, has_thought, has_written = None, False, False
            for piece in pieces:
                if piece.read and piece.read[1] >= _LONG_PROMPT and self.reporter.is_live:
                    advance = advance or reading.enter_context(self.reporter.bar("Reading the prompt"))
                    advance(*piece.read)
                if piece.reasoning or piece.text:
                    reading.close()
                if piece.reasoning and not self.as_json:
                    if not has_thought:
                        thinking.callback(self.reporter.aside, "\n")
                    self.reporter.aside(piece.reasoning)
                    has_thought = True
                if piece.text:
                    thinking.close()
                    if self.markdown and not has_written:
                        from tritforge.cli.chat.markdown import streamed_markdown  # slow to import

                        writing.enter_context(_without_echo() if self.has_keyboard else nullcontext())
                        write = writing.enter_context(streamed_markdown(console()))
                    write(piece.text)
                    has_written = True

    def finish(self, reply: Reply, one_line: bool = False) -> None:
        """`one_line` is for an answer that has not been shown."""
        if self.as_json:
            streams.write(json.dumps(record_of(reply), ensure_ascii=os.isatty(1)) + "\n")
        elif one_line:
            streams.write(" ".join(filter(None, map(str.strip, reply.text.splitlines()))) + "\n")
        elif self.waits:
            streams.write(reply.text + "\n")
        elif not self.markdown:
            streams.write("\n")
