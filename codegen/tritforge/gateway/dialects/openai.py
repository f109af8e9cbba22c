"""OpenAI's chats, completions and embeddings, and llama.cpp's own completions. The engine speaks these."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tritforge.gateway.dialects.base import Dialect, part, refuse_any
from tritforge.requests.errors import RequestError, unsupported
from tritforge.requests.replies import Reply
from tritforge.runtime.engine import Json
from tritforge.runtime.run import Run
from tritforge.runtime.traits import vector_size


class _Relay(Dialect):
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


class Chat(_Relay):
    def fields(self) -> Json:
        body = self.body
        refuse_any(body, "functions", "function_call", "audio")
        if body.get("web_search_options") is not None:
            unsupported("'web_search_options'")
        if body.get("modalities") not in (None, [], ["text"]):
            unsupported("any modality but text")
        return _with_probabilities(body, "top_logprobs") if body.get("logprobs") else body


class Completion(_Relay):
    engine_route, is_chat = "/v1/completions", False

    def fields(self) -> Json:
        body = self.body
        if body.get("echo"):
            unsupported("'echo'", "leave it out, and score a text with `tritforge perplexity`")
        refuse_any(body, "suffix")
        if body.get("best_of") not in (None, 1, body.get("n")):
            unsupported("'best_of'", "ask for several answers with 'n'")
        return _with_probabilities(body, "logprobs")


class LlamaCompletion(_Relay):
    engine_route, is_chat = "/completion", False

    def last_parts(self) -> Iterator[str]:
        yield from ()


def _with_probabilities(body: Json, count: str) -> Json:
    """To llama.cpp, no alternatives means no probabilities at all."""
    return body | {count: 1} if type(body.get(count)) is int and body[count] == 0 else body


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
