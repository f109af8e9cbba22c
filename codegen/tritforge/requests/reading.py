"""A `Request` from fields in the form of OpenAI's chats and completions, with llama.cpp's additions."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tritforge.requests.errors import RequestError, expected, unsupported
from tritforge.requests.request import Request
from tritforge.requests.schemas import Schema, SchemaError
from tritforge.requests.tools import read_tools
from tritforge.runtime.engine import Json
from tritforge.runtime.run import NO_LIMIT
from tritforge.runtime.sampling import MOST_TEMPERATURE, NAMES, WHOLE_NUMBERS, Sampling
from tritforge.shapes.settings import EFFORTS

_MOST_WHOLE = 2**31 - 1  # llama.cpp keeps only the low bits of a larger number
_ENGINES_NUMBERS = re.compile(
    r"n|n_\w+|id_slot|min_keep|mirostat|(top_)?logprobs|\w+_(last_n|length|interval)"
)
_COUNTS = ("n_probs", "logprobs", "top_logprobs")
_PRIVATE = ("score_from", "score_marks")  # by which the gateway has the engine score a prompt
_RANDOM_SEED = 2**32 - 1
_LIMITS = ("n_predict", "max_completion_tokens", "max_tokens")  # the first that is given counts
_BUDGETS = ("think_budget", "reasoning_budget_tokens", "thinking_budget_tokens")


def read_request(given: Mapping[str, Any], *, chat: bool) -> Request:
    """A field that is null counts as left out. Those that have no rule here go to the engine as they are."""
    fields = {name: value for name, value in given.items() if value is not None}
    # Each reader takes its own fields out, so `fields` ends up as the rest.
    request = Request(
        messages=_messages(fields.pop("messages", None)) if chat else None,
        prompt=None if chat else _prompt(fields.pop("prompt", None)),
        sampling=_sampling(fields),
        max_tokens=_limit(fields, _LIMITS),
        stop=_stop(fields.pop("stop", ())),
        think=_think(fields),
        effort=_effort(fields),
        think_budget=_limit(fields, _BUDGETS) if chat else None,
        tools=read_tools(*(fields.pop(key, None) for key in ("tools", "tool_choice", "parallel_tool_calls"))),
        schema=_schema(fields),
        extra=fields,
    )
    check_engine_fields(fields)
    return request


def check_engine_fields(fields: Mapping[str, Any]) -> None:
    """Those of a client's that go to the engine as they are."""
    for name, value in fields.items():
        if name in _PRIVATE:
            unsupported(f"'{name}'", "score a prompt with 'echo' and 'logprobs' on /v1/completions")
        if name in _COUNTS and isinstance(value, int | float) and value < 0:
            expected(name, "a whole number, 0 or more", value)
        if _ENGINES_NUMBERS.fullmatch(name) and isinstance(value, int | float) and abs(value) > _MOST_WHOLE:
            expected(name[:40], f"a number up to {_MOST_WHOLE}", value)


def read_schema(schema: object) -> Schema:
    try:
        return Schema(schema)
    except SchemaError as error:
        raise RequestError(error.cause, remedy=error.remedy) from None


def _messages(messages: object) -> list[Json]:
    if not isinstance(messages, list | tuple):
        expected("messages", "a list of messages", messages)
    for number, message in enumerate(messages, 1):
        if not (isinstance(message, Mapping) and isinstance(message.get("role"), str)):
            raise RequestError(
                f"message {number} has no role", remedy='give {"role": "user", "content": ...}'
            )
    return list(map(dict, messages))


def _prompt(prompt: object) -> object:
    if not isinstance(prompt, str | list | dict):
        expected("prompt", "a text, or a list of texts or token ids", prompt)
    return prompt


def _sampling(fields: Json) -> Sampling:
    settings = {name: _number(name, fields.pop(name)) for name in NAMES if name in fields}
    if settings.get("temperature", 1) < 1 / MOST_TEMPERATURE:
        settings["temperature"] = 0.0
    if settings.get("seed", -1) != -1:
        settings["seed"] %= _RANDOM_SEED
    return Sampling.of(settings)


def _number(name: str, value: object) -> float:
    most = math.inf if name == "seed" else _MOST_WHOLE if name in WHOLE_NUMBERS else MOST_TEMPERATURE
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) <= most:
        expected(name, "a number" if name == "seed" else f"a number up to {most:.10g}", value)
    if name in WHOLE_NUMBERS and value % 1 != 0:
        expected(name, "a whole number", value)
    return int(value) if name in WHOLE_NUMBERS else float(value)


def _limit(fields: Json, names: Sequence[str]) -> int | None:
    given = [(name, fields.pop(name)) for name in names if name in fields]
    for name, value in given:
        if type(value) not in (int, float) or not NO_LIMIT <= value <= _MOST_WHOLE or value % 1:
            expected(name, f"a whole number from 0 to {_MOST_WHOLE}, or -1 for no limit", value)
    return int(given[0][1]) if given else None


def _stop(stop: object) -> list[str]:
    texts = [stop] if isinstance(stop, str) else stop
    if not (isinstance(texts, list | tuple) and all(isinstance(text, str) for text in texts)):
        expected("stop", "a text or a list of texts", stop)
    return [text for text in texts if text]


def _think(fields: Json) -> bool | None:
    variables, effort = fields.get("chat_template_kwargs", {}), fields.get("reasoning_effort")
    if not isinstance(variables, Mapping):
        expected("chat_template_kwargs", "an object", variables)
    if not isinstance(switch := variables.get("enable_thinking"), bool | None):
        expected("enable_thinking", "true or false", switch)
    if str(effort or "").lower() == "none":
        return False
    return True if switch is None and effort else switch


def _effort(fields: Json) -> str | None:
    effort = fields.pop("reasoning_effort", fields.get("chat_template_kwargs", {}).get("reasoning_effort"))
    if not isinstance(effort, str | None):
        expected("reasoning_effort", f"none, {', '.join(EFFORTS[:-1])} or {EFFORTS[-1]}", effort)
    return effort.lower() if effort else None


def _schema(fields: Json) -> Schema | None:
    schema = fields.pop("json_schema", None)
    match fields.pop("response_format", {}):
        case {"type": "json_schema" | "json_object", "schema": schema}:
            pass
        case {"type": "json_schema", "json_schema": {"schema": schema}}:
            pass
        case {"type": "json_schema" | "json_object"}:
            schema = schema or {}
        case {"type": kind} if kind != "text":
            unsupported("this 'response_format'", "give the type text, json_object or json_schema")
        case other if not isinstance(other, Mapping):
            expected("response_format", "an object", other)
    return None if schema is None else read_schema({"type": "object"} if schema == {} else schema)
