"""The routes that go through the request rules: text in each dialect, counting tokens, and embeddings."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any, TypeVar

import httpx
from starlette.responses import Response, StreamingResponse

from tritforge.errors import TritforgeError
from tritforge.gateway.access import is_own_page
from tritforge.gateway.call import Call, json_response
from tritforge.gateway.dialects.base import Dialect
from tritforge.gateway.dialects.openai import embedding_texts
from tritforge.gateway.encoders import encoder_ready
from tritforge.gateway.faults import HttpError
from tritforge.requests import rules
from tritforge.requests.lengths import fewest_prompt_tokens, fewest_tokens
from tritforge.requests.media import has_pictures, refuse_links
from tritforge.requests.reading import check_engine_fields
from tritforge.runs.client import Client

_Result = TypeVar("_Result")
_Kind = TypeVar("_Kind", bound=Dialect)

_RENDER = "/apply-template"
_SMALL_BODY_BYTES = 1 << 16
_SLOW_FIELDS = re.compile(rb"schema|tools|format|file_data|document|image|multimodal_data")
_PING_SECONDS = 30  # as llama.cpp, whose field sse_ping_interval changes both
_STREAM_HEADERS = {"cache-control": "no-cache", "x-accel-buffering": "no"}  # for a proxy in front


async def answer(kind: type[Dialect], call: Call) -> Response:
    return await respond(call, *await prepare(kind, call))


async def respond(call: Call, client: Client, dialect: Dialect, data: bytes) -> Response:
    asking = call.begin(_ask(call, client, dialect, dialect.engine_route, data))
    if dialect.request.extra.get("stream") is True:
        await asyncio.wait([asking], timeout=_ping_seconds(dialect))
        # A refusal has its status, unless the request has had to wait for its turn.
        if not (asking.done() and (error := asking.exception())) or dialect.streams_refusal(error):
            return StreamingResponse(
                _stream(call, dialect, asking), 200, _STREAM_HEADERS, dialect.stream_type
            )
    response = await asking
    whole = _parsed(await response.aread())
    return json_response(await _run(lambda: dialect.whole(whole), aside=_is_checked(dialect)))


async def inspect(kind: type[Dialect], route: str, call: Call) -> Response:
    """For the engine's routes that render a chat and evaluate nothing."""
    client, dialect, data = await prepare(kind, call)
    if dialect.has_pictures and route != _RENDER:  # llama.cpp's own count leaves them out
        rendered = _parsed(await (await _ask(call, client, dialect, _RENDER, data)).aread())
        return json_response({"input_tokens": len(rendered["tokens"]), "object": "response.input_tokens"})
    return json_response(_parsed(await (await _ask(call, client, dialect, route, data)).aread()))


async def _ask(call: Call, client: Client, dialect: Dialect, route: str, data: bytes) -> httpx.Response:
    if dialect.has_pictures:
        await encoder_ready(client)
    return await call.ask(client, route, data)


async def embed(route: str, call: Call) -> Response:
    check_engine_fields(body := call.json())
    refuse_links(body)
    client = await call.client(body.get("model"))
    texts = embedding_texts(body, client.run) if route == "/v1/embeddings" else []
    response = await ask_to_embed(call, client, route, call.data, texts)
    return Response(await response.aread(), media_type=response.headers["content-type"])


async def ask_to_embed(
    call: Call, client: Client, route: str, data: bytes, texts: list[str]
) -> httpx.Response:
    _refuse_hopeless(client, max(map(fewest_tokens, texts), default=0))
    try:
        return await call.ask(client, route, data)
    except HttpError as error:
        if error.status == 501:
            raise HttpError(
                400, f"{client.run.name} gives no embeddings", remedy="use an embedding model"
            ) from None
        if error.status == 500:
            await asyncio.to_thread(client.check_lengths, texts)
        raise


async def prepare(kind: type[_Kind], call: Call) -> tuple[Client, _Kind, bytes]:
    body = call.json()
    client = await call.client(body.get("model"))

    def translate() -> tuple[Client, _Kind, bytes]:
        # The chat page offers its own tools to every model, though its user has asked for none.
        if body.get("tools") and is_own_page(call.http.headers) and not client.abilities().tools:
            del body["tools"]
        dialect = kind(body, client.run)
        for_engine = rules.engine_body(dialect.request, client.run, client.abilities)
        dialect.has_pictures = has_pictures(for_engine, dialect.is_chat)
        _refuse_hopeless(client, fewest_prompt_tokens(for_engine, dialect.request.messages is not None))
        # JavaScript's clients cut long texts within a character, and the engine would refuse the half.
        return client, dialect, json.dumps(for_engine, ensure_ascii=False).encode(errors="replace")

    is_plain = len(call.data) < _SMALL_BODY_BYTES and not _SLOW_FIELDS.search(call.data)
    try:
        return await _run(translate, aside=not is_plain)
    except RecursionError:
        raise HttpError(400, "the request nests too deeply", remedy="flatten it") from None


def _refuse_hopeless(client: Client, tokens: int) -> None:
    if tokens > client.run.room * client.run.parallel:  # which llama.cpp's own flags may give to one request
        raise client.limits.too_long(tokens, client.run.room, at_least=True)


async def _run(work: Callable[[], _Result], aside: bool) -> _Result:
    """Schemas and files can take long enough to hold up other clients. The rest is not worth a thread."""
    return await asyncio.to_thread(work) if aside else work()


def _is_checked(dialect: Dialect) -> bool:
    request = dialect.request
    return request.has_fixed_form or bool(request.tools and request.tools.strict)


def _ping_seconds(dialect: Dialect) -> int | None:
    given = dialect.request.extra.get("sse_ping_interval", _PING_SECONDS)
    return given if isinstance(given, int) and given > 0 else None


def _parsed(data: bytes) -> Any:
    return json.loads(data.decode(errors="replace"))


async def _stream(
    call: Call, dialect: Dialect, asking: "asyncio.Future[httpx.Response]"
) -> AsyncIterator[str]:
    """It always ends by saying how: with the dialect's last event, or with an error."""
    is_checked, is_done, rest = _is_checked(dialect), not dialect.engine_marks_end, b""

    def translate(events: list[bytes]) -> str:
        nonlocal is_done
        parts = []
        for event in events:
            data = event.removeprefix(b"data: ")
            if data == b"[DONE]":
                is_done = True
            elif data.startswith(b":"):
                parts.append(dialect.ping())
            elif (parsed := _parsed(data)) is None:  # one of several prompts has begun
                continue
            elif "error" in parsed:
                raise HttpError.from_engine(parsed["error"])
            else:
                parts.extend(dialect.parts(parsed))
        return "".join(parts)

    try:
        while not asking.done():
            yield dialect.ping()
            await asyncio.wait([asking], timeout=_ping_seconds(dialect))
        async for chunk in asking.result().aiter_raw():
            *events, rest = (rest + chunk).split(b"\n\n")
            if text := await _run(partial(translate, events), aside=is_checked):
                yield text
        if not is_done:
            raise await call.engine_ended()
        yield await _run(lambda: "".join(dialect.last_parts()), aside=is_checked)
    except httpx.TransportError:
        yield dialect.failed_part(await call.engine_ended())
    except (HttpError, TritforgeError) as error:
        yield dialect.failed_part(HttpError.of(error))
