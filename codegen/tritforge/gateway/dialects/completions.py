"""OpenAI's completions: the prompt's echo, and log probabilities in the form that completions have them."""

import codecs
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tritforge.gateway.dialects.base import part, refuse_any
from tritforge.gateway.dialects.openai import Relay
from tritforge.requests.errors import RequestError, expected, unsupported
from tritforge.runtime.engine import Json
from tritforge.runtime.run import Run

MOST_ECHOED_ALTERNATIVES = 20


class Alternative(NamedTuple):
    id: int
    piece: bytes
    logprob: float


class Score(NamedTuple):
    logprob: float
    likeliest: tuple[Alternative, ...]

    @classmethod
    def of(cls, entry: Json) -> "Score":
        """From llama.cpp's form."""
        top = (Alternative(one["id"], bytes(one["bytes"]), one["logprob"]) for one in entry["top_logprobs"])
        return cls(entry["logprob"], tuple(top))


@dataclass
class Prompt:
    """One that is echoed."""

    given: str | None  # if it came as text
    ids: list[int]
    pieces: list[bytes]
    scores: list[Score] = field(default_factory=list)  # of each token after the first

    @property
    def text(self) -> str:
        return b"".join(self.pieces).decode(errors="replace") if self.given is None else self.given

    def offsets(self) -> list[int]:
        """A tokenizer may put BOS or a space before a text, and those take up none of it."""
        decoder, offsets, length = codecs.getincrementaldecoder("utf-8")("replace"), [], 0
        for piece in self.pieces:
            offsets.append(length)
            length += len(decoder.decode(piece))
        text = self.text
        added = max(0, b"".join(self.pieces).decode(errors="replace").find(text))
        return [min(max(0, offset - added), len(text)) for offset in offsets]


@dataclass
class _Progress:
    """How far a choice has come, in characters."""

    has_begun: bool = False
    sent: int = 0
    offset: int = 0  # it is ahead of `sent` while text that may begin a stop text is held back


class Completion(Relay):
    engine_route, is_chat = "/v1/completions", False

    def __init__(self, body: Json, run: Run) -> None:
        self.echoes, self.alternatives = _read_echo(body), _read_logprobs(body)
        self.prompts: Sequence[Prompt] = ()  # those to echo, once the engine has read them
        self._progress: dict[int, _Progress] = defaultdict(_Progress)
        super().__init__(body, run)

    @property
    def choices_each(self) -> int:
        count = self.request.extra.get("n_cmpl", self.request.extra.get("n", 1))
        return count if isinstance(count, int) and count > 0 else 1

    def fields(self) -> Json:
        body = self.body
        refuse_any(body, "suffix")
        if body.get("best_of") not in (None, 1, body.get("n")):
            unsupported("'best_of'", "ask for several answers with 'n'")
        body = body | {"echo": None, "logprobs": None}
        if self.alternatives is None:
            return body
        refuse_any(body, "post_sampling_probs")
        if self.echoes and self.alternatives > MOST_ECHOED_ALTERNATIVES:
            expected("logprobs", f"at most {MOST_ECHOED_ALTERNATIVES} beside 'echo'", self.alternatives)
        return body | {"n_probs": max(1, self.alternatives)}  # to llama.cpp, 0 means no probabilities at all

    def given_prompts(self) -> list[str | list[int]]:
        prompt = self.request.prompt
        listed: list[Any] = prompt if isinstance(prompt, list) and not _is_ids(prompt) else [prompt]
        if not (listed and all(isinstance(each, str) or _is_ids(each) for each in listed)):
            raise RequestError(
                "this 'prompt' cannot be echoed", remedy="give a text, token ids, or a list of either"
            )
        return listed

    def whole(self, answer: Any) -> Any:
        return self._shaped(super().whole(answer))

    def parts(self, event: Json) -> Iterator[str]:
        self._check(event)  # before the echo joins the answer
        yield part(self._shaped(event))

    def _shaped(self, event: Json) -> Json:
        for choice in event.get("choices", ()):
            progress, logprobs = self._progress[choice["index"]], _Logprobs(self.alternatives or 0)
            if self.prompts and not progress.has_begun:
                prompt = self.prompts[choice["index"] // self.choices_each]
                choice["text"] = prompt.text + choice["text"]
                progress.has_begun, progress.sent = True, len(prompt.text)
                if self.alternatives is not None:
                    logprobs.add_prompt(prompt)
            if self.alternatives is not None:
                generated = (choice["logprobs"] or {}).get("content", [])
                for entry in generated:
                    logprobs.add_generated(entry, progress)
                choice["logprobs"] = logprobs.columns | {"content": generated}
        return event


class _Logprobs:
    def __init__(self, alternatives: int) -> None:
        self._alternatives = alternatives
        self.columns: dict[str, list[object]] = {
            name: [] for name in ("tokens", "token_logprobs", "top_logprobs", "text_offset")
        }

    def add_prompt(self, prompt: Prompt) -> None:
        for piece, score, offset in zip(prompt.pieces, [None, *prompt.scores], prompt.offsets(), strict=True):
            self._add(piece, score, offset)

    def add_generated(self, entry: Json, progress: _Progress) -> None:
        """The engine gives the text that was sent with a token, which is not always the token's own."""
        score = Score.of(entry)
        piece = next((one.piece for one in score.likeliest if one.id == entry["id"]), bytes(entry["bytes"]))
        offset = max(progress.sent, progress.offset)
        self._add(piece, score, offset)
        progress.offset = offset + len(piece.decode(errors="ignore"))
        progress.sent += len(entry["token"])

    def _add(self, piece: bytes, score: Score | None, offset: int) -> None:
        top: dict[str, float] = {}
        if score:
            for other in score.likeliest[: self._alternatives]:
                top.setdefault(_spelling(other.piece), other.logprob)  # two ids can have one spelling
            top.setdefault(_spelling(piece), score.logprob)
        row = _spelling(piece), score.logprob if score else None, top or None, offset
        for column, value in zip(self.columns.values(), row, strict=True):
            column.append(value)


def _spelling(piece: bytes) -> str:
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)


def _is_ids(prompt: object) -> bool:
    return isinstance(prompt, list) and all(type(each) is int and 0 <= each < 2**31 for each in prompt)


def _read_echo(body: Json) -> bool:
    if not isinstance(echo := body.get("echo"), bool | None):
        expected("echo", "true or false", echo)
    return bool(echo)


def _read_logprobs(body: Json) -> int | None:
    """The number of alternatives for each token."""
    if (count := body.get("logprobs")) is None or count is False:
        return None
    if not isinstance(count, int) or count < 0:
        expected("logprobs", "the number of alternatives for each token, from 0", count)
    return int(count)
