"""A model in a Python program. Its server runs for as long as the `Model` is open."""

import os
import weakref
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, Literal, TypedDict, overload

from typing_extensions import Unpack

from tritforge import readying
from tritforge.convert.options import QUANT_TYPES
from tritforge.convert.runnable import check_runnable
from tritforge.engine.installed import SERVER
from tritforge.errors import ModelError, from_os_error
from tritforge.host import advice
from tritforge.host.paths import Home, users_path
from tritforge.host.progress import Collector
from tritforge.host.threads import Threads, default_threads
from tritforge.runtime.answers import Asker, Piece, Reply
from tritforge.runtime.families import embeds
from tritforge.runtime.inference import Inference
from tritforge.runtime.private import PrivateServer, RefusedError
from tritforge.runtime.server import Serving, alias
from tritforge.runtime.sizing import server_sizes
from tritforge.store.derived import for_gpu
from tritforge.store.edits import shape_folders
from tritforge.store.naming import resolve

_Json = Mapping[str, Any]
_GENERATED_TOKENS = 128


class _Settings(TypedDict, total=False):
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repeat_penalty: float
    seed: int
    stop: str | Sequence[str]
    max_tokens: int
    schema: _Json


class _ChatSettings(_Settings, total=False):
    tools: Sequence[_Json]
    tool_choice: str | _Json
    think: bool


class Answer(str):
    """The text of an answer, with what else is known of it."""

    reasoning: str
    tool_calls: list[dict[str, Any]]
    """As in OpenAI's API."""
    message: dict[str, Any]
    """The whole turn, to append to the messages."""
    stop: str
    """Why it ended: "end", "tool_calls", "length" (max_tokens) or "context"."""
    prompt_tokens: int
    answer_tokens: int


class Model:
    """What `load` returns. Any number of threads may use it at once."""

    def __init__(self, server: PrivateServer, warnings: Sequence[str]) -> None:
        self._server, self._close = server, weakref.finalize(self, server.close)
        self.warnings = tuple(warnings)
        """What the command line would have warned of."""

    @property
    def base_url(self) -> str:
        """Of its OpenAI-compatible API, which needs `api_key`."""
        return f"http://127.0.0.1:{self._server.port}/v1"

    @property
    def api_key(self) -> str:
        return self._server.key

    def close(self) -> None:
        self._close()

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    @overload
    def chat(
        self,
        messages: str | Sequence[_Json],
        *,
        stream: Literal[False] = False,
        **settings: Unpack[_ChatSettings],
    ) -> Answer: ...

    @overload
    def chat(
        self, messages: str | Sequence[_Json], *, stream: Literal[True], **settings: Unpack[_ChatSettings]
    ) -> Iterator[str]: ...

    def chat(
        self, messages: str | Sequence[_Json], *, stream: bool = False, **settings: Unpack[_ChatSettings]
    ) -> Answer | Iterator[str]:
        """Answer OpenAI-style messages, or one question. A stream that is dropped stops the work."""
        if stream and settings.get("tools"):
            raise ModelError("a stream gives only text, and would lose tool calls", remedy="leave out stream")
        turns = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        reply, asker = Reply(), self._asker(settings, _ChatSettings.__optional_keys__)
        return self._result(asker.chat(turns, reply), reply, stream)

    @overload
    def generate(
        self, prompt: str, *, stream: Literal[False] = False, **settings: Unpack[_Settings]
    ) -> Answer: ...

    @overload
    def generate(
        self, prompt: str, *, stream: Literal[True], **settings: Unpack[_Settings]
    ) -> Iterator[str]: ...

    def generate(
        self, prompt: str, *, stream: bool = False, **settings: Unpack[_Settings]
    ) -> Answer | Iterator[str]:
        """Continue a text, with no chat template, for 128 tokens unless `max_tokens` says otherwise."""
        if settings.get("max_tokens") is None:
            settings["max_tokens"] = _GENERATED_TOKENS
        reply, asker = Reply(), self._asker(settings, _Settings.__optional_keys__)
        return self._result(asker.complete(_text(prompt), reply), reply, stream)

    def embed(self, texts: Sequence[str]) -> list[list[float]]:
        """A vector of length 1 for each text. It takes an embedding model."""
        if not embeds(model := self._server.inference.model):
            raise ModelError(
                f"{model.path} is not an embedding model", remedy="load one, such as BitNet-Embedding-270M"
            )
        if isinstance(texts, str):
            raise ModelError("embed takes a list of texts", remedy="give [text]")
        inputs = list(map(_text, texts))
        try:
            found = self._server.ask("/v1/embeddings", {"input": inputs})["data"] if inputs else []
        except RefusedError as refusal:
            raise self._asker({}, frozenset()).explained(refusal) from None
        return [item["embedding"] for item in found]

    def tokenize(self, text: str) -> list[int]:
        """The text's own ids, without the one that starts a prompt."""
        return list(self._server.ask("/tokenize", {"content": _text(text)})["tokens"])

    def _asker(self, settings: _Json, known: frozenset[str]) -> Asker:
        if unknown := settings.keys() - known:
            raise ModelError(
                f"{min(unknown)} is no setting", remedy=f"choose from {', '.join(sorted(known))}"
            )
        fields = {name: value for name, value in settings.items() if value is not None}
        if "schema" in fields:
            fields["json_schema"] = fields.pop("schema")
        if "think" in fields:
            fields["chat_template_kwargs"] = {"enable_thinking": bool(fields.pop("think"))}
        return Asker(self._server, fields, "context=")

    def _result(
        self, pieces: Generator[Piece, None, None], reply: Reply, stream: bool
    ) -> Answer | Iterator[str]:
        if stream:
            return self._texts(pieces)
        answer = Answer("".join(self._texts(pieces)))
        for name in Answer.__annotations__:
            setattr(answer, name, getattr(reply, name))
        return answer

    def _texts(self, pieces: Generator[Piece, None, None]) -> Iterator[str]:
        """A method, so that a stream keeps its model alive."""
        with closing(pieces):
            yield from (piece.text for piece in pieces if piece.text)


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
    said = Collector()
    try:
        with advice.coming_in_by(advice.WayIn(python=True)):
            place = Home.find(root=home)
            named = None if model is None else resolve(place, model, shape_folders(place))
            device = readying.require_gpu(place, said) if gpu else None
            selection = readying.select(place, named, quant, said, as_default=False)
            header = check_runnable(selection.path)
            readying.require_tools(place, [SERVER], said)
            sizes, counts = (
                server_sizes(header, context, parallel),
                Threads(threads, threads) if threads else default_threads(place),
            )
            inference = Inference(
                for_gpu(place, header, said) if gpu else header,
                counts.generation,
                None,
                sizes.context,
                selection.kernel,
                prompt_threads=counts.prompts,
                adapters=readying.adapters_for(
                    place, [] if lora is None else [users_path(lora)], header, said
                ),
                gpu=device,
                name=alias(header.path),
            )
            wanted = Serving(-1, sizes.conversations, checkpoints=sizes.checkpoints)
            return Model(PrivateServer(place, inference, wanted, said), said.warnings)
    except OSError as error:
        raise from_os_error(error) from error
