"""A chat's turns, kept within the context."""

from bisect import bisect_left
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from tritforge.host.progress import Reporter
from tritforge.requests.errors import AnswerError, TooLongError
from tritforge.requests.replies import Piece, Reply
from tritforge.requests.request import Request
from tritforge.runs.client import Client
from tritforge.runtime.engine import Json

_FRAME_TOKENS = 64  # more than a template puts around a turn


@dataclass
class Conversation:
    client: Client
    settings: Request  # of every turn
    reporter: Reporter
    system: Json | None = None  # the message
    turns: list[Json] = field(default_factory=list)
    first_kept: int = 0  # the turns before it no longer fit, and are only saved
    tokens: int | None = None  # of the last prompt and answer, if nothing has changed since

    @property
    def messages(self) -> list[Json]:
        return self._after_system(self.turns)

    def set_system(self, text: str | None) -> None:
        self.system, self.tokens = {"role": "system", "content": text} if text else None, None

    def restart(self, messages: Sequence[Json]) -> None:
        has_system = bool(messages) and messages[0]["role"] == "system"
        self.system = messages[0] if has_system else None
        self.turns, self.first_kept, self.tokens = list(messages[has_system:]), 0, None

    def answer(self, question: Json, reply: Reply) -> Generator[Piece, None, None]:
        """A turn that is refused leaves no trace. An answer that is broken off is kept as far as it came."""
        turns = [*self.turns, question]
        first = self._first_that_fits(turns)
        request = self._request(turns[first:])
        if self.client.run.verbose:
            self.reporter.log(f"prompt ids: [ {', '.join(map(str, self.client.prompt_ids(request)))} ]\n")
        is_refused = False
        try:
            yield from self.client.answer(request, reply)
        except AnswerError:
            is_refused = True
            raise
        finally:
            if not is_refused and (reply.text or reply.reasoning or reply.stop != "interrupted"):
                self.turns, self.first_kept = [*turns, reply.message], first
                self.tokens = (
                    None if reply.stop == "interrupted" else reply.prompt_tokens + reply.answer_tokens
                )

    def _after_system(self, turns: list[Json]) -> list[Json]:
        return [self.system, *turns] if self.system else turns

    def _request(self, turns: list[Json]) -> Request:
        return replace(self.settings, messages=self._after_system(turns))

    def _first_that_fits(self, turns: list[Json]) -> int:
        """When an answer would have under a quarter of the context, old turns go until it has half, so
        that the cache is not rebuilt at every turn from then on."""
        room, first, last = self.client.run.room, self.first_kept, len(turns) - 1
        content = turns[-1]["content"]
        added = len(content.encode()) + _FRAME_TOKENS if isinstance(content, str) else room
        if first == last or (self.tokens and self.tokens + added <= room * 3 // 4):  # spares a request
            return first
        starts = [at for at in range(last, first, -1) if turns[at]["role"] == "user"] + [first]

        @cache
        def size(start: int) -> int:
            try:
                return len(self.client.prompt_ids(self._request(turns[start:])))
            except TooLongError as error:  # by its pictures alone
                return max(error.tokens, room)

        # From the newest turn backwards, since a long conversation is slow to render whole.
        count = 1
        while size(starts[count - 1]) <= room * 3 // 4:
            if count == len(starts):
                return first
            count = min(4 * count, len(starts))
        if size(last) >= room:
            raise self.client.limits.too_long(size(last), room)
        self.reporter.warn(
            f"the oldest turns were dropped to fit {room} tokens of context; raise -c to keep more"
        )
        fitting = bisect_left(starts, room // 2 + 1, hi=count, key=size)
        return starts[max(0, fitting - 1)]
