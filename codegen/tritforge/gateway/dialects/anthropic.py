"""Anthropic's Messages."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tritforge.gateway.dialects.base import (
    file_part,
    image_part,
    list_in,
    new_id,
    object_in,
    part,
    refuse_any,
    text_part,
    tool_call,
    type_of,
)
from tritforge.gateway.dialects.blocks import Block, BlockDialect
from tritforge.gateway.faults import TOO_LONG, HttpError
from tritforge.requests.documents import titled
from tritforge.requests.errors import expected, unsupported
from tritforge.requests.history import unreadable_part
from tritforge.runtime.engine import Json
from tritforge.runtime.run import Run

_SAME_FIELDS = ("max_tokens", "temperature", "top_p", "top_k", "stream", "chat_template_kwargs", "id_slot")
_DELTAS = {
    "reasoning": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}
_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
}
# One agent begins its system prompt with a checksum of the request, after which nothing would be cached.
_CHECKSUM = re.compile(r"\A(x-anthropic-billing-header:[^\n]*?cch=)\w+;")


class Messages(BlockDialect):
    def __init__(self, body: Json, run: Run) -> None:
        super().__init__(body, run)
        self._id = new_id("msg")

    def fields(self) -> Json:
        body = self.body
        refuse_any(body, "mcp_servers", "container")
        if not isinstance(body.get("messages"), list):
            expected("messages", "a list of messages", body.get("messages"))
        output = object_in(body, "output_config")
        fields = {name: body.get(name) for name in _SAME_FIELDS} | {
            "messages": _system(body) + [each for turn in body["messages"] for each in _messages(turn)],
            "tools": _tools(list_in(body, "tools")),
            "stop": body.get("stop_sequences"),
            "verbose": bool(body.get("stop_sequences")),  # only then does the engine say which it met
            "reasoning_effort": output.get("effort"),
            "json_schema": (object_in(output, "format") or object_in(body, "output_format")).get("schema"),
            "return_progress": True,
        }
        fields |= _tool_choice(object_in(body, "tool_choice"))
        match object_in(body, "thinking"):
            case {"type": "disabled"}:
                fields["reasoning_effort"] = "none"
            case {"type": "enabled" | "adaptive", **rest}:
                fields["thinking_budget_tokens"] = rest.get("budget_tokens")
                fields["chat_template_kwargs"] = {"enable_thinking": True} | object_in(
                    body, "chat_template_kwargs"
                )
        return fields | object_in(body, "extra_params")

    def answer(self) -> Json:
        return self._message() | self._ending() | {"content": list(map(_block, self.blocks))}

    def started(self) -> Iterator[str]:
        yield _event("message_start", message=self._message())

    def still_working(self) -> str:
        return _event("ping")

    def opened(self, block: Block) -> Iterator[str]:
        yield _event("content_block_start", index=block.index, content_block=_block(block))

    def grown(self, block: Block, text: str) -> Iterator[str]:
        kind, key = _DELTAS[block.kind]
        yield _event("content_block_delta", index=block.index, delta={"type": kind, key: text})

    def closed(self, block: Block) -> Iterator[str]:
        if block.kind == "reasoning":
            signature = {"type": "signature_delta", "signature": ""}
            yield _event("content_block_delta", index=block.index, delta=signature)
        yield _event("content_block_stop", index=block.index)

    def ended(self) -> Iterator[str]:
        yield _event("message_delta", delta=self._ending(), usage=self._message()["usage"])
        yield _event("message_stop")

    def failed_part(self, error: HttpError) -> str:
        return part(self.error(error), "error")

    @staticmethod
    def error(error: HttpError) -> Json:
        said, message = error.said, error.said["message"]
        if said["type"] == TOO_LONG:  # in the words by which agents know that they must compact
            message = f"prompt is too long: {said['n_prompt_tokens']} tokens > {said['n_ctx']} maximum"
        kind = _ERRORS.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def _message(self) -> Json:
        reply = self.reply
        usage = {
            "input_tokens": reply.prompt_tokens - reply.cached_tokens,
            "cache_read_input_tokens": reply.cached_tokens,
            "output_tokens": reply.answer_tokens,
        }
        known = {"id": self._id, "type": "message", "role": "assistant", "model": self.run.name}
        return known | {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}

    def _ending(self) -> Json:
        if self.reply.stop == "end" and self.stop_text:
            return {"stop_reason": "stop_sequence", "stop_sequence": self.stop_text}
        reason = {"end": "end_turn", "tool_calls": "tool_use"}.get(self.reply.stop, "max_tokens")
        return {"stop_reason": reason, "stop_sequence": None}


def _event(name: str, **fields: object) -> str:
    return part({"type": name, **fields}, name)


def _block(block: Block) -> Json:
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": block.text, "signature": ""}
    if block.kind == "text":
        return text_part(block.text)
    call = {"type": "tool_use", "id": block.call["id"], "name": block.call["function"]["name"], "input": {}}
    with suppress(ValueError):  # it has not begun, or was cut short
        call["input"] = json.loads(block.text)
    return call


def _system(body: Json) -> list[Json]:
    if not body.get("system"):
        return []
    parts = _parts(body["system"])
    if unread := [each["what"] for each in parts if each["type"] == "unreadable"]:
        unsupported(unread[0], "send its text")
    texts = (each.get("text", "") for each in parts)
    return [{"role": "system", "content": "".join(_CHECKSUM.sub(r"\g<1>0;", text) for text in texts)}]


def _messages(turn: object) -> Iterator[Json]:
    """Each result of a tool is a message of its own, and has to follow its call."""
    if not (isinstance(turn, dict) and isinstance(turn.get("role"), str)):
        expected("messages", "messages that each have a role", turn)
    message: Json = {"role": turn["role"], "content": []}
    is_silent = turn["role"] == "assistant" and turn.get("content") is None
    for block in [] if is_silent else _blocks(turn.get("content")):
        match block:
            case {"type": "tool_result", "tool_use_id": str(call)}:
                parts = _parts(block.get("content") or "")
                yield {"role": "tool", "tool_call_id": call, "content": parts}
            case {"type": "tool_use", "id": str(call), "name": str(name)}:
                arguments = json.dumps(block.get("input") or {}, ensure_ascii=False)
                message.setdefault("tool_calls", []).append(tool_call(call, name, arguments))
            case {"type": "thinking", "thinking": str(text)}:
                message["reasoning_content"] = message.get("reasoning_content", "") + text
            case {"type": "redacted_thinking"}:  # which only its maker can read
                pass
            case {"type": str(kind)} if kind.endswith(("_tool_use", "_tool_result")):  # a provider's own
                pass
            case _:
                message["content"] += _parts([block])
    if message["content"] or message.keys() - {"role", "content"}:
        yield message


def _blocks(content: object) -> list[Any]:
    if not isinstance(content, str | list):
        expected("content", "a text or a list of blocks", content)
    return [text_part(content)] if isinstance(content, str) else content


def _parts(content: object) -> list[Json]:
    parts = []
    for block in _blocks(content):
        match block:
            case {"type": "document", "source": {"type": "text", "data": str(text)}}:
                parts.append(text_part(titled(_title(block), text)))
            case {"type": "document", "source": {"content": inner}} | {
                "type": "search_result",
                "content": inner,
            }:
                found = _parts(inner)
                text = "\n\n".join(each["text"] for each in found if "text" in each)
                parts += [text_part(titled(_title(block), text)), *(p for p in found if "text" not in p)]
            case {"type": "document", "source": {**source}}:
                parts.append(file_part(filename=_title(block), file_data=source.get("data")))
            case _:
                parts.append(_part(block))
    return parts


def _title(document: Json) -> str:
    return "\n".join(str(document[key]) for key in ("title", "context") if document.get(key))


def _part(block: object) -> Json:
    match block:
        case {"type": "text", "text": str(text)}:
            return text_part(text)
        case {"type": "image", "source": {"media_type": str(kind), "data": str(data)}}:
            return image_part(f"data:{kind};base64,{data}")
        case {"type": "image", "source": {"url": str(url)}}:
            return image_part(url)
        case {"type": "tool_reference", "tool_name": str(name)}:
            return {"type": "tool_reference", "name": name}
        case {"type": "image", "source": {"file_id": str()}}:
            return unreadable_part("an image that is given by its id")
        case {"type": str(kind)} if kind not in ("text", "image", "tool_use", "tool_result"):
            return unreadable_part(f"a content block of type {type_of(block)}")
    unsupported(f"this content block of type {type_of(block)}", "send its text")


def _tools(tools: list[Any]) -> list[Json]:
    """Those that only Anthropic can run or describe are left out. Without its search, no tool can wait."""
    if not all(isinstance(tool, dict) for tool in tools):
        expected("tools", "a list of objects", tools)
    can_wait = not any(str(tool.get("type")).startswith("tool_search") for tool in tools)
    return [_tool(tool, can_wait) for tool in tools if tool.get("type") in (None, "custom")]


def _tool(tool: Json, can_wait: bool) -> Json:
    function = {key: tool[key] for key in ("name", "description", "strict") if tool.get(key) is not None}
    function["parameters"] = tool.get("input_schema", {})
    deferred = {"defer_loading": True} if can_wait and tool.get("defer_loading") else {}
    return {"type": "function", "function": function, **deferred}


def _tool_choice(choice: Json) -> Json:
    kind = choice.get("type")
    if kind == "tool":
        return {"tool_choice": {"type": "function", "name": choice.get("name")}}
    single = {"parallel_tool_calls": False} if choice.get("disable_parallel_tool_use") else {}
    return {"tool_choice": "required" if kind == "any" else kind, **single}
