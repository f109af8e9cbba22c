"""A conversation's messages, made fit for the chat template.

Clients send the whole history with each turn, so a message that is refused once is refused for good. Nothing
here changes an earlier message when a turn is added, since the model would then read it again.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

from tritforge.requests.documents import left_out_note
from tritforge.requests.errors import RequestError
from tritforge.runtime.engine import Json

INSTRUCTIONS = ("system", "developer")
_MOST_LEVELS = 100  # of arguments; templates take 128, with the messages around them


def unreadable_part(what: str) -> Json:
    """It stands for a part of another API that has no form in a chat."""
    return {"type": "unreadable", "what": what}


def left_out(cause: str) -> Json:
    return {"type": "text", "text": left_out_note(cause)}


def with_sound_calls(message: Json) -> Json:
    """Templates need a call's arguments as an object, which those of a call that was cut short are not."""
    if (
        message.get("role") == "assistant"
        and message.get("content") is None
        and not message.get("tool_calls")
    ):
        return message | {"content": ""}  # llama.cpp wants one or the other
    if not isinstance(calls := message.get("tool_calls"), list):
        return message
    return message | {"tool_calls": list(map(_sound_call, calls))}


def _sound_call(call: Any) -> Any:
    match call:
        case {"function": {**function}}:
            return call | {"function": function | {"arguments": _arguments(function.get("arguments"))}}
    return call


def _arguments(given: object) -> str:
    text = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
    if text.strip() in ("", "null"):
        return "{}"
    with suppress(ValueError, RecursionError):
        # llama.cpp reads less than we do: no number beyond a float's range, and no half of a character.
        if isinstance(parsed := json.loads(text, parse_int=float), dict) and _levels(parsed) <= _MOST_LEVELS:
            json.dumps(parsed, allow_nan=False, ensure_ascii=False).encode()
            return text
    return json.dumps({"invalid_arguments": text}, ensure_ascii=False)


def _levels(value: object) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_levels, value.values() if isinstance(value, dict) else value), default=0)


def with_readable_parts(messages: Sequence[Json], read: Callable[[Any], list[Any]]) -> list[Json]:
    """A part that `read` refuses is refused only in the user's newest message.

    Anywhere else the client can no longer take it back, so the model is told that it is left out.
    """

    def readable(parts: list[Any], is_new: bool) -> Iterator[Any]:
        for part in parts:
            try:
                yield from read(part)
            except RequestError as error:
                if is_new:
                    raise
                yield left_out(error.cause)

    said = [message for message in messages if message["role"] not in INSTRUCTIONS]
    newest = said[-1] if said and said[-1]["role"] == "user" else None
    return [
        message | {"content": list(readable(message["content"], message is newest))}
        if isinstance(message.get("content"), list)
        else message
        for message in messages
    ]


def has_late_instructions(messages: Sequence[Json]) -> bool:
    return any(message["role"] in INSTRUCTIONS for message in messages[1:])


def with_one_system_message(messages: Sequence[Json]) -> list[Json]:
    """For templates that have no place for another. A later one becomes a note in a turn beside it.

    It is a turn of its own only if it must be: templates drop the reasoning before a user's last turn.
    """
    first = list(takewhile(lambda message: message["role"] in INSTRUCTIONS, messages))
    result = (
        [{"role": "system", "content": _joined([each.get("content") for each in first])}] if first else []
    )
    is_note = False  # whether the last of `result` holds nothing else
    for message in messages[len(first) :]:
        takes_note = bool(result) and result[-1]["role"] in ("user", "tool")
        if message["role"] in INSTRUCTIONS:
            note = _joined(["System note:", message.get("content")], "\n")
            if takes_note:
                result[-1] = result[-1] | {"content": _joined([result[-1].get("content"), note])}
            else:
                result.append({"role": "user", "content": note})
                is_note = True
            continue
        if is_note and message["role"] in ("user", "tool"):
            message = message | {"content": _joined([result.pop()["content"], message.get("content")])}
        result.append(message)
        is_note = False
    return result


def _joined(contents: Sequence[Any], gap: str = "\n\n") -> list[Any]:
    """As parts, of which only the two at each seam are joined."""
    parts: list[Any] = []
    for content in filter(None, contents):
        more = list(content) if isinstance(content, list) else [{"type": "text", "text": content}]
        match parts[-1:], more[0]:
            case [{"text": str(before)}], {"text": str(after)}:
                parts[-1:], more[0] = [], {"type": "text", "text": before + gap + after}
        parts += more
    return parts
