"""A chat's turns, kept within the context."""

import json
import shutil
from collections.abc import Generator
from dataclasses import dataclass, field
from pathlib import Path

from tritforge.errors import EngineError
from tritforge.host.files import replacing
from tritforge.host.progress import Reporter
from tritforge.runtime.answers import Asker, Piece, Reply
from tritforge.runtime.private import Json, RefusedError, prompt_ids

_MOST_SAVED_BYTES = 64 << 20


@dataclass
class Conversation:
    asker: Asker
    reporter: Reporter
    system: str | None = None
    shows_ids: bool = False
    turns: list[Json] = field(default_factory=list)
    first_kept: int = 0  # the turns before it no longer fit, and are only saved
    tokens: int | None = None  # of the last prompt and answer, if nothing has changed since

    def messages(self, turns: list[Json]) -> list[Json]:
        return [{"role": "system", "content": self.system}] * bool(self.system) + turns

    def restart(self, turns: list[Json]) -> None:
        self.turns, self.first_kept, self.tokens = turns, 0, None

    def answer(self, text: str, reply: Reply) -> Generator[Piece, None, None]:
        """A turn that is refused leaves no trace. An answer that is broken off is kept as far as it came."""
        turns = [*self.turns, {"role": "user", "content": text}]
        first = self._first_that_fits(turns)
        if self.shows_ids:
            self.reporter.log(f"prompt ids: [ {', '.join(map(str, self._ids(turns[first:])))} ]\n")
        try:
            yield from self.asker.chat(self.messages(turns[first:]), reply)
        finally:
            if reply.text or reply.reasoning or reply.stop != "interrupted":
                self.turns, self.first_kept = [*turns, reply.message], first
            self.tokens = reply.prompt_tokens + reply.answer_tokens if reply.stop != "interrupted" else None

    def _ids(self, turns: list[Json]) -> list[int]:
        try:
            return prompt_ids(self.asker.server, self.messages(turns), **self.asker.settings)
        except RefusedError as refusal:
            raise self.asker.explained(refusal) from None

    def _first_that_fits(self, turns: list[Json]) -> int:
        """When an answer would have under a quarter of the context, old turns go until it has half, so
        that the cache is not rebuilt at every turn from then on."""
        room, first, last = self.asker.server.inference.room, self.first_kept, len(turns) - 1
        most = self.tokens and self.tokens + len(turns[-1]["content"].encode()) + 64  # spares a request
        if first == last or (most or room) <= room * 3 // 4 or len(self._ids(turns[first:])) <= room * 3 // 4:
            return first
        if (alone := len(self._ids(turns[last:]))) >= room:
            raise self.asker.too_long(alone, room)
        for start in range(first + 1, last + 1):
            if turns[start]["role"] == "user" and (
                start == last or len(self._ids(turns[start:])) <= room // 2
            ):
                break
        self.reporter.warn(
            f"the oldest turns were dropped to fit {room} tokens of context; raise -c to keep more"
        )
        return start

    def save(self, path: Path) -> None:
        if not (messages := self.messages(self.turns)):
            raise EngineError("there is nothing to save", remedy="ask something first, or use /load")
        if path.exists() and _read_messages(path) is None:
            raise EngineError(
                f"{path} is not a saved chat, and would be overwritten", remedy="give another name"
            )
        with replacing(path) as partial:
            partial.touch()
            if path.exists():
                shutil.copymode(path, partial)
            partial.write_text(json.dumps(messages, indent=2, ensure_ascii=False) + "\n", "utf-8")

    def load(self, path: Path) -> None:
        if (messages := _read_messages(path)) is None:
            raise EngineError(
                f"{path} is not a saved chat",
                remedy=f"give under {_MOST_SAVED_BYTES >> 20} MB of JSON that lists messages, each with the "
                "role system, user or assistant, and text as its content",
            )
        has_system = bool(messages) and messages[0]["role"] == "system"
        self.system = messages[0]["content"] if has_system else None
        self.restart(messages[has_system:])


def _read_messages(path: Path) -> list[Json] | None:
    if path.stat().st_size > _MOST_SAVED_BYTES or not path.is_file():
        return None
    try:
        messages = json.loads(path.read_bytes())
        return list(map(_message, messages)) if isinstance(messages, list) else None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None


def _message(saved: Json) -> Json:
    role, content = saved["role"].lower(), saved["content"]
    if role not in ("system", "user", "assistant"):
        raise ValueError(role)
    message = {
        "role": role,
        "content": "".join(p["text"] for p in content) if isinstance(content, list) else content,
    }
    message |= {"reasoning_content": saved["reasoning_content"]} if saved.get("reasoning_content") else {}
    return {key: text.encode().decode() for key, text in message.items()}  # which only sound text survives
