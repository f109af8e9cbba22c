"""The llama-server behind a chat, a script, a Python program or the gateway. Only its starter has the key."""

import json
import os
import re
import secrets
import subprocess
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Any

from tritforge.errors import EngineError
from tritforge.host.network import LOOPBACK
from tritforge.host.progress import Reporter
from tritforge.runtime import logs
from tritforge.runtime.command_line import server_command, server_environment
from tritforge.runtime.engine_log import EngineLog
from tritforge.runtime.prefixes import prefix_variables
from tritforge.runtime.process import start
from tritforge.runtime.refusals import Refusal, find_refusal
from tritforge.runtime.run import Run

if TYPE_CHECKING:
    from http.client import HTTPResponse

Json = dict[str, Any]


class RefusedError(EngineError):
    """The engine will not answer this request, and is ready for the next."""

    said: Json
    refusal: Refusal | None

    @classmethod
    def of(cls, said: Json) -> "RefusedError":
        message = str(said.get("message"))
        if refusal := find_refusal(message) if message.startswith("[") else None:  # or it may be quoted
            error = cls(refusal.describe(None), remedy=refusal.remedy(None))
        else:
            error = cls(message, remedy="change the request")
        error.said, error.refusal = said, refusal
        return error


class Engine:
    """Any thread may ask. It ends when it is closed, and with this process."""

    def __init__(self, bin_dir: Path, run: Run, reporter: Reporter, log: EngineLog) -> None:
        """Return once the model is loaded."""
        self.run, self.key = run, secrets.token_urlsafe(24)
        self.log: deque[str] = deque(maxlen=10_000)
        self._log_file, self._closed, self._owner = log, False, os.getpid()
        environment = {**server_environment(run, self.key), **prefix_variables(bin_dir, run)}
        self._process = start(server_command(bin_dir, run), environment, subprocess.PIPE, subprocess.PIPE)
        self._listener = Thread(target=self._listen, args=[reporter], daemon=True)
        self._listener.start()
        try:
            import_module("http.client")  # which takes a while, so it is done while the model loads
            self.port = self._await_port()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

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
            raise self.failure()
        return ports[0]

    def _listen(self, reporter: Reporter) -> None:
        told: set[str] = set()
        for data in self._process.stderr or ():
            self.log.append(line := data.decode(errors="replace"))
            if self.run.verbose:
                reporter.log(line)
                continue
            self._log_file.add(line)
            for notice in logs.notices(line):
                if notice not in told:
                    told.add(notice)
                    reporter.warn(notice)

    def failure(self) -> EngineError:
        """Why it no longer answers. This ends it, if it has not ended yet."""
        if self._closed:
            return EngineError("the model has been closed", remedy="load it again")
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._process.kill()
        self._listener.join()
        log = list(self.log)
        return logs.failure(self._process.wait(), log, self._log_file.save(log), self.run)

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        if os.getpid() != self._owner:  # a forked child is ending
            return
        self._closed = True
        if self.run.verbose and self._process.stdin:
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

    def prompt_ids(self, messages: Sequence[Json]) -> list[int]:
        return list(self.ask("/apply-template", {"messages": messages})["tokens"])

    def embed(self, texts: Sequence[str]) -> list[list[float]]:
        vectors = [item["embedding"] for item in self.ask("/v1/embeddings", {"input": texts})["data"]]
        if any(None in vector for vector in vectors):
            raise EngineError("the model's vector is not finite", remedy="download or convert it again")
        return vectors

    def stream(self, path: str, body: Mapping[str, object]) -> Generator[Json, None, None]:
        """Closing this hangs up, which stops the work."""
        # The pings let Ctrl-C through on Windows.
        with self._response(path, {**body, "stream": True, "sse_ping_interval": 1}) as response:
            for line in response:
                if line.startswith(b"data: {"):
                    event = json.loads(line.removeprefix(b"data: "))
                    if "error" in event:
                        raise RefusedError.of(event["error"])
                    yield event
                    if event.get("stop"):
                        return
                elif line.startswith(b"data: [DONE]"):
                    return
            raise self.failure()

    @contextmanager
    def _response(
        self, path: str, body: Mapping[str, object] | None
    ) -> Generator["HTTPResponse", None, None]:
        from http.client import HTTPConnection, HTTPException

        if self._closed or (os.getpid() == self._owner and not self.is_running):
            raise self.failure()  # by now the port may be another program's
        try:
            data = None if body is None else json.dumps(body, allow_nan=False).encode()
        except (TypeError, ValueError) as error:
            raise EngineError(
                f"the request is not JSON ({error})", remedy="give only text, numbers, lists and dictionaries"
            ) from None
        try:
            with closing(HTTPConnection(LOOPBACK, self.port)) as connection:
                connection.request(
                    "POST" if data else "GET", path, data, {"Authorization": f"Bearer {self.key}"}
                )
                with connection.getresponse() as response:
                    if response.status != 200:
                        raise RefusedError.of(json.loads(response.read())["error"])
                    yield response
        except (OSError, HTTPException):
            raise self.failure() from None
