"""What a dialect does: one request from its client's form, and the answer back into it."""

import json
import secrets
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from tritforge.gateway.faults import TOO_LONG, HttpError
from tritforge.requests import rules
from tritforge.requests.errors import expected, unsupported
from tritforge.requests.reading import read_request
from tritforge.requests.replies import Reply
from tritforge.runtime.engine import Json
from tritforge.runtime.run import Run


class Dialect:
    """One for each request. The engine's events are OpenAI's, and a stream's parts are text to send."""

    engine_route: ClassVar[str] = "/v1/chat/completions"
    engine_marks_end: ClassVar[bool] = True  # of a stream, with [DONE]
    is_chat: ClassVar[bool] = True
    stream_type: ClassVar[str] = "text/event-stream"

    def __init__(self, body: Json, run: Run) -> None:
        self.body, self.run = body, run
        self.has_pictures = False  # once its parts have been read
        self.request = read_request(self.fields(), chat=self.is_chat)

    def fields(self) -> Json:
        """The request in the form of OpenAI's chats or completions."""
        return self.body

    def whole(self, answer: Any) -> Any:
        raise NotImplementedError

    def parts(self, event: Json) -> Iterator[str]:
        raise NotImplementedError

    def ping(self) -> str:
        return ":\n\n"

    def last_parts(self) -> Iterator[str]:
        raise NotImplementedError

    def failed_part(self, error: HttpError) -> str:
        return part(self.error(error))

    @staticmethod
    def error(error: HttpError) -> Json:
        said = error.said
        if said["type"] != TOO_LONG:
            return {"error": said}
        message = (  # by these words and this code, agents know that they must compact
            f"This model's maximum context length is {said['n_ctx']} tokens, and the input has "
            f"{'at least ' if said.get('at_least') else ''}{said['n_prompt_tokens']} tokens; "
            "shorten it, or raise the server's -c"
        )
        return {"error": said | {"code": "context_length_exceeded", "message": message}}

    def streams_refusal(self, error: BaseException) -> bool:
        """Whether clients expect it as a stream's event, and not as a status."""
        return False

    def finish(self, reply: Reply) -> None:
        rules.finish(self.request, self.run, reply)


def part(data: object, name: str | None = None) -> str:
    """A server-sent event."""
    text = f"data: {json.dumps(data, separators=(',', ':'))}\n\n"
    return f"event: {name}\n{text}" if name else text


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(16)}"


def refuse_any(body: Json, *names: str) -> None:
    """Clients send null, false and empty values for what they do not use."""
    for name in names:
        if body.get(name):
            unsupported(f"'{name}'")


def object_in(body: Mapping[str, Any], name: str) -> Json:
    if not isinstance(value := body.get(name), dict | None):
        expected(name, "an object", value)
    return value or {}


def list_in(body: Mapping[str, Any], name: str) -> list[Any]:
    if not isinstance(value := body.get(name), list | None):
        expected(name, "a list", value)
    return value or []


def type_of(value: object) -> str:
    """For a message about a part that is not understood."""
    return repr(str(value.get("type"))[:40]) if isinstance(value, dict) else type(value).__name__


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def image_part(url: str) -> Json:
    return {"type": "image_url", "image_url": {"url": url}}


def file_part(**file: object) -> Json:
    return {"type": "file", "file": file}


def tool_call(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
