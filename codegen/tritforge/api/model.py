"""A model in a Python program. Its server runs for as long as the `Model` is open."""

import os
import secrets
import weakref
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import groupby
from threading import Lock
from typing import Any, Literal, TypedDict, overload

from typing_extensions import Unpack

from tritforge.convert.options import QUANT_TYPES
from tritforge.errors import EngineError, ModelError, from_os_error
from tritforge.host import advice
from tritforge.host.network import LOOPBACK, Address
from tritforge.host.paths import Home, users_path
from tritforge.host.progress import Collector
from tritforge.requests.reading import read_request
from tritforge.requests.replies import Piece, Reply
from tritforge.runs.attachments import Attachment, content_of, pieces_of
from tritforge.runs.client import Client, LimitNames
from tritforge.runs.plan import plan_run
from tritforge.runtime.run import RunOptions
from tritforge.runtime.traits import embeds
from tritforge.shapes.settings import EFFORTS

_Json = Mapping[str, Any]
_Messages = str | Sequence[_Json] | Sequence[str | bytes | os.PathLike[str]]
_GENERATED_TOKENS = 128


class _Settings(TypedDict, total=False):
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repeat_penalty: float
    presence_penalty: float
    seed: int
    stop: str | Sequence[str]
    max_tokens: int
    schema: _Json


class _ChatSettings(_Settings, total=False):
    tools: Sequence[_Json]
    tool_choice: str | _Json
    think: bool
    effort: str
    think_budget: int


class Answer(str):
    """The text of an answer, with what else is known of it."""

    reasoning: str
    reasoning_closed: bool
    """Whether the reasoning was ended for the model, since it spent its budget or repeated itself."""
    tool_calls: list[dict[str, Any]]
    """As in OpenAI's API."""
    message: dict[str, Any]
    """The whole turn, to append to the messages."""
    stop: str
    """Why it ended: "end", "tool_calls", "length" (max_tokens) or "context"."""
    prompt_tokens: int
    answer_tokens: int


class Stream(Iterator[str]):
    """The pieces of an answer's text, as they are written. Dropping or closing it stops the work."""

    def __init__(self, model: "Model", pieces: Generator[Piece, None, None], reply: Reply) -> None:
        self._model, self._pieces, self._reply = model, pieces, reply  # it keeps its model alive
        self.stop: str | None = None
        """Why it ended, as for an `Answer`, or None until it has."""

    def __next__(self) -> str:
        for piece in self._pieces:
            if piece.text:
                return piece.text
        self.stop = self._reply.stop
        raise StopIteration

    def close(self) -> None:
        self._pieces.close()


class Model:
    """What `load` returns. Any number of threads may use it at once."""

    def __init__(self, client: Client, warnings: Sequence[str]) -> None:
        self._client, self._opened, self._lock = client, ExitStack(), Lock()
        self._opened.callback(client.close)
        self._close = weakref.finalize(self, self._opened.close)
        self._url: str | None = None
        self.api_key = secrets.token_urlsafe(24)
        self._warnings = warnings

    @property
    def warnings(self) -> tuple[str, ...]:
        """What the command line would have warned of so far."""
        return tuple(self._warnings)

    @property
    def base_url(self) -> str:
        """Of its OpenAI-compatible API, which needs `api_key`, and starts when this is first read."""
        from tritforge.gateway.access import Access  # slow to import
        from tritforge.gateway.models import OneModel
        from tritforge.gateway.server import Server

        with self._lock:
            if not self._close.alive:
                raise EngineError("the model has been closed", remedy="load it again")
            if self._url is None:
                server = Server(OneModel(self._client), Access(keys=[self.api_key]), Address(LOOPBACK, 0))
                self._opened.callback(server.close)
                self._opened.callback(self._client.close)  # before the server
                self._url = f"http://{server.address}/v1"
            return self._url

    def close(self) -> None:
        self._close()

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    @overload
    def chat(
        self,
        messages: _Messages,
        *,
        stream: Literal[False] = False,
        **settings: Unpack[_ChatSettings],
    ) -> Answer: ...

    @overload
    def chat(
        self, messages: _Messages, *, stream: Literal[True], **settings: Unpack[_ChatSettings]
    ) -> Stream: ...

    def chat(
        self, messages: _Messages, *, stream: bool = False, **settings: Unpack[_ChatSettings]
    ) -> Answer | Stream:
        """Answer OpenAI-style messages, or one question: a text, or a list of texts and files.

        A stream that is dropped stops the work.
        """
        if stream and settings.get("tools"):
            raise ModelError("a stream gives only text, and would lose tool calls", remedy="leave out stream")
        turns: object = messages
        match messages:
            case [*given] if not any(isinstance(each, bytes | os.PathLike) for each in given):
                turns = [_with_files(message, self._client) for message in given]
            case str() | [*_]:
                turns = [_with_files({"role": "user", "content": messages}, self._client)]
        return self._answer({"messages": turns}, settings, _ChatSettings.__optional_keys__, stream)

    @overload
    def generate(
        self, prompt: str, *, stream: Literal[False] = False, **settings: Unpack[_Settings]
    ) -> Answer: ...

    @overload
    def generate(self, prompt: str, *, stream: Literal[True], **settings: Unpack[_Settings]) -> Stream: ...

    def generate(
        self, prompt: str, *, stream: bool = False, **settings: Unpack[_Settings]
    ) -> Answer | Stream:
        """Continue a text, with no chat template, for 128 tokens unless `max_tokens` says otherwise."""
        if settings.get("max_tokens") is None:
            settings["max_tokens"] = _GENERATED_TOKENS
        return self._answer({"prompt": _text(prompt)}, settings, _Settings.__optional_keys__, stream)

    def embed(self, texts: Sequence[str]) -> list[list[float]]:
        """A vector of length 1 for each text. It takes an embedding model."""
        if not embeds(model := self._client.run.model):
            raise ModelError(
                f"{model.path} is not an embedding model", remedy="load one, such as BitNet-Embedding-270M"
            )
        if isinstance(texts, str):
            raise ModelError("embed takes a list of texts", remedy="give [text]")
        return self._client.embed(list(map(_text, texts)))

    def tokenize(self, text: str) -> list[int]:
        """The text's own ids, without the one that starts a prompt."""
        return self._client.tokenize(_text(text))

    def _answer(self, given: _Json, settings: _Json, known: frozenset[str], stream: bool) -> Answer | Stream:
        if unknown := settings.keys() - known:
            raise ModelError(
                f"{min(unknown)} is no setting", remedy=f"choose from {', '.join(sorted(known))}"
            )
        fields = {**given, **settings}
        fields["json_schema"] = fields.pop("schema", None)
        if (think := fields.pop("think", None)) is not None:
            fields["chat_template_kwargs"] = {"enable_thinking": bool(think)}
        if (effort := fields.pop("effort", None)) is not None and str(effort).lower() not in (
            "none",
            *EFFORTS,
        ):
            raise ModelError(f"{effort!r} is no effort", remedy=f"choose from none, {', '.join(EFFORTS)}")
        fields["reasoning_effort"] = effort
        reply = Reply()
        pieces = self._client.answer(read_request(fields, chat="messages" in given), reply)
        if stream:
            return Stream(self, pieces, reply)
        answer = Answer("".join(piece.text for piece in pieces))
        for name in Answer.__annotations__:
            setattr(answer, name, getattr(reply, name))
        return answer


def _with_files(message: Any, client: Client) -> Any:
    """In a list of parts, a path or bytes is a file, and a str is always text."""
    match message:
        case {"content": [*parts]} if not all(isinstance(part, Mapping) for part in parts):
            try:
                return {**message, "content": _content(parts, client)}
            except OSError as error:
                raise from_os_error(error) from error
    return message


def _content(parts: Sequence[object], client: Client) -> list[Any]:
    content: list[Any] = []
    for is_ours, group in groupby(parts, lambda part: isinstance(part, str | bytes | os.PathLike)):
        if not is_ours:
            content += group
            continue
        pieces = pieces_of(list(map(_attachment, group)), client.run.picture_tokens, client.reporter)
        own = content_of(pieces)
        content += [{"type": "text", "text": own}] if isinstance(own, str) else own
    return content


def _attachment(part: Any) -> Attachment | str:
    if isinstance(part, os.PathLike):
        return Attachment.read(users_path(part))
    return Attachment(None, part) if isinstance(part, bytes) else str(part)


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ModelError(f"expected text, found {type(value).__name__}", remedy="give a str")
    return value


def load(
    model: str | os.PathLike[str] | None = None,
    *,
    quant: str | None = None,
    lora: str | os.PathLike[str] | None = None,
    context: int | None = None,
    threads: int | None = None,
    parallel: int | None = None,
    gpu: bool = False,
    home: str | os.PathLike[str] | None = None,
) -> Model:
    """Start a model, which is set up first if need be. The arguments are like the flags of `serve`."""
    for name, value, most in (
        ("context", context, 1 << 24),
        ("threads", threads, 512),
        ("parallel", parallel, 256),
    ):
        if value is not None and not (type(value) is int and int(name != "context") <= value <= most):
            raise ModelError(f"{name} is {value!r}", remedy=f"give a whole number from 1 to {most}")
    if (quant := quant and str(quant).lower()) not in (None, *QUANT_TYPES):
        raise ModelError(f"{quant!r} is not a type", remedy=f"choose from {', '.join(QUANT_TYPES)}")
    adapters = [] if lora is None else [users_path(lora)]
    options = RunOptions(
        quant=quant, adapters=adapters, context=context, threads=threads, parallel=parallel, gpu=gpu
    )
    said, limits = Collector(), LimitNames(context="context=", answer="max_tokens=")
    try:
        with advice.coming_in_by(advice.WayIn(python=True)):
            place = Home.find(root=home)
            return Model(Client(place, plan_run(place, model, options, said), said, limits), said.warnings)
    except OSError as error:
        raise from_os_error(error) from error
