"""Replaying an agent's day, and counting the tokens that the server computed and those that it had to."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tritforge.bench.agent_day import Step
from tritforge.bench.agent_server import RequestFailedError, Server
from tritforge.bench.errors import BenchError
from tritforge.host.progress import Reporter
from tritforge.runtime.engine import Json


@dataclass(frozen=True)
class Cost:
    """Of a request or of the day. A count is None if the server gives no way to know it."""

    name: str
    prompt_tokens: int | None
    new_tokens: int | None  # those after the longest start that an earlier prompt shares
    computed_tokens: int | None
    answer_tokens: int | None
    seconds: float


@dataclass
class Replay:
    url: str
    model: str
    requests: list[Cost] = field(default_factory=list)
    start_seconds: list[float] = field(default_factory=list)  # not part of the day's time
    notes: list[str] = field(default_factory=list)

    @property
    def total(self) -> Cost:
        return Cost(
            name="the day",
            prompt_tokens=_sum(each.prompt_tokens for each in self.requests),
            new_tokens=_sum(each.new_tokens for each in self.requests),
            computed_tokens=_sum(each.computed_tokens for each in self.requests),
            answer_tokens=_sum(each.answer_tokens for each in self.requests),
            seconds=sum(each.seconds for each in self.requests),
        )


def replay_day(
    server: Server, day: Sequence[Step], model: str | None, answer_tokens: int, reporter: Reporter
) -> Replay:
    replay = Replay(str(server.url), model or "")
    prompts: list[list[int]] = []
    takes_notes = True
    with reporter.step(f"Replaying {len(day)} requests") as advance:
        for index, step in enumerate(day):
            restarts = bool(server.command) and step.restarts
            if restarts or (server.command and index == 0):
                started = time.perf_counter()
                server.start()
                replay.start_seconds.append(time.perf_counter() - started)
            replay.model = replay.model or _first_model(server)
            body = {"model": replay.model, "max_tokens": answer_tokens, "temperature": 0}
            if step.tools:
                body["tools"] = step.tools
            body["messages"] = step.messages if takes_notes else _notes_as_users(step.messages)
            name = f"restart; {step.name}" if restarts else step.name
            try:
                cost = _measure(server, name, body, prompts)
            except RequestFailedError:
                if body["messages"] == (plain := _notes_as_users(step.messages)):
                    raise
                takes_notes = False
                replay.notes.append("the server refused a late system message, so those went as the user's")
                cost = _measure(server, name, body | {"messages": plain}, prompts)
            replay.requests.append(cost)
            advance(index + 1, len(day))
    replay.notes += _caveats(server, replay)
    return replay


def _measure(server: Server, name: str, body: Json, earlier: list[list[int]]) -> Cost:
    """The prompt's ids are added to `earlier`."""
    started = time.perf_counter()
    answer = server.ask("chat/completions", body)
    seconds = time.perf_counter() - started

    prompt, new = _count(answer, "usage", "prompt_tokens"), None
    computed = _count(answer, "timings", "prompt_n")
    cached = _count(answer, "usage", "prompt_tokens_details", "cached_tokens")
    if computed is None and prompt is not None and cached is not None:
        computed = prompt - cached
    if (ids := _prompt_ids(server, body)) and len(ids) == prompt:
        new = len(ids) - max((_shared(ids, other) for other in earlier), default=0)
        earlier.append(ids)
    return Cost(name, prompt, new, computed, _count(answer, "usage", "completion_tokens"), seconds)


def _shared(ids: Sequence[int], other: Sequence[int]) -> int:
    pairs = enumerate(zip(ids, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(ids), len(other)))


def _prompt_ids(server: Server, body: Json) -> list[int] | None:
    """OpenAI's API cannot tell them, so these routes are llama.cpp's."""
    try:
        rendered = server.ask("../apply-template", body)
        if "tokens" not in rendered:
            text = {"model": body["model"], "content": rendered["prompt"], "add_special": True}
            rendered = server.ask("../tokenize", text)
        return list(rendered["tokens"])
    except (RequestFailedError, KeyError, TypeError):
        return None


def _first_model(server: Server) -> str:
    match server.ask("models"):
        case {"data": [{"id": str(name)}, *_]}:
            return name
    raise BenchError(f"{server.url} lists no model", remedy="name one with -m")


def _notes_as_users(messages: Sequence[Json]) -> tuple[Json, ...]:
    later = (each | {"role": "user"} if each["role"] == "system" else each for each in messages[1:])
    return (messages[0], *later)


def _caveats(server: Server, replay: Replay) -> list[str]:
    notes, first, total = [], replay.requests[0], replay.total
    if not server.command:
        notes.append("the server was not restarted; give --start for the day's two restarts")
    if total.computed_tokens is None:
        notes.append("the server does not say how many tokens it took from its cache")
    if total.new_tokens is None:
        notes.append("the server does not give a prompt's tokens, so the new ones were not counted")
    if first.prompt_tokens and 2 * (first.computed_tokens or first.prompt_tokens) < first.prompt_tokens:
        notes.append("the server remembered this day from an earlier run; give another --seed")
    return notes


def _count(value: object, *keys: str) -> int | None:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, int) else None


def _sum(counts: Iterable[int | None]) -> int | None:
    listed = list(counts)
    return None if None in listed else sum(filter(None, listed))
