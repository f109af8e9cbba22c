"""httpx's way to an engine. Its own spends too long on each token, on a core that the model needs."""

import asyncio
from collections.abc import AsyncIterator

import httptools
import httpx

_MOST_READ_BYTES = 1 << 16


class EngineTransport(httpx.AsyncBaseTransport):
    """One connection for each request, so that closing a response stops its work."""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        try:
            reader, writer = await asyncio.open_connection(request.url.host, request.url.port)
        except OSError as error:
            raise httpx.ConnectError(str(error)) from error
        body = _Body(reader, writer, is_sent=request.method != "HEAD")
        try:
            lines = [
                b"%s %s HTTP/1.1" % (request.method.encode(), request.url.raw_path),
                b"connection: close",
            ]
            lines += [b"%s: %s" % header for header in request.headers.raw]
            writer.write(b"\r\n".join([*lines, b"", request.content]))
            while not body.status:
                await body.read_more()
        except BaseException:
            await body.aclose()
            raise
        return httpx.Response(body.status, headers=body.headers, stream=body)


class _Body(httpx.AsyncByteStream):
    """The parser calls the methods that begin with `on`."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, is_sent: bool) -> None:
        self._reader, self._writer, self._parser = reader, writer, httptools.HttpResponseParser(self)
        self._parts: list[bytes] = []
        self._goes_on, self.status = is_sent, 0
        self.headers: list[tuple[bytes, bytes]] = []

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name, value))

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()

    def on_body(self, body: bytes) -> None:
        self._parts.append(body)

    def on_message_complete(self) -> None:
        self._goes_on = False

    async def read_more(self) -> None:
        try:
            if not (data := await self._reader.read(_MOST_READ_BYTES)):
                raise httpx.ReadError("the engine closed the connection")
            self._parser.feed_data(data)
        except (OSError, httptools.HttpParserError) as error:
            raise httpx.ReadError(str(error)) from error

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while self._parts or self._goes_on:
            if self._parts:
                parts, self._parts = self._parts, []
                yield b"".join(parts)
            else:
                await self.read_more()

    async def aclose(self) -> None:
        self._writer.transport.abort()
