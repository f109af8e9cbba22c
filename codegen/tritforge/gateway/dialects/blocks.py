"""An answer as a run of blocks, which is how Responses and Messages both see it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from tritforge.gateway.dialects.base import Dialect
from tritforge.requests.replies import Reply
from tritforge.runtime.engine import Json
from tritforge.runtime.run import Run


@dataclass
class Block:
    kind: Literal["reasoning", "text", "call"]
    index: int
    call: Json  # in OpenAI's form; empty for the other kinds
    text: str = ""  # a call's is its arguments


class BlockDialect(Dialect):
    def __init__(self, body: Json, run: Run) -> None:
        super().__init__(body, run)
        self.reply, self.stop_text = Reply(), ""
        self.blocks: list[Block] = []
        self.has_started = False

    def started(self) -> Iterator[str]:
        raise NotImplementedError

    def still_working(self) -> str:
        raise NotImplementedError

    def opened(self, block: Block) -> Iterator[str]:
        raise NotImplementedError

    def grown(self, block: Block, text: str) -> Iterator[str]:
        raise NotImplementedError

    def closed(self, block: Block) -> Iterator[str]:
        raise NotImplementedError

    def ended(self) -> Iterator[str]:
        raise NotImplementedError

    def answer(self) -> Json:
        raise NotImplementedError

    def whole(self, answer: Any) -> Json:
        list(self.parts(answer))
        self.finish(self.reply)
        return self.answer()

    def parts(self, event: Json) -> Iterator[str]:
        piece = self.reply.take(event)
        self.stop_text = event.get("__verbose", {}).get("stopping_word", self.stop_text)
        if piece.read or not self.has_started:
            yield self.ping()
        yield from self._add("reasoning", piece.reasoning, {})
        yield from self._add("text", piece.text, {})
        for call in self.reply.tool_calls:
            sent = sum(len(block.text) for block in self.blocks if block.call is call)
            yield from self._add("call", call["function"]["arguments"][sent:], call)

    def ping(self) -> str:
        """Clients with a limit on idleness count events, and not comments."""
        had_started, self.has_started = self.has_started, True
        return self.still_working() if had_started else "".join(self.started())

    def last_parts(self) -> Iterator[str]:
        self.finish(self.reply)
        if self.blocks:
            yield from self.closed(self.blocks[-1])
        yield from self.ended()

    def _add(self, kind: Literal["reasoning", "text", "call"], text: str, call: Json) -> Iterator[str]:
        is_new_call = bool(call) and all(block.call is not call for block in self.blocks)
        if is_new_call or (text and not (self.blocks and self.blocks[-1].kind == kind)):
            if self.blocks:
                yield from self.closed(self.blocks[-1])
            self.blocks.append(Block(kind, len(self.blocks), call))
            yield from self.opened(self.blocks[-1])
        if text:
            self.blocks[-1].text += text
            yield from self.grown(self.blocks[-1], text)
