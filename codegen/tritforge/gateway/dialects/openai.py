"""OpenAI's chats and embeddings, and llama.cpp's own completions. The engine speaks these."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tritforge.gateway.dialects import custom_tools
from tritforge.gateway.dialects.base import Dialect, list_in, part, refuse_any, tool_call, type_of
from tritforge.gateway.faults import HttpError
from tritforge.requests.errors import RequestError, unsupported
from tritforge.requests.replies import Reply
from tritforge.runtime.engine import Json
from tritforge.runtime.run import Run
from tritforge.runtime.traits import vector_size


class Relay(Dialect):
    """The engine's answers go on as they are, once each choice has been checked."""

    def __init__(self, body: Json, run: Run) -> None:
        super().__init__(body, run)
        self._replies: dict[int, Reply] = defaultdict(Reply)

    def whole(self, answer: Any) -> Any:
        for each in answer if isinstance(answer, list) else [answer]:
            self._check(each)
        return answer

    def parts(self, event: Json) -> Iterator[str]:
        self._check(event)
        yield part(event)

    def last_parts(self) -> Iterator[str]:
        yield "data: [DONE]\n\n"

    def _check(self, event: Json) -> None:
        if not (self.request.has_fixed_form or self.request.tools):
            return
        for choice in event.get("choices", [event]):
            reply = self._replies[choice.get("index", 0)]
            reply.take({"choices": [choice]} if "choices" in event else event)
            if reply.stop != "interrupted":
                self.finish(reply)
            self._amend(choice, reply)

    def _amend(self, choice: Json, reply: Reply) -> None:
        pass


class Chat(Relay):
    def fields(self) -> Json:
        body = self.body
        refuse_any(body, "functions", "function_call", "audio")
        if body.get("web_search_options") is not None:
            unsupported("'web_search_options'")
        if body.get("modalities") not in (None, [], ["text"]):
            unsupported("any modality but text")
        tools = list_in(body, "tools")
        self._custom = [tool["custom"]["name"] for tool in tools if _is_custom(tool)]
        body = body | {
            "tools": _functions(tools),
            "tool_choice": _choice(body.get("tool_choice")),
        }
        if isinstance(messages := body.get("messages"), list):
            body["messages"] = list(map(_with_function_calls, messages))
        return _with_probabilities(body) if body.get("logprobs") else body

    def _amend(self, choice: Json, reply: Reply) -> None:
        """A custom tool's text is known only once its call is whole, so then all calls come at the end."""
        if not self._custom:
            return
        new = choice["delta" if reply.is_streamed else "message"]
        new.pop("tool_calls", None)
        for index, call in enumerate(reply.tool_calls if choice.get("finish_reason") else ()):
            if (name := call["function"]["name"]) in self._custom:
                custom = {"name": name, "input": custom_tools.input_of(call["function"]["arguments"])}
                call = {"id": call["id"], "type": "custom", "custom": custom}
            new.setdefault("tool_calls", []).append({"index": index} | call if reply.is_streamed else call)


def _is_custom(given: Any) -> bool:
    match given:
        case {"type": "custom", "custom": {"name": str()}}:
            return True
    return False


def _as_function(given: Any) -> Any:
    """A custom tool, a call of one, or a choice of one. Anything else stays as it is."""
    if not _is_custom(given):
        return given
    if "input" in (custom := given["custom"]):
        return tool_call(given.get("id", ""), custom["name"], custom_tools.arguments_of(custom["input"]))
    return {"type": "function", "function": custom_tools.as_function(custom)}


def _is_providers(given: Any) -> bool:
    match given:
        case {"type": str(kind)}:
            return kind not in ("function", "custom")
    return False


def _functions(tools: list[Any]) -> list[Any]:
    """Those that only a provider can run are left out."""
    return [_as_function(tool) for tool in tools if not _is_providers(tool)]


def _choice(choice: Any) -> Any:
    match choice:
        case {"type": "allowed_tools", "allowed_tools": {"tools": [*tools]} as allowed}:
            return choice | {"allowed_tools": {**allowed, "tools": _functions(tools)}}
    if _is_providers(choice):
        unsupported(f"this 'tool_choice' of type {type_of(choice)}", "force a function, by its name")
    return _as_function(choice)


def _with_function_calls(message: Any) -> Any:
    match message:
        case {"tool_calls": [*calls]}:
            return message | {"tool_calls": list(map(_as_function, calls))}
    return message


class LlamaCompletion(Relay):
    engine_route, is_chat, engine_marks_end = "/completion", False, False

    def last_parts(self) -> Iterator[str]:
        yield from ()

    @staticmethod
    def error(error: HttpError) -> Json:
        return {"error": error.said}


def _with_probabilities(body: Json) -> Json:
    """To llama.cpp, no alternatives means no probabilities at all."""
    count = body.get("top_logprobs")
    return body | {"top_logprobs": 1} if type(count) is int and count == 0 else body


def embedding_texts(body: Json, run: Run) -> list[str]:
    texts = (
        [body["input"]] if isinstance(body.get("input"), str) else body.get("input", [body.get("content")])
    )
    if body.get("dimensions") not in (None, vector_size(run.model)):
        unsupported(f"any 'dimensions' but {vector_size(run.model)}")
    match texts:
        case [int() | [int(), *_], *_]:
            raise RequestError(
                "'input' holds token ids, which would be those of another model's tokenizer",
                remedy="send the texts; in LangChain, give OpenAIEmbeddings check_embedding_ctx_length=False",
            )
        case [*_] if all(isinstance(text, str) for text in texts):
            return list(texts)
    raise RequestError("'input' holds no texts", remedy="give a text, or a list of texts")
