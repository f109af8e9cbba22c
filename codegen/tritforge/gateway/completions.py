"""/v1/completions, whose echoed prompts the engine scores. A start that prompts share is computed once."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise, takewhile
from operator import eq
from typing import Any
from weakref import WeakKeyDictionary

from starlette.responses import Response

from tritforge.gateway import answers
from tritforge.gateway.call import Call, json_response
from tritforge.gateway.dialects.completions import Completion, Prompt, Score
from tritforge.gateway.faults import HttpError
from tritforge.gateway.known_scores import KnownScores
from tritforge.requests.errors import RequestError
from tritforge.runs.client import Client
from tritforge.runtime.engine import Engine, Json

# A delta net cannot go back, and a request does not say where its context ends and its choice begins.
# So its state is kept this many tokens before the end, in case a later request brings another choice.
_LIKELY_CHOICES = (20, 36, 68)
_LOOK_AHEAD = 256  # prompts of a list


@dataclass
class _Scoring:
    """One prompt is scored at a time, so that each can use what the one before it computed."""

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    known: KnownScores = field(default_factory=KnownScores)


_scorings: WeakKeyDictionary[Engine, _Scoring] = WeakKeyDictionary()


async def complete(call: Call) -> Response:
    client, dialect, data = await answers.prepare(Completion, call)
    if dialect.echoes:
        dialect.prompts = [await _tokenize(call, client, given) for given in dialect.given_prompts()]
    if dialect.echoes and dialect.alternatives is not None:
        body = json.loads(data)
        # The engine adds the scores to one whole answer. Otherwise the answers need a request of their own.
        if not body.get("stream") and dialect.choices_each == 1:
            whole = _joined(await _score(call, client, dialect.prompts, body))
            return await asyncio.to_thread(lambda: json_response(dialect.whole(whole)))
        kept = {name: body[name] for name in ("n_probs", "lora", "cache_prompt") if name in body}
        await _score(call, client, dialect.prompts, kept | {"n_predict": 0})
    return await answers.respond(call, client, dialect, data)


async def _tokenize(call: Call, client: Client, given: str | list[int]) -> Prompt:
    body = {"content": given, "add_special": True, "with_pieces": True}
    try:
        tokens = (await _ask(call, client, "/tokenize", body))["tokens"]
    except HttpError as error:
        if isinstance(given, str) or error.status == 503:
            raise
        raise RequestError(
            "'prompt' holds an id that the model's vocabulary lacks", remedy="use this model's tokenizer"
        ) from None
    if not tokens:
        raise RequestError("an empty 'prompt' cannot be echoed", remedy="give at least one token")
    if len(tokens) >= client.run.room:
        raise client.limits.too_long(len(tokens), client.run.room)
    pieces = (token["piece"] for token in tokens)
    return Prompt(
        given=given if isinstance(given, str) else None,
        ids=[token["id"] for token in tokens],
        pieces=[piece.encode() if isinstance(piece, str) else bytes(piece) for piece in pieces],
    )


async def _score(call: Call, client: Client, prompts: Sequence[Prompt], body: Json) -> list[Json]:
    """Give each prompt its scores, and return the engine's answers."""
    scoring = _scorings.setdefault(client.engine, _Scoring())
    order = sorted(
        range(len(prompts)), key=lambda index: prompts[index].ids
    )  # those that share are neighbours
    shared = [_shared(prompts[one], prompts[following]) for one, following in pairwise(order)]
    answered = {}
    for place, index in enumerate(order):
        prompt = prompts[index]
        # Each later prompt goes on from the token before the first that is its own.
        marks = {count - 1 for count in accumulate(shared[place : place + _LOOK_AHEAD], min)}
        guesses = {len(prompt.ids) - count for count in _LIKELY_CHOICES}
        marks |= {guess for guess in guesses if guess > max(marks, default=0)}
        async with scoring.turn:
            known = scoring.known if body.get("cache_prompt", True) else KnownScores()
            # Any client can change the adapters' scales.
            adapters = await (await call.ask(client, "/lora-adapters", b"", method="GET")).aread()
            settings = repr((body["n_probs"], body.get("lora"), adapters))
            prompt.scores = known.find(settings, prompt.ids)
            own = {"prompt": prompt.ids, "score_from": len(prompt.scores) + 1, "score_marks": sorted(marks)}
            answered[index] = await _ask(call, client, Completion.engine_route, body | own)
            prompt.scores += map(Score.of, answered[index].pop("prompt_scores"))
            known.keep(settings, prompt.ids, prompt.scores)
    return [answered[index] for index in range(len(prompts))]


def _shared(one: Prompt, other: Prompt) -> int:
    return sum(takewhile(bool, map(eq, one.ids, other.ids)))


def _joined(answered: list[Json]) -> Json:
    usages = [answer["usage"] for answer in answered]
    counts = ("prompt_tokens", "completion_tokens", "total_tokens")
    usage: Json = {name: sum(each[name] for each in usages) for name in counts}
    cached = sum(each["prompt_tokens_details"]["cached_tokens"] for each in usages)
    choices = [answer["choices"][0] | {"index": index} for index, answer in enumerate(answered)]
    whole = answered[0] | {
        "choices": choices,
        "usage": usage | {"prompt_tokens_details": {"cached_tokens": cached}},
    }
    if len(answered) > 1:
        whole.pop("timings", None)  # those of the first prompt alone
    return whole


async def _ask(call: Call, client: Client, route: str, body: Json) -> Any:
    response = await call.ask(client, route, json.dumps(body, ensure_ascii=False).encode(errors="replace"))
    return await asyncio.to_thread(json.loads, (await response.aread()).decode(errors="replace"))
