"""A coding agent's day, as the chat requests that it sends. Every answer in their histories is scripted."""

import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tritforge.runtime.engine import Json

# Words of text at a scale of 1, where the tools and the system prompt are about as long as opencode's.
_SYSTEM, _TOOL, _TITLE_RULES, _QUESTION, _RESULT, _ANSWER, _NOTE = 2000, 650, 300, 30, 150, 40, 30
_TOOLS = {"read": "path", "grep": "pattern", "edit": "patch", "bash": "command", "list": "folder"}
_WORDS = """the a of to and in is for with that it on as by from not or be this when each all one new first
file line test code name value type list call error change read write run check use make find keep add show
user tool path text size time data case step part rule work result number function folder project command"""


@dataclass(frozen=True)
class Step:
    name: str
    messages: Sequence[Json]
    tools: Sequence[Json] = ()
    restarts: bool = False  # the server is restarted before it


def agent_day(scale: float = 1, seed: int = 0) -> list[Step]:
    """Days of different seeds part within their first words."""
    return list(_Day(scale, seed).steps())


class _Day:
    def __init__(self, scale: float, seed: int) -> None:
        self._scale, self._random, self._calls = scale, random.Random(seed), 0
        self._tools = [self._tool(name, argument) for name, argument in _TOOLS.items()]
        self._system = self._message("system", _SYSTEM)
        self._title_rules = self._message("system", _TITLE_RULES)

    def steps(self) -> Iterator[Step]:
        first = [self._system]
        yield from self._task("task 1", first, ["grep", "read"])
        yield self._title(first)
        yield from self._task("task 2", first, ["read", "edit"], has_note=True)

        second = [self._system]
        yield from self._task("second conversation", second, ["list"])
        yield self._title(second)

        yield from self._task("task 3", first, ["bash"], restarts=True)
        first.append(self._message("user", _QUESTION))
        yield self._step("question", first)
        yield self._step("retry", first)
        first[-1] = self._message("user", _QUESTION)
        yield self._step("edited question", first)
        first.append(self._message("assistant", _ANSWER))

        yield from self._task("task 4", second, ["edit"], restarts=True, has_note=True)
        yield from self._task("task 5", first, ["bash"])

    def _task(
        self, name: str, chat: list[Json], tools: list[str], restarts: bool = False, has_note: bool = False
    ) -> Iterator[Step]:
        chat.append(self._message("user", _QUESTION))
        if has_note:
            chat.append(self._message("system", _NOTE))
        yield self._step(f"{name}, with a system note" if has_note else name, chat, restarts)
        for tool in tools:
            self._calls += 1
            call_id = f"call{self._calls:05}"  # Mistral's templates want nine letters and digits
            function = {"name": tool, "arguments": json.dumps({_TOOLS[tool]: self._text(_QUESTION // 3)})}
            call = {"id": call_id, "type": "function", "function": function}
            chat.append({"role": "assistant", "content": "", "tool_calls": [call]})
            chat.append(self._message("tool", _RESULT) | {"tool_call_id": call_id})
            yield self._step(f"{name}, after {tool}", chat)
        chat.append(self._message("assistant", _ANSWER))

    def _step(self, name: str, chat: list[Json], restarts: bool = False) -> Step:
        return Step(name, tuple(chat), self._tools, restarts)

    def _title(self, chat: list[Json]) -> Step:
        return Step("title", (self._title_rules, chat[1]))

    def _tool(self, name: str, argument: str) -> Json:
        parameters = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
        function = {"name": name, "description": self._text(_TOOL), "parameters": parameters}
        return {"type": "function", "function": function}

    def _message(self, role: str, words: int) -> Json:
        return {"role": role, "content": self._text(words)}

    def _text(self, words: int) -> str:
        return " ".join(self._random.choices(_WORDS.split(), k=max(3, round(words * self._scale)))) + "."
