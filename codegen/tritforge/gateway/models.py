"""The models behind a gateway, and which of them are loaded. Only the event loop's thread uses these."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager
from dataclasses import dataclass
from threading import Thread

from tritforge.gateway.faults import HttpError
from tritforge.runs.client import Client
from tritforge.runtime.run import Run

_POLL_SECONDS = 0.05


class OneModel:
    """It is loaded for as long as the gateway runs, and answers to any name."""

    def __init__(self, client: Client) -> None:
        self.client, self.runs = client, {client.run.name: client.run}

    def status(self, name: str) -> str:
        return "loaded"

    def find(self, name: object) -> str:
        return self.client.run.name

    @asynccontextmanager
    async def use(self, name: object) -> AsyncIterator[Client]:
        yield self.client

    def close(self) -> None:
        self.client.close()


@dataclass
class _Loaded:
    client: "Future[Client]"
    users: int = 0

    @property
    def has_failed(self) -> bool:
        return self.client.done() and bool(
            self.client.exception() or not self.client.result().engine.is_running
        )

    def close(self) -> None:
        if self.client.done() and not self.client.exception():
            self.client.result().close()


class ManyModels:
    """Each is loaded by the first request that names it. The one that was used longest ago makes room."""

    def __init__(self, runs: Mapping[str, Run], most: int, start: Callable[[Run], Client]) -> None:
        self.runs, self.most, self._start = runs, most, start
        self._loaded: dict[str, _Loaded] = {}  # in the order of their last use
        self._queue = asyncio.Lock()  # or requests for a busy model could keep another out for ever

    def status(self, name: str) -> str:
        if not (loaded := self._loaded.get(name)) or loaded.has_failed:
            return "unloaded"
        return "loaded" if loaded.client.done() else "loading"

    def find(self, name: object) -> str:
        if isinstance(name, str) and name not in self.runs:
            name = name.removesuffix(":latest")  # which Ollama's clients add
        alike = [known for known in self.runs if known.lower() == str(name).lower()]
        if name in alike or len(alike) == 1:
            return str(name) if name in alike else alike[0]
        cause = f"there is no model {str(name)[:80]!r}" if name else "the request names no 'model'"
        raise HttpError(400, f"{cause}", remedy=f"choose from {', '.join(self.runs)}")

    @asynccontextmanager
    async def use(self, name: object) -> AsyncIterator[Client]:
        name = self.find(name)
        async with self._queue:
            while not self._make_room(name):
                await asyncio.sleep(_POLL_SECONDS)
            loaded = self._loaded.pop(name) if name in self._loaded else self._load(name)
            self._loaded[name] = loaded
            loaded.users += 1
        try:
            yield await asyncio.wrap_future(loaded.client)
        finally:
            loaded.users -= 1

    async def unload(self, name: object) -> None:
        """Once its requests are answered."""
        name = self.find(name)
        async with self._queue:
            while name in self._loaded and not self._is_idle(name):
                await asyncio.sleep(_POLL_SECONDS)
            if name in self._loaded:
                self._loaded.pop(name).close()

    def close(self) -> None:
        for loaded in list(self._loaded.values()):
            loaded.close()

    def _is_idle(self, name: str) -> bool:
        return not self._loaded[name].users and self._loaded[name].client.done()

    def _make_room(self, name: str) -> bool:
        for failed in [other for other, loaded in self._loaded.items() if loaded.has_failed]:
            self._loaded.pop(failed).close()
        if name in self._loaded or len(self._loaded) < self.most:
            return True
        if idle := next(filter(self._is_idle, self._loaded), None):
            self._loaded.pop(idle).close()
        return idle is not None

    def _load(self, name: str) -> _Loaded:
        client: Future[Client] = Future()
        client.set_running_or_notify_cancel()  # so that one request which leaves does not cancel it for all

        def load() -> None:
            try:
                client.set_result(self._start(self.runs[name]))
            except Exception as error:
                client.set_exception(error)

        Thread(target=load, daemon=True).start()  # a pool's thread would hold up Ctrl-C
        return _Loaded(client)


Models = OneModel | ManyModels
