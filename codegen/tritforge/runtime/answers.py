"""Asking a private server for text, and putting its stream together."""

import json
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tritforge.errors import EngineError
from tritforge.runtime.private import Json, PrivateServer, RefusedError

Stop = Literal["end", "tool_calls", "length", "context", "interrupted"]


class TooLongError(EngineError):
    """The input does not fit the context. Nothing was evaluated."""


class Piece(NamedTuple):
    text: str = ""
    reasoning: str = ""
    read: tuple[int, int] | None = None  # of the prompt's tokens that were not cached, those done and all


@dataclass
class Reply:
    """An answer, as far as it has come."""

    text: str = ""
    reasoning: str = ""
    tool_calls: list[Json] = field(default_factory=list)
    stop: Stop = "interrupted"
    prompt_tokens: int = 0
    cached_tokens: int = 0
    answer_tokens: int = 0
    prompt_seconds: float = 0.0
    answer_seconds: float = 0.0

    @property
    def message(self) -> Json:
        """As the conversation keeps it. A template can drop earlier reasoning only if it gets it apart."""
        more = {"reasoning_content": self.reasoning, "tool_calls": self.tool_calls}
        return {"role": "assistant", "content": self.text} | {key: more[key] for key in more if more[key]}


@dataclass(frozen=True)
class Asker:
    server: PrivateServer
    settings: Mapping[str, object] = field(default_factory=dict)  # fields of every request
    context_flag: str = "-c"

    def chat(self, messages: Sequence[Mapping[str, object]], reply: Reply) -> Generator[Piece, None, None]:
        return self._follow("/v1/chat/completions", {"messages": messages}, reply)

    def complete(self, prompt: str, reply: Reply) -> Generator[Piece, None, None]:
        return self._follow("/completion", {"prompt": prompt}, reply)

    def _follow(self, path: str, body: Json, reply: Reply) -> Generator[Piece, None, None]:
        try:
            with closing(
                self.server.stream(path, {**self.settings, **body, "return_progress": True})
            ) as events:
                for event in events:
                    piece = _take(event, reply)
                    reply.text += piece.text
                    reply.reasoning += piece.reasoning
                    if any(piece):
                        yield piece
        except RefusedError as refusal:
            raise self.explained(refusal) from None
        if reply.stop == "length" and reply.prompt_tokens + reply.answer_tokens >= self.server.inference.room:
            reply.stop = "context"

    def too_long(self, tokens: int, context: int) -> TooLongError:
        cause = f"the input takes {tokens} tokens and the context holds {context}"
        return TooLongError(cause, remedy=f"raise {self.context_flag} or shorten it")

    def explained(self, refusal: RefusedError) -> EngineError:
        if refusal.said.get("type") == "exceed_context_size_error":
            return self.too_long(refusal.said["n_prompt_tokens"], refusal.said["n_ctx"])
        if "chat template refused" in refusal.cause:
            remedy = "leave out the system prompt, or give another template with -- --chat-template-file FILE"
            return EngineError(refusal.cause, remedy=remedy)
        if fault := refusal.cause.partition("JSON schema error ")[2]:  # llama.cpp blames the template for it
            return EngineError(f"the JSON schema is wrong {fault}", remedy="correct the schema")
        return refusal


def _take(event: Json, reply: Reply) -> Piece:
    if timings := event.get("timings"):
        reply.cached_tokens, reply.answer_tokens = max(0, timings["cache_n"]), timings["predicted_n"]
        reply.prompt_tokens = reply.cached_tokens + timings["prompt_n"]
        reply.prompt_seconds = round((timings["prompt_ms"] or 0) / 1000, 4)
        reply.answer_seconds = round((timings["predicted_ms"] or 0) / 1000, 4)
    if progress := event.get("prompt_progress"):
        return Piece(read=(progress["processed"] - progress["cache"], progress["total"] - progress["cache"]))
    if "choices" not in event:
        if event.get("stop"):
            reply.stop = "length" if event["stop_type"] == "limit" else "end"
        return Piece(event.get("content", ""))
    choice = event["choices"][0] if event["choices"] else {}
    reasons: dict[str, Stop] = {"stop": "end", "length": "length", "tool_calls": "tool_calls"}
    reply.stop = reasons.get(choice.get("finish_reason", ""), reply.stop)
    delta = choice.get("delta", {})
    for part in delta.get("tool_calls", ()):
        if part["index"] == len(reply.tool_calls):
            reply.tool_calls.append({"id": "", "type": "function", "function": {"name": "", "arguments": ""}})
        call = reply.tool_calls[part["index"]]
        call["id"] += part.get("id", "")
        for key, more in part.get("function", {}).items():
            call["function"][key] += more
    return Piece(delta.get("content") or "", delta.get("reasoning_content") or "")


def one_of(choices: Sequence[str]) -> str:
    """A grammar. Its strings have JSON's escapes."""
    return "root ::= " + " | ".join(json.dumps(choice, ensure_ascii=False) for choice in choices)
