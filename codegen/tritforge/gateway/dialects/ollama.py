"""Ollama's chat and generate. A stream is one JSON object on each line."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any

from tritforge.gateway.dialects.base import (
    Dialect,
    image_part,
    list_in,
    object_in,
    refuse_any,
    text_part,
    tool_call,
)
from tritforge.gateway.faults import TOO_LONG, HttpError
from tritforge.requests.errors import expected, unsupported
from tritforge.requests.replies import Reply
from tritforge.runtime.engine import Json
from tritforge.runtime.run import NO_LIMIT, Run

# The other options, such as num_ctx and num_thread, are about loading, which the server's flags decide.
_SAME_OPTIONS = (
    *("temperature", "top_k", "top_p", "min_p", "typical_p", "seed", "stop"),
    *("repeat_last_n", "repeat_penalty", "presence_penalty", "frequency_penalty"),
)


class Ollama(Dialect):
    stream_type = "application/x-ndjson"

    def __init__(self, body: Json, run: Run) -> None:
        super().__init__(body, run)
        self._reply, self._began = Reply(), time.perf_counter_ns()

    def asked(self) -> Json:
        """The fields in which the routes differ."""
        raise NotImplementedError

    @staticmethod
    def said(text: str = "", thinking: str = "", calls: list[Json] | None = None) -> Json:
        return {"response": text} | _given(thinking=thinking)

    def fields(self) -> Json:
        body, options = self.body, object_in(self.body, "options")
        limit = options.get("num_predict")
        fields = {name: options.get(name) for name in _SAME_OPTIONS} | {
            "max_tokens": NO_LIMIT if isinstance(limit, int) and limit <= 0 else limit,
            "stream": body.get("stream") is not False,
        }
        if fields["repeat_last_n"] == -1:  # the whole context, which llama.cpp takes only as a number
            fields["repeat_last_n"] = self.run.room
        if (most := body.get("top_logprobs")) is not None and (type(most) is not int or most < 0):
            expected("top_logprobs", "a whole number, 0 or more", most)
        if body.get("logprobs"):  # to llama.cpp, no alternatives means no probabilities at all
            count = most or 1
            fields |= {"logprobs": True, "top_logprobs": count} if self.is_chat else {"logprobs": count}
        return fields | _format(body.get("format")) | _think(body.get("think")) | self.asked()

    def whole(self, answer: Any) -> Json:
        self._reply.take(answer)
        self.finish(reply := self._reply)
        said = self.said(reply.text, reply.reasoning, self._calls())
        return self._part(said) | self._scores(answer) | self._ending()

    def parts(self, event: Json) -> Iterator[str]:
        piece, scores = self._reply.take(event), self._scores(event)
        if piece.text or piece.reasoning or scores:
            yield _line(self._part(self.said(piece.text, piece.reasoning)) | scores)

    def ping(self) -> str:
        return _line(self._part(self.said()))

    def last_parts(self) -> Iterator[str]:
        self.finish(self._reply)
        if calls := self._calls():
            yield _line(self._part(self.said(calls=calls)))
        yield _line(self._part(self.said()) | self._ending())

    def failed_part(self, error: HttpError) -> str:
        return _line(self.error(error))

    @staticmethod
    def error(error: HttpError) -> Json:
        said = error.said
        if said["type"] == TOO_LONG:
            sizes = f"{said['n_prompt_tokens']} tokens > {said['n_ctx']}"
            return {"error": f"the input length exceeds the context length ({sizes}); raise the server's -c"}
        return {"error": said["message"]}

    def _part(self, said: Json) -> Json:
        return {
            "model": self.body.get("model") or self.run.name,
            "created_at": moment(),
            **said,
            "done": False,
        }

    def _calls(self) -> list[Json]:
        """Each is sent whole, so one that was cut short is not sent."""
        calls = []
        for index, call in enumerate(self._reply.tool_calls):
            with suppress(ValueError):
                function = call["function"] | {"arguments": json.loads(call["function"]["arguments"])}
                calls.append({"id": call["id"], "function": {"index": index, **function}})
        return calls

    def _scores(self, event: Json) -> Json:
        def score(given: Json) -> Json:
            return {key: given[key] for key in ("token", "logprob", "bytes") if key in given}

        most = self.body.get("top_logprobs") or 0
        tokens = [t for choice in event["choices"] for t in (choice.get("logprobs") or {}).get("content", ())]
        return _given(
            logprobs=[
                score(t) | _given(top_logprobs=list(map(score, t["top_logprobs"][:most]))) for t in tokens
            ]
        )

    def _ending(self) -> Json:
        reply = self._reply
        return {
            "done": True,
            "done_reason": "length" if reply.is_cut_short else "stop",
            "total_duration": time.perf_counter_ns() - self._began,
            "load_duration": 0,
            "prompt_eval_count": reply.prompt_tokens,
            "prompt_eval_duration": round(reply.prompt_seconds * 1e9),
            "eval_count": reply.answer_tokens,
            "eval_duration": round(reply.answer_seconds * 1e9),
        }


class OllamaChat(Ollama):
    def asked(self) -> Json:
        tools = [{"type": "function"} | t if isinstance(t, dict) else t for t in list_in(self.body, "tools")]
        return {"messages": _messages(list_in(self.body, "messages")), "tools": tools}

    @staticmethod
    def said(text: str = "", thinking: str = "", calls: list[Json] | None = None) -> Json:
        return {
            "message": {"role": "assistant", "content": text} | _given(thinking=thinking, tool_calls=calls)
        }


class Generate(Ollama):
    """One turn of a chat."""

    def asked(self) -> Json:
        body = self.body
        refuse_any(body, "suffix", "template")
        if body.get("context"):
            unsupported("'context'", "send the conversation to /api/chat")
        system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
        asked = {"role": "user", "content": body.get("prompt"), "images": body.get("images")}
        return {"messages": _messages([*system, asked])}


class RawGenerate(Ollama):
    engine_route, is_chat = "/v1/completions", False

    def asked(self) -> Json:
        refuse_any(self.body, "suffix", "template", "system", "context", "images")
        if not isinstance(prompt := self.body.get("prompt"), str):
            expected("prompt", "a text", prompt)
        return {"prompt": prompt}


def moment(seconds: float | None = None) -> str:
    return datetime.fromtimestamp(time.time() if seconds is None else seconds, timezone.utc).isoformat()


def _line(value: Json) -> str:
    return json.dumps(value, separators=(",", ":")) + "\n"


def _given(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}


def _format(form: object) -> Json:
    if form == "json":
        return {"response_format": {"type": "json_object"}}
    if not (isinstance(form, dict) or form in (None, "")):
        expected("format", '"json" or a JSON schema', form)
    return {"json_schema": form} if isinstance(form, dict) else {}


def _think(think: object) -> Json:
    if isinstance(think, bool):
        return {"chat_template_kwargs": {"enable_thinking": think}}
    if think not in (None, "low", "medium", "high", "max"):
        unsupported(f"{think!r:.40} for 'think'", "give true, false, low, medium, high or max")
    return {"reasoning_effort": think}


def _messages(turns: list[Any]) -> list[Json]:
    """Calls need have no ids. A result then belongs to the first open call of its tool."""
    messages: list[Json] = []
    open_calls: list[Json] = []
    for turn in turns:
        if not (isinstance(turn, dict) and isinstance(turn.get("role"), str)):
            expected("messages", "messages that each have a role", turn)
        if not isinstance(text := turn.get("content") or "", str):
            expected("content", "a text", text)
        images = [image_part(f"data:image/png;base64,{data}") for data in list_in(turn, "images")]
        message: Json = {
            "role": turn["role"].lower(),
            "content": [*images, text_part(text)] if images else text,
        }
        if calls := list_in(turn, "tool_calls"):
            message["tool_calls"] = [_call(call, len(messages), at) for at, call in enumerate(calls)]
            open_calls = list(message["tool_calls"])
        if message["role"] == "tool":
            message |= _answered(turn, open_calls)
        messages.append(message | _given(reasoning_content=turn.get("thinking")))
    return messages


def _call(call: Any, turn: int, at: int) -> Json:
    match call:
        case {"function": {"name": str(name)}, **rest}:
            arguments = json.dumps(object_in(call["function"], "arguments"), ensure_ascii=False)
            return tool_call(str(rest.get("id") or f"c{turn:05}{at:03}"), name, arguments)
    expected("tool_calls", "calls that each have a function with a name", call)


def _answered(result: Json, open_calls: list[Json]) -> Json:
    call_id, name = result.get("tool_call_id"), result.get("tool_name")
    for call in open_calls:
        if call["id"] == call_id if call_id else name in (None, "", call["function"]["name"]):
            open_calls.remove(call)
            return {"tool_call_id": call["id"], "name": call["function"]["name"]}
    return _given(tool_call_id=call_id, name=name)
