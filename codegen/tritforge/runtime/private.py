"""The llama-server behind a chat, a script or a Python program: only its starter has the key."""

import json
import os
import re
import secrets
import subprocess
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse
from threading import Thread
from typing import Any

from tritforge.errors import EngineError
from tritforge.host.network import LOOPBACK
from tritforge.host.outputs import Log
from tritforge.host.paths import Home
from tritforge.host.progress import Reporter
from tritforge.runtime import logs
from tritforge.runtime.inference import Inference
from tritforge.runtime.server import UPSTREAM_KEY_VARIABLE, Serving, command_line
from tritforge.runtime.service import start

Json = dict[str, Any]

# What a user has set for `serve`, and would open this server up or change its routes.
_FOR_SERVING = re.compile(
    r"AIP_|TRITFORGE_SYSTEM_PROMPT|LLAMA_ARG_(API_|SSL_|CORS_|MCP_|UI|TOOLS|AGENT|CONNECT|STATIC_|REUSE_|MODELS_"
    r"|EMBEDDINGS|RERANKING)"
)
# The server would tell a template not to think unless it finds marks of reasoning there, and some have none.
_DEFAULTS = {"LLAMA_ARG_REASONING": "on"}


class RefusedError(EngineError):
    """The server will not answer this request, and is ready for the next."""

    def __init__(self, said: Json, *, remedy: str) -> None:
        super().__init__(str(said.get("message")), remedy=remedy)
        self.said = said


class PrivateServer:
    """Any thread may ask. It ends when it is closed, and with this process."""

    def __init__(
        self, home: Home, inference: Inference, wanted: Serving, reporter: Reporter, log: Log = Log.RUN
    ) -> None:
        self.inference, self.key = inference, secrets.token_urlsafe(24)
        self._log_file, self._closed = home.log(log), False
        self._owner = os.getpid()
        self.log: deque[str] = deque(maxlen=10_000)
        inherited = {name: value for name, value in os.environ.items() if not _FOR_SERVING.match(name)}
        own = {UPSTREAM_KEY_VARIABLE: self.key, "TRITFORGE_PRINTS_PORT": "1", **inference.environment}
        command = [
            *command_line(home, inference, wanted),
            *inference.extra,
            "--host",
            LOOPBACK,
            "--port",
            "0",
        ]
        self._process = start(command, _DEFAULTS | inherited | own, subprocess.PIPE, subprocess.PIPE)
        self._listener = Thread(target=self._listen, args=[reporter], daemon=True)
        self._listener.start()
        try:
            self.port = self._await_port()
        except BaseException:
            self.close()
            raise

    def _await_port(self) -> int:
        ports: list[int] = []

        def read() -> None:
            for line in self._process.stdout or ():
                if port := re.fullmatch(rb"port (\d+)\s+", line):
                    return ports.append(int(port[1]))
                self.log.append(line.decode(errors="replace"))

        reader = Thread(target=read, daemon=True)
        reader.start()
        while reader.is_alive():  # on Windows, Ctrl-C cannot break into a read
            reader.join(0.2)
        if not ports:
            raise self._ended()
        return ports[0]

    def _listen(self, reporter: Reporter) -> None:
        for data in self._process.stderr or ():
            self.log.append(line := data.decode(errors="replace"))
            if self.inference.verbose:
                reporter.log(line)
            else:
                for notice in logs.notices(line):
                    reporter.warn(notice)

    def _ended(self) -> EngineError:
        if self._closed:
            return EngineError("the model has been closed", remedy="load it again")
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._process.kill()
        self._listener.join()
        log = list(self.log)
        return logs.failure(self._process.wait(), log, logs.saved(log, self._log_file), self.inference)

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        if os.getpid() != self._owner:  # a forked child is ending
            return
        self._closed = True
        if self.inference.verbose and self._process.stdin:
            self._process.stdin.close()  # it then writes the rest of its log, and ends
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(3)
        self._process.kill()
        self._process.wait()
        self._listener.join()
        for pipe in filter(None, (self._process.stdin, self._process.stdout, self._process.stderr)):
            pipe.close()

    def ask(self, path: str, body: Mapping[str, object] | None = None) -> Json:
        with self._response(path, body) as response:
            return dict(json.loads(response.read()))

    def stream(self, path: str, body: Mapping[str, object]) -> Generator[Json, None, None]:
        """Closing this hangs up, which stops the work."""
        # The pings let Ctrl-C through on Windows.
        with self._response(path, {**body, "stream": True, "sse_ping_interval": 1}) as response:
            for line in response:
                if line.startswith(b"data: {"):
                    event = json.loads(line.removeprefix(b"data: "))
                    if "error" in event:
                        raise RefusedError(event["error"], remedy="change the request")
                    yield event
                    if event.get("stop"):
                        return
                elif line.startswith(b"data: [DONE]"):
                    return
            raise self._ended()

    @contextmanager
    def _response(self, path: str, body: Mapping[str, object] | None) -> Generator[HTTPResponse, None, None]:
        if self._closed:  # by now the port may be another program's
            raise self._ended()
        try:
            data = None if body is None else json.dumps(body, allow_nan=False).encode()
        except (TypeError, ValueError) as error:
            said = {"message": f"the request is not JSON ({error})"}
            raise RefusedError(said, remedy="give only text, numbers, lists and dictionaries") from None
        try:
            with closing(HTTPConnection(LOOPBACK, self.port)) as connection:
                connection.request(
                    "POST" if data else "GET", path, data, {"Authorization": f"Bearer {self.key}"}
                )
                with connection.getresponse() as response:
                    if response.status != 200:
                        raise RefusedError(json.loads(response.read())["error"], remedy="change the request")
                    yield response
        except (OSError, HTTPException):
            raise self._ended() from None


@contextmanager
def private_server(
    home: Home, inference: Inference, wanted: Serving, reporter: Reporter, log: Log = Log.RUN
) -> Generator[PrivateServer, None, None]:
    with closing(PrivateServer(home, inference, wanted, reporter, log)) as server:
        yield server


def prompt_ids(server: PrivateServer, messages: Sequence[Json], **more: object) -> list[int]:
    return list(server.ask("/apply-template", {"messages": messages, **more})["tokens"])
