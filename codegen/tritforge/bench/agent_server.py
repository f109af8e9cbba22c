"""The server that an agent's day is replayed against: any OpenAI-compatible one on this machine."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
import psutil

from tritforge.bench.errors import BenchError
from tritforge.host.commands import ending, first_error, stop
from tritforge.host.network import Address
from tritforge.runtime.engine import Json

_START_SECONDS = 600
_STOP_SECONDS = 60  # it may have states to save


class RequestFailedError(BenchError):
    """The server answered with an error."""


def local_url(text: str) -> httpx.URL:
    """The API's base, with a numeric host, so that the address that is checked is the one that is used."""
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme != "http" or not url.host or not 0 < (url.port or 80) < 1 << 16:
        raise BenchError(f"{text!r} is not an http URL", remedy="give one such as http://127.0.0.1:8080/v1")
    address = Address(url.host, url.port or 80).resolved()
    if not address.is_loopback:
        raise BenchError(f"{url.host} is not a loopback address", remedy="run bench beside the server")
    path = url.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
    return httpx.URL(scheme="http", host=address.host, port=address.port, path=f"{path}/")


def command_words(text: str) -> list[str]:
    """Raises ValueError."""
    if not (words := shlex.split(text.replace("\\", "\\\\") if sys.platform == "win32" else text)):
        raise ValueError("expected a command, found nothing")
    return words


class Server:
    """Given a command, it is started and ended here. Otherwise it is running already."""

    def __init__(self, url: httpx.URL, command: Sequence[str], log: Path) -> None:
        self.url, self.command, self._log = url, command, log
        key = os.environ.get("OPENAI_API_KEY")
        headers = {b"authorization": f"Bearer {key}".encode()} if key else {}
        self._http = httpx.Client(
            base_url=url,
            headers=headers,
            timeout=None,  # a long prompt takes many minutes
            limits=httpx.Limits(max_keepalive_connections=0),
            trust_env=False,  # no proxy
        )
        self._process: subprocess.Popen[bytes] | None = None

    def close(self) -> None:
        self._stop()
        self._http.close()

    def ask(self, path: str, body: Json | None = None) -> Any:
        try:
            response = self._http.request("GET" if body is None else "POST", path, json=body)
        except httpx.TransportError as error:
            raise BenchError(
                f"{self.url} does not answer ({error})",
                remedy="see why the server ended" if self.command else "start the server, or give --start",
                log=self._log if self.command else None,
            ) from None
        if response.is_success:
            with suppress(ValueError):
                return response.json()
        raise RequestFailedError(
            f"{response.url} answered with status {response.status_code}",
            response.text[:400],
            remedy="put the server's key in OPENAI_API_KEY"
            if response.status_code == 401
            else "check the URL and -m, and that the model takes tools and its context holds the day",
        )

    def start(self) -> None:
        """Or restart. It returns when the model is loaded."""
        self._stop()
        if self._status("models") is not None:
            raise BenchError(
                f"a server that bench cannot restart answers at {self.url}",
                remedy="stop it, and give --start a command that stays in the foreground",
            )
        self._log.parent.mkdir(parents=True, exist_ok=True)
        with self._log.open("wb") as log:
            try:
                self._process = subprocess.Popen(
                    self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=subprocess.STDOUT
                )
            except OSError as error:
                cause = f"cannot run {self.command[0]} ({error.strerror})"
                raise BenchError(cause, remedy="correct --start") from None
        deadline = time.monotonic() + _START_SECONDS
        while {self._status("models"), self._status("../health")} & {None, 503}:
            if (status := self._process.poll()) is not None:
                said = first_error(self._log.read_text("utf-8", "replace"))
                cause = f"the server ended before it answered ({ending(status)})"
                raise BenchError(cause, said, remedy="correct --start", log=self._log)
            if time.monotonic() > deadline:
                cause = f"nothing answered at {self.url} within {_START_SECONDS} s"
                raise BenchError(cause, remedy="check that --start uses that port", log=self._log)
            time.sleep(0.05)

    def _status(self, path: str) -> int | None:
        try:
            return self._http.get(path, timeout=10).status_code
        except httpx.TransportError:
            return None

    def _stop(self) -> None:
        """With its children, since the command may be a script that starts the server."""
        if not (process := self._process):
            return
        self._process, children = None, []
        with suppress(psutil.Error):
            children = psutil.Process(process.pid).children(recursive=True)
        stop(process, _STOP_SECONDS)
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for child in children:
                with suppress(psutil.Error):
                    end(child)
            _, children = psutil.wait_procs(children, _STOP_SECONDS)
