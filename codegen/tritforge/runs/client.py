"""Asking a run's engine from this process, by the request rules."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import NamedTuple

from tritforge.host.outputs import Log
from tritforge.host.paths import Home
from tritforge.host.progress import Reporter
from tritforge.requests import rules
from tritforge.requests.errors import TooLongError
from tritforge.requests.media import has_pictures
from tritforge.requests.replies import Piece, Reply
from tritforge.requests.request import Request
from tritforge.runs.encoders import obtain_encoder, require_memory_for
from tritforge.runtime.engine import Engine, Json, RefusedError
from tritforge.runtime.engine_log import EngineLog
from tritforge.runtime.run import Run


class LimitNames(NamedTuple):
    """How the user raises each limit, for remedies."""

    context: str = "-c"
    answer: str = "-n"

    def too_long(self, tokens: int, context: int, at_least: bool = False) -> TooLongError:
        return TooLongError(tokens, context, remedy=f"raise {self.context} or shorten it", at_least=at_least)


class Client:
    """It starts the engine, which ends when it is closed. Any thread may ask."""

    def __init__(
        self,
        home: Home,
        run: Run,
        reporter: Reporter,
        limits: LimitNames | None = None,
        log: EngineLog | None = None,
    ) -> None:
        self._start = partial(Engine, home.bin, reporter=reporter, log=log or EngineLog(home.log(Log.RUN)))
        self.engine, self.limits = self._start(run), limits or LimitNames()
        self._abilities: rules.Abilities | None = None
        self._home, self.reporter = home, reporter
        self._seeing: Engine | None = None  # the one that has loaded the encoder

    @property
    def run(self) -> Run:
        return self.engine.run

    def close(self) -> None:
        self.engine.close()

    def restart(self, run: Run | None = None) -> None:
        """If that fails, the old engine stays, and tells why it no longer answers."""
        old = self.engine
        if old.is_running:
            old.close()
        self.engine, self._abilities = self._start(run or old.run), None
        old.close()

    def answer(self, request: Request, reply: Reply) -> Generator[Piece, None, None]:
        """Fill `reply` as the pieces come. A request that is wrong in itself is refused at once."""
        body = self._body(request) | {"return_progress": True}
        path = "/completion" if request.messages is None else "/v1/chat/completions"

        def pieces() -> Generator[Piece, None, None]:
            with self._explaining(), closing(self.engine.stream(path, body)) as events:
                yield from filter(any, map(reply.take, events))
            rules.finish(request, self.run, reply)
            rules.require_whole(request, reply, self.limits.answer, self.limits.context)

        return pieces()

    def prompt_ids(self, request: Request) -> list[int]:
        """Those of a chat, with -1 for each token of a picture."""
        body = self._body(request)
        with self._explaining():
            return list(self.engine.ask("/apply-template", body)["tokens"])

    def embed(self, texts: Sequence[str]) -> list[list[float]]:
        try:
            return self.engine.embed(texts) if texts else []
        except RefusedError:
            self.check_lengths(texts)
            raise

    def check_lengths(self, texts: Sequence[str]) -> None:
        """The engine takes a text that does not fit an embedding model's batch for a fault of its own."""
        for text in texts:
            if (tokens := self.tokens_to_embed(text)) > self.run.room:
                raise self.limits.too_long(tokens, self.run.room) from None

    def tokenize(self, text: str) -> list[int]:
        return list(self.engine.ask("/tokenize", {"content": text})["tokens"])

    def tokens_to_embed(self, text: str) -> int:
        body = {"content": text, "add_special": True, "parse_special": False}
        return len(self.engine.ask("/tokenize", body)["tokens"])

    def abilities(self) -> rules.Abilities:
        self._abilities = self._abilities or rules.Abilities.of(self.engine.ask("/props"), self._render)
        return self._abilities

    def prepare_encoder(self) -> None:
        """Before a request with pictures. For the first, this can take a download."""
        if encoder := self.run.encoder:
            file = obtain_encoder(self._home, encoder, self.reporter)
            if self._seeing is not self.engine and not self.run.gpu:
                require_memory_for(file)
            self._seeing = self.engine

    def _body(self, request: Request) -> Json:
        body = rules.engine_body(request, self.run, self.abilities)
        if has_pictures(body, request.messages is not None):
            self.prepare_encoder()
        return body

    def _render(self, body: Json) -> str:
        try:
            return str(self.engine.ask("/apply-template", body)["prompt"])
        except RefusedError:
            return ""

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except RefusedError as refusal:
            said = refusal.said
            if said.get("type") == "exceed_context_size_error":
                raise self.limits.too_long(said["n_prompt_tokens"], said["n_ctx"]) from None
            raise
