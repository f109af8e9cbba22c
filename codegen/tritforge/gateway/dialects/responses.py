"""OpenAI's Responses. Nothing is stored, so each request brings its whole conversation."""

import time
from collections.abc import Iterator
from itertools import count
from typing import Any

from tritforge.gateway.dialects import custom_tools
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
from tritforge.requests.errors import expected, unsupported
from tritforge.requests.history import left_out, unreadable_part
from tritforge.runtime.engine import Json
from tritforge.runtime.run import Run

_OWN_FIELDS = ("input", "instructions", "max_output_tokens", "reasoning", "text", "extra_params", "n")
_EVENTS = {"reasoning": "reasoning_text", "text": "output_text", "call": "function_call_arguments"}
_ID_PREFIXES = {"reasoning": "rs", "text": "msg", "call": "fc"}
_PROVIDERS_ITEMS = (  # from turns that OpenAI answered
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
    *("mcp_call", "mcp_list_tools", "tool_search_call", "tool_search_output"),
)
# The conversation has a gap without these, so the model is told of them.
_UNREAD_CALLS = (
    "local_shell_call",
    "shell_call",
    "apply_patch_call",
    "computer_call",
    "mcp_approval_request",
)
_UNREAD_INPUTS = (
    *("local_shell_call_output", "shell_call_output", "apply_patch_call_output", "computer_call_output"),
    *("mcp_approval_response", "compaction", "compaction_summary"),
)


class Responses(BlockDialect):
    def __init__(self, body: Json, run: Run) -> None:
        self._tools = {_name(tool): tool for tool in _tools(list_in(body, "tools"))}
        super().__init__(body, run)
        self._id, self._created, self._numbers = new_id("resp"), int(time.time()), count()

    def fields(self) -> Json:
        body = self.body
        refuse_any(body, "previous_response_id", "background", "conversation", "prompt")
        if "logprobs" in str(body.get("include")) or body.get("top_logprobs"):
            unsupported("'logprobs' in a response", "use /v1/chat/completions")
        fields = {name: value for name, value in body.items() if name not in _OWN_FIELDS}
        fields |= {
            "messages": _messages(body),
            "tools": list(map(_function, self._tools.values())),
            "tool_choice": _choice(body.get("tool_choice")),
            "top_logprobs": None,
            "return_progress": True,
        }
        renamed = {
            "max_tokens": body.get("max_output_tokens"),
            "reasoning_effort": object_in(body, "reasoning").get("effort"),
            "response_format": object_in(body, "text").get("format"),
        }
        fields |= {name: value for name, value in renamed.items() if value is not None}
        return fields | object_in(body, "extra_params")

    def answer(self) -> Json:
        reply = self.reply
        return self._response("incomplete" if reply.is_cut_short else "completed") | {
            "completed_at": None if reply.is_cut_short else int(time.time()),
            "incomplete_details": {"reason": "max_output_tokens"} if reply.is_cut_short else None,
            "output": [self._item(block) for block in self.blocks],
            "usage": {
                "input_tokens": reply.prompt_tokens,
                "input_tokens_details": {"cached_tokens": reply.cached_tokens},
                "output_tokens": reply.answer_tokens,
                "total_tokens": reply.prompt_tokens + reply.answer_tokens,
            },
        }

    def started(self) -> Iterator[str]:
        yield self._event("created", response=self._response("in_progress"))
        yield self.still_working()

    def still_working(self) -> str:
        return self._event("in_progress", response=self._response("in_progress"))

    def opened(self, block: Block) -> Iterator[str]:
        item = self._item(block) | {"status": "in_progress"}
        empty = item if block.call else item | {"content": []}
        yield self._event("output_item.added", output_index=block.index, item=empty)
        if not block.call:
            yield self._event("content_part.added", **self._place(block), part=item["content"][0])

    def grown(self, block: Block, text: str) -> Iterator[str]:
        if self._is_custom(block):  # its text is known only once the JSON around it is whole
            yield self.still_working()
        else:
            yield self._event(f"{_EVENTS[block.kind]}.delta", **self._place(block), delta=text)

    def closed(self, block: Block) -> Iterator[str]:
        item, place = self._item(block), self._place(block)
        if self._is_custom(block):
            yield self._event("custom_tool_call_input.delta", **place, delta=item["input"])
            yield self._event("custom_tool_call_input.done", **place, input=item["input"])
        else:
            whole = {"name": item["name"], "arguments": block.text} if block.call else {"text": block.text}
            yield self._event(f"{_EVENTS[block.kind]}.done", **place, **whole)
        if not block.call:
            yield self._event("content_part.done", **place, part=item["content"][0])
        yield self._event("output_item.done", output_index=block.index, item=item)

    def ended(self) -> Iterator[str]:
        answer = self.answer()
        yield self._event(answer["status"], response=answer)

    def failed_part(self, error: HttpError) -> str:
        """Some clients raise only for an event with `error` at its top."""
        said, start = self.error(error)["error"], "" if self.has_started else self.ping()
        fault = {
            "code": said["code"] if said["type"] == TOO_LONG else "server_error",
            "message": said["message"],
        }
        return start + self._event("failed", response=self._response("failed") | {"error": fault}, error=said)

    def streams_refusal(self, error: BaseException) -> bool:
        return isinstance(error, HttpError) and error.said["type"] == TOO_LONG

    def _tool_of(self, block: Block) -> Json:
        name = block.call["function"]["name"]
        return self._tools.get(name, {"type": "function", "name": name})

    def _is_custom(self, block: Block) -> bool:
        return bool(block.call) and self._tool_of(block)["type"] == "custom"

    def _event(self, name: str, /, **fields: object) -> str:
        name = f"response.{name}"
        return part({"type": name, "sequence_number": next(self._numbers), **fields}, name)

    def _response(self, status: str) -> Json:
        known = {"id": self._id, "object": "response", "created_at": self._created, "model": self.run.name}
        return known | {"status": status, "error": None, "incomplete_details": None, "output": []}

    def _item_id(self, block: Block) -> str:
        return f"{_ID_PREFIXES[block.kind]}{self._id.removeprefix('resp')}{block.index}"

    def _place(self, block: Block) -> Json:
        place = {"item_id": self._item_id(block), "output_index": block.index}
        return place if block.call else place | {"content_index": 0}

    def _item(self, block: Block) -> Json:
        is_cut = block is self.blocks[-1] and self.reply.stop in ("length", "context")
        item: Json = {"id": self._item_id(block), "status": "incomplete" if is_cut else "completed"}
        if block.kind == "reasoning":
            content: Json = {"type": "reasoning_text", "text": block.text}
            return item | {"type": "reasoning", "summary": [], "content": [content], "encrypted_content": ""}
        if block.kind == "text":
            content = {"type": "output_text", "text": block.text, "annotations": [], "logprobs": []}
            return item | {"type": "message", "role": "assistant", "content": [content]}
        tool = self._tool_of(block)
        item |= {"call_id": block.call["id"]} | {
            key: tool[key] for key in ("namespace", "name") if key in tool
        }
        if self._is_custom(block):
            return item | {"type": "custom_tool_call", "input": custom_tools.input_of(block.text)}
        return item | {"type": "function_call", "arguments": block.text}


def _messages(body: Json) -> list[Json]:
    items = body.get("input")
    if not isinstance(items, str | list):
        expected("input", "a text or a list of items", items)
    messages = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        _add_item(item, messages)
    return messages


def _add_item(item: Any, messages: list[Json]) -> None:
    def answer() -> Json:
        """An answer's reasoning, text and calls are items of their own, and one message to a template."""
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": []})
        return messages[-1]

    match item:
        case {"type": "function_call", "call_id": str(call), "name": str()}:
            answer().setdefault("tool_calls", []).append(tool_call(call, _name(item), item.get("arguments")))
        case {"type": "custom_tool_call", "call_id": str(call), "name": str(), "input": str(text)}:
            _add_item(
                item | {"type": "function_call", "arguments": custom_tools.arguments_of(text)}, messages
            )
        case {
            "type": "function_call_output" | "custom_tool_call_output",
            "call_id": str(call),
            "output": output,
        }:
            messages.append({"role": "tool", "tool_call_id": call, "content": _content(output)})
        case {"type": "function_call_output", "name": str(), "output": output}:  # Codex's, of no call
            named = [text_part(f"{_name(item)}:\n"), *_content(output)]
            messages.append({"role": "tool", "name": _name(item), "content": named})
        case {"type": str(kind)} if kind in _PROVIDERS_ITEMS:
            pass
        case {"type": str(kind)} if kind in _UNREAD_CALLS + _UNREAD_INPUTS:
            note = left_out(f"an item of type {kind!r} is not supported")
            _add_item({"role": "assistant" if kind in _UNREAD_CALLS else "user", "content": [note]}, messages)
        case {"type": "reasoning"}:
            parts = list_in(item, "content") or list_in(item, "summary")
            if text := "\n\n".join(each.get("text", "") for each in _content(parts)):
                answer()["reasoning_content"] = text
        case {"role": "assistant"} if item.get("content") is None:
            pass
        case {"role": "assistant", "content": content}:
            answer()["content"] += _content(content)
        case {"role": "user" | "system" | "developer" as role, "content": content}:
            messages.append({"role": role, "content": _content(content)})
        case _:
            unsupported(
                f"this item of type {type_of(item)} in 'input'", "give messages, calls and their output"
            )


def _content(content: Any) -> list[Json]:
    if not isinstance(content, str | list):
        expected("content", "a text or a list of parts", content)
    return [text_part(content)] if isinstance(content, str) else list(map(_part, content))


def _part(given: object) -> Json:
    match given:
        case {"type": "input_image", "image_url": str(url)}:
            return image_part(url)
        case {"type": "input_file", **file}:
            return file_part(filename=file.get("filename"), file_data=file.get("file_data"))
        case {"type": str(), "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return text_part(text)
        case {"type": "input_image", "file_id": str()}:
            return unreadable_part("an image that is given by its id")
        case {"type": str(kind)} if kind not in ("input_text", "output_text", "input_image"):
            return unreadable_part(f"a part of type {type_of(given)}")
    unsupported(f"this part of type {type_of(given)}", "send its text")


def _tools(given: list[Any]) -> Iterator[Json]:
    """Those that the client runs, out of their namespaces. Any other is the provider's, and is left out."""
    for tool in given:
        match tool:
            case {"type": "function" | "custom", "name": str()}:
                yield tool
            case {"type": "namespace", "name": str(space)}:
                about = tool.get("description")
                for inner in _tools(list_in(tool, "tools")):
                    description = "\n\n".join(str(text) for text in (about, inner.get("description")) if text)
                    yield inner | {"namespace": space, "description": description}
                    about = None  # once is enough
            case {"type": str(kind)} if kind not in ("function", "custom", "namespace"):
                pass
            case _:
                expected("tools", "tools that each have a type and a name", tool)


def _name(named: Json) -> str:
    """The one that the model sees. No client's own name has a dot."""
    return f"{named['namespace']}.{named['name']}" if named.get("namespace") else str(named["name"])


def _function(tool: Json) -> Json:
    if tool["type"] == "custom":
        function = custom_tools.as_function(tool)
    else:
        function = {key: value for key, value in tool.items() if key not in ("type", "namespace")}
    return {"type": "function", "function": function | {"name": _name(tool)}}


def _choice(choice: Any) -> object:
    match choice:
        case {"type": "function" | "custom", "name": str()}:
            return {"type": "function", "name": _name(choice)}
        case {"type": "allowed_tools"}:
            allowed = [_choice({"type": "function"} | t) for t in list_in(choice, "tools") if _is_named(t)]
            return {"type": "allowed_tools", "allowed_tools": choice | {"tools": allowed}}
        case {"type": _}:
            unsupported(f"a forced tool of type {type_of(choice)}", "force a function, by its name")
    return choice


def _is_named(tool: object) -> bool:
    return isinstance(tool, dict) and "name" in tool
