"""Embedding one text after another, with no more context than the longest so far has needed."""

from dataclasses import replace

from tritforge.host.paths import Home
from tritforge.host.progress import Reporter
from tritforge.runs.client import Client
from tritforge.runtime.run import Run

_FIRST_CONTEXT = 512


class Embedder:
    """The run's context is only the limit, since a cache of the trained length would take gigabytes."""

    def __init__(self, home: Home, run: Run, reporter: Reporter) -> None:
        self._limit = run.context
        self._client = Client(home, replace(run, context=min(run.context, _FIRST_CONTEXT)), reporter)

    def close(self) -> None:
        self._client.close()

    def embed(self, text: str) -> list[float]:
        run, tokens = self._client.run, self._client.tokens_to_embed(text)
        if tokens > self._limit:
            raise self._client.limits.too_long(tokens, self._limit)
        if tokens > run.room:
            self._client.restart(replace(run, context=min(self._limit, 1 << (tokens - 1).bit_length())))
        return self._client.embed([text])[0]
