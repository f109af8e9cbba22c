"""One client's request while it is served: its body, its engine, and its end when the client leaves."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn, TypeVar

import httpx
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from tritforge.errors import TritforgeError
from tritforge.gateway.access import Access
from tritforge.gateway.dialects.base import Dialect
from tritforge.gateway.faults import HttpError
from tritforge.gateway.models import Models
from tritforge.host.network import LOOPBACK
from tritforge.requests.media import refuse_links
from tritforge.runs.client import Client
from tritforge.runtime.engine import Json

_Result = TypeVar("_Result")

MOST_BODY_BYTES = 16 << 20  # several times the longest context
MOST_BODY_BYTES_WITH_PICTURES = 64 << 20  # clients send every photo of a conversation again, at full size

_JSON_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*\{")
_PAGE_TOOLS = ("/tools", "/cors-proxy")  # they take no media, and are off unless the server's owner says so
_STREAM_NAME = "x-conversation-id"  # by which the chat page takes a stream up again
# The engine gets its own key, and no sign of a browser. The rest belong to one connection.
_NOT_PASSED = frozenset(
    (
        *("authorization", "x-api-key", "cookie", "origin", "sec-fetch-site", "sec-fetch-mode"),
        *("host", "connection", "keep-alive", "upgrade", "expect", "content-length", "transfer-encoding"),
    )
)


@dataclass(frozen=True)
class Gateway:
    models: Models
    access: Access
    engines: httpx.AsyncBaseTransport

    @cached_property
    def most_body_bytes(self) -> int:
        sees = any(run.picture_tokens for run in self.models.runs.values())
        return MOST_BODY_BYTES_WITH_PICTURES if sees else MOST_BODY_BYTES


class Call:
    def __init__(self, gateway: Gateway, http: Request, data: bytes, stack: AsyncExitStack) -> None:
        self.gateway, self.http, self.data, self._stack = gateway, http, data, stack
        self._client: Client | None = None

    def json(self) -> Json:
        try:
            body = json.loads(self.data)
        except (ValueError, RecursionError) as error:
            raise HttpError(400, f"the request is not valid JSON ({error})", remedy="correct it") from None
        if not isinstance(body, dict):
            raise HttpError(400, "the request is not a JSON object", remedy="send one")
        return body

    async def client(self, model: object) -> Client:
        """It stays loaded until the response has been sent."""
        self._client = await self._stack.enter_async_context(self.gateway.models.use(model))
        return self._client

    def begin(self, work: Awaitable[_Result]) -> "asyncio.Future[_Result]":
        """It goes on beside us, for as long as the client stays."""
        task = asyncio.ensure_future(work)
        self._stack.callback(task.cancel)
        return task

    async def engine_ended(self) -> HttpError:
        """A process drops its connections a moment before it ends, and the client's next try must know."""
        for _ in range(100):
            if not (self._client and self._client.engine.is_running):
                break
            await asyncio.sleep(0.01)
        return HttpError(
            503, "the model's engine has ended", remedy="ask again, and see the server's log if that fails"
        )

    async def send(self, client: Client, path: str, data: bytes, *, with_key: bool = True) -> httpx.Response:
        """Pass the request on with its own query and headers."""
        if not {".", ".."}.isdisjoint(path.split("/")):  # they could lead to a route that has rules
            refuse_route()
        if path not in _PAGE_TOOLS and _JSON_OBJECT.match(data):
            refuse_links(self.json())
        query = self.http.scope["query_string"].decode("latin-1")
        target = f"{path}?{query}" if query else path
        return await self._open(
            client, self.http.method, target, passed_headers(self.http.headers), data, with_key
        )

    async def _open(
        self, client: Client, method: str, target: str, headers: dict[str, str], data: bytes, with_key: bool
    ) -> httpx.Response:
        """The engine's response is open until ours has been sent. Closing it early stops the work."""
        engine = client.engine
        if not engine.is_running:  # by now its port may be another program's
            raise await self.engine_ended()
        if with_key:
            headers["authorization"] = f"Bearer {engine.key}"
        url = f"http://{LOOPBACK}:{engine.port}{target}"
        encoded = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers.items()]
        request = httpx.Request(method, url, headers=encoded, content=data)
        response = await self.gateway.engines.handle_async_request(request)
        self._stack.push_async_callback(response.aclose)
        return response

    async def ask(self, client: Client, path: str, data: bytes, method: str | None = None) -> httpx.Response:
        """Send a body of our own, and raise if the engine refuses it."""
        stream = self.http.headers.get(_STREAM_NAME, "")[:256]
        headers = {_STREAM_NAME: stream} if stream else {}
        response = await self._open(client, method or self.http.method, path, headers, data, True)
        if response.status_code != 200:
            raise HttpError.from_engine(json.loads(await response.aread())["error"])
        return response


@dataclass(frozen=True)
class Endpoint:
    """An ASGI application for one route."""

    gateway: Gateway
    handle: Callable[[Call], Awaitable[Response]]
    dialect: type[Dialect] = Dialect  # whose form errors have
    checks_key: bool = True

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        http = Request(scope, receive)
        try:
            self._admit(http)
            data = await _read_body(http, self.gateway.most_body_bytes)
        except HttpError as error:
            return await self._refusal(error)(scope, receive, send)
        except ClientDisconnect:
            return
        # With the body read, the only message left is that the client has gone, or has its answer.
        work, leaving = asyncio.create_task(self._serve(http, data, send)), asyncio.ensure_future(receive())
        try:
            await asyncio.wait([work, leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            leaving.cancel()
            work.cancel()
        await asyncio.wait([work])
        if not work.cancelled():
            work.result()

    def _admit(self, http: Request) -> None:
        access, local_host = self.gateway.access, http.scope["server"][0]
        opens_page = http.method == "GET" and http.path_params.get("path") in ("", "index.html")
        if not access.allows_page(http.headers, local_host, opens_page):
            raise HttpError(403, "a page of this origin may not call the server", remedy="see --cors-origins")
        if self.checks_key and not access.has_key(http.headers):
            refuse_key()

    async def _serve(self, http: Request, data: bytes, send: Send) -> None:
        call = Call(self.gateway, http, data, stack := AsyncExitStack())
        try:
            try:
                response = await self.handle(call)
            except (HttpError, TritforgeError) as error:
                response = self._refusal(HttpError.of(error))
            except httpx.TransportError:
                response = self._refusal(await call.engine_ended())
            if isinstance(response, StreamingResponse):
                await response.stream_response(send)
            else:
                await response(http.scope, http.receive, send)
        finally:
            await asyncio.shield(stack.aclose())

    def _refusal(self, error: HttpError) -> Response:
        return json_response(self.dialect.error(error), error.status)


def refuse_route() -> NoReturn:
    raise HttpError(404, "there is no such route", remedy="check the URL and the method")


def refuse_key() -> NoReturn:
    raise HttpError(401, "Invalid API Key", remedy="send the server's key as `Authorization: Bearer KEY`")


def passed_headers(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in _NOT_PASSED}


def json_response(value: object, status: int = 200) -> Response:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return Response(text.encode(errors="replace"), status, media_type="application/json; charset=utf-8")


async def _read_body(http: Request, most: int) -> bytes:
    data, declared = bytearray(), int(http.headers.get("content-length", 0))
    if declared <= most:
        async for chunk in http.stream():
            data += chunk
            if len(data) > most:
                break
    if max(declared, len(data)) > most:
        raise HttpError(413, f"the request is over the limit of {most >> 20} MB", remedy="send less")
    return bytes(data)
