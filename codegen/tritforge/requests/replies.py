"""An answer, put together from the engine's events."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tritforge.runtime.engine import Json
from tritforge.runtime.run import CLOSING_WORDS

Stop = Literal["end", "tool_calls", "length", "context", "interrupted"]
_STOPS: dict[str | None, Stop] = {"stop": "end", "length": "length", "tool_calls": "tool_calls"}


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
    is_streamed: bool = False

    @property
    def message(self) -> Json:
        """As the conversation keeps it. A template can drop earlier reasoning only if it gets it apart."""
        more = {"reasoning_content": self.reasoning, "tool_calls": self.tool_calls}
        return {"role": "assistant", "content": self.text} | {key: more[key] for key in more if more[key]}

    @property
    def reasoning_closed(self) -> bool:
        """By the engine, and not by the model."""
        return self.reasoning.rstrip().endswith(CLOSING_WORDS)

    @property
    def is_cut_short(self) -> bool:
        return self.stop not in ("end", "tool_calls")

    def take(self, event: Json) -> Piece:
        """An event of a stream, or a whole answer, with one choice. Return what is new in it."""
        if timings := event.get("timings"):
            self.cached_tokens, self.answer_tokens = max(0, timings["cache_n"]), timings["predicted_n"]
            self.prompt_tokens = self.cached_tokens + timings["prompt_n"]
            self.prompt_seconds = round((timings["prompt_ms"] or 0) / 1000, 4)
            self.answer_seconds = round((timings["predicted_ms"] or 0) / 1000, 4)
        if progress := event.get("prompt_progress"):
            self.prompt_tokens, self.cached_tokens = progress["total"], (cached := progress["cache"])
            piece = self.take_choice(event["choices"][0]) if event.get("choices") else Piece()
            return piece._replace(read=(progress["processed"] - cached, progress["total"] - cached))
        if "choices" in event:
            return self.take_choice(event["choices"][0]) if event["choices"] else Piece()
        if event.get("stop"):  # llama.cpp's own /completion
            self.stop = "length" if event.get("stop_type") == "limit" else "end"
        self.text += (text := event.get("content", ""))
        return Piece(text)

    def take_choice(self, choice: Json) -> Piece:
        self.stop = _STOPS.get(choice.get("finish_reason"), self.stop)
        self.is_streamed = "delta" in choice
        new = choice.get("delta") or choice.get("message") or {"content": choice.get("text")}
        for part in new.get("tool_calls", ()):
            if (at := part.get("index", len(self.tool_calls))) == len(self.tool_calls):
                function = {"name": "", "arguments": ""}
                self.tool_calls.append({"id": "", "type": "function", "function": function})
            self.tool_calls[at]["id"] += part.get("id", "")
            for key, more in part.get("function", {}).items():
                self.tool_calls[at]["function"][key] += more
        piece = Piece(new.get("content") or "", new.get("reasoning_content") or "")
        self.text += piece.text
        self.reasoning += piece.reasoning
        return piece
