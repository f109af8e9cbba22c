"""The tools of a request, and whether the answer has to call one."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from tritforge.requests.errors import RequestError, expected, unsupported
from tritforge.requests.schemas import Schema, SchemaError, tool_parameters
from tritforge.runtime.engine import Json

Choice = Literal["auto", "none", "required"]


@dataclass(frozen=True)
class Tools:
    shown: Sequence[Json]  # to the model, in OpenAI's form
    choice: Choice
    parallel: bool | None  # None is as the template allows
    strict: Mapping[str, Schema]  # the parameters of those whose calls are checked


def read_tools(tools: object, choice: object, parallel: object) -> Tools | None:
    """From OpenAI's `tools`, `tool_choice` and `parallel_tool_calls` for chats."""
    if not isinstance(parallel, bool | None):
        expected("parallel_tool_calls", "true or false", parallel)
    if not isinstance(tools, list | tuple | None):
        expected("tools", "a list", tools)
    shown = list(map(_tool, tools or ()))
    # llama.cpp can require a call, but not say of which tool. So it is shown only those.
    match choice:
        case {"type": "function"}:
            shown, choice, parallel = [_named(choice, shown)], "required", False
        case {"type": "allowed_tools", "allowed_tools": {"tools": [*allowed], "mode": mode}}:
            shown, choice = [_named(each, shown) for each in allowed], mode
    settled = _choice(choice)
    if not shown:
        if settled == "required":
            raise RequestError("a forced 'tool_choice' needs 'tools'", remedy="give some, or leave it out")
        return None
    checked = [tool["function"] for tool in shown if tool["function"].get("strict")]
    defined: dict[str, str] = {}
    with _as_request_error():
        strict = {function["name"]: Schema(function.get("parameters") or {}) for function in checked}
        return Tools([_enforceable(tool, defined) for tool in shown], settled, parallel, strict)


def with_listed_arguments(tools: Sequence[Json]) -> Sequence[Json]:
    """For templates that put each argument between tags, whose calls hold only the root's `properties`."""
    roots = (tool["function"].get("parameters") or {} for tool in tools)
    if not any(root.keys() & {"anyOf", "oneOf", "allOf"} for root in roots):
        return tools
    defined: dict[str, str] = {}
    with _as_request_error():
        return [_enforceable(tool, defined, lists_arguments=True) for tool in tools]


@contextmanager
def _as_request_error() -> Iterator[None]:
    try:
        yield
    except SchemaError as error:
        raise RequestError(f"in a tool's parameters, {error.cause}", remedy=error.remedy) from None


def _choice(choice: object) -> Choice:
    match choice:
        case None | "auto":
            return "auto"
        case "none":
            return "none"
        case "required":
            return "required"
    unsupported("this 'tool_choice'", "give auto, none, required or a function")


def _tool(tool: Any) -> Json:
    match tool:
        case {"type": "function", "function": {"name": str()} as function}:
            return {**tool, "function": {key: value for key, value in function.items() if value is not None}}
        case {"type": str(kind)} if kind != "function":
            unsupported(f"a tool of type {kind[:40]!r}", "give only functions")
    raise RequestError(
        "one of 'tools' is no function with a name",
        remedy='give {"type": "function", "function": {"name": ...}}',
    )


def _named(wanted: Any, tools: Sequence[Json]) -> Json:
    match wanted:
        case {"function": {"name": name}} | {"name": name}:
            for tool in tools:
                if tool["function"]["name"] == name:
                    return tool
            raise RequestError(
                f"'tool_choice' names {str(name)[:80]!r}, which is not in 'tools'", remedy="name one that is"
            )
    unsupported("a 'tool_choice' without a name", "name one of 'tools'")


def _enforceable(tool: Json, defined: dict[str, str], *, lists_arguments: bool = False) -> Json:
    if (parameters := tool["function"].get("parameters")) is None:
        return tool
    mended = tool_parameters(parameters, defined, lists_arguments=lists_arguments)
    return tool | {"function": {**tool["function"], "parameters": mended}}
