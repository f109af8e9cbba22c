"""The gateway's routes. Any that has no rule of ours is passed through to llama.cpp."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from urllib.parse import quote

from starlette.middleware.cors import CORSMiddleware
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route, Router
from starlette.types import ASGIApp

from tritforge.gateway import answers, completions, listing, ollama, tokens
from tritforge.gateway.call import Call, Endpoint, Gateway, passed_headers, refuse_key, refuse_route
from tritforge.gateway.dialects.anthropic import Messages
from tritforge.gateway.dialects.base import Dialect
from tritforge.gateway.dialects.ollama import Ollama
from tritforge.gateway.dialects.openai import Chat, LlamaCompletion
from tritforge.gateway.dialects.responses import Responses
from tritforge.gateway.faults import HttpError
from tritforge.gateway.models import ManyModels
from tritforge.gateway.page import Page
from tritforge.requests import rules
from tritforge.requests.reading import check_engine_fields

_COUNT = "/v1/chat/completions/input_tokens"
_TEXT: dict[str, type[Dialect]] = {
    "/v1/chat/completions": Chat,
    "/chat/completions": Chat,
    "/completion": LlamaCompletion,
    "/completions": LlamaCompletion,
    "/v1/responses": Responses,
    "/responses": Responses,
    "/v1/messages": Messages,
}
_RENDERED: dict[str, tuple[type[Dialect], str]] = {
    "/apply-template": (Chat, "/apply-template"),
    "/v1/chat/completions/input_tokens": (Chat, _COUNT),
    "/chat/completions/input_tokens": (Chat, _COUNT),
    "/v1/responses/input_tokens": (Responses, _COUNT),
    "/responses/input_tokens": (Responses, _COUNT),
    "/v1/messages/count_tokens": (Messages, _COUNT),
}
_EMBEDDINGS = ("/v1/embeddings", "/embeddings", "/embedding")
_OLLAMA = {
    "GET": {"version": ollama.version, "tags": ollama.tags, "ps": ollama.ps},
    "POST": {
        "chat": ollama.chat,
        "generate": ollama.generate,
        "embed": ollama.embed,
        "embeddings": ollama.embed_one,
        "show": ollama.show,
    },
    "DELETE": {},
}


def make_app(gateway: Gateway, page: Page, prefix: str = "") -> ASGIApp:
    routes = []

    def add(
        method: str,
        path: str,
        handle: Callable[[Call], Awaitable[Response]],
        dialect: type[Dialect] = Dialect,
        checks_key: bool = True,
    ) -> None:
        routes.append(Route(prefix + path, Endpoint(gateway, handle, dialect, checks_key), methods=[method]))

    for path, dialect in _TEXT.items():
        add("POST", path, partial(answers.answer, dialect), dialect)
    add("POST", "/v1/completions", completions.complete)
    for path, (dialect, route) in _RENDERED.items():
        add("POST", path, partial(answers.inspect, dialect, route), dialect)
    for path in _EMBEDDINGS:
        add("POST", path, partial(answers.embed, path))
    for method, handlers in _OLLAMA.items():
        for path, handle in (handlers | {"{path:path}": ollama.no_such_route}).items():
            add(method, f"/api/{path}", handle, Ollama)
    add("HEAD", "/", ollama.heartbeat, checks_key=False)
    if isinstance(models := gateway.models, ManyModels):
        for version in ("", "/v1"):
            add("GET", f"{version}/health", partial(listing.health, models), checks_key=False)
            add("GET", f"{version}/models", partial(listing.names, models))
        add("GET", "/models/sse", partial(listing.changes, models))
        add("POST", "/models/load", partial(listing.load, models))
        add("POST", "/models/unload", partial(listing.unload, models))
    else:  # lm-eval names no model on these
        add("GET", "/tokenizer_info", tokens.tokenizer_info)
        add("POST", "/tokenize", tokens.tokenize)
        add("POST", "/detokenize", tokens.detokenize)
    add("GET", "/{path:path}", partial(_get, page), checks_key=False)
    for method in ("POST", "DELETE"):
        add(method, "/{path:path}", _pass_through)

    app = Router(routes, default=Endpoint(gateway, _not_found))
    access = gateway.access
    return CORSMiddleware(app, access.origins, access.methods, access.headers, access.credentials)


async def _not_found(call: Call) -> Response:
    refuse_route()


async def _get(page: Page, call: Call) -> Response:
    return page.response(call.http.path_params["path"]) or await _pass_through(call)


async def _pass_through(call: Call) -> Response:
    """A request without our key goes on without the engine's, which then serves only /health."""
    path, models = "/" + call.http.path_params["path"], call.gateway.models
    has_key, model = call.gateway.access.has_key(call.http.headers), call.http.query_params.get("model")
    if isinstance(models, ManyModels):
        with suppress(HttpError):
            model = model or call.json().get("model")
        if not has_key:  # a stranger must not load a model
            refuse_key()
        if path == "/props" and not model:
            return listing.props(models)
        if (
            model
            and call.http.query_params.get("autoload") == "false"
            and models.status(models.find(model)) != "loaded"
        ):
            raise HttpError(400, "that model is not loaded", remedy="leave out autoload=false")
    client = await call.client(model)
    if path == "/infill":
        rules.require_text_model(client.run)
        check_engine_fields(call.json())
    elif has_key:
        with suppress(HttpError):  # not every route takes a JSON object
            check_engine_fields(call.json())
    response = await call.send(client, quote(path), call.data, with_key=has_key)
    headers, content = passed_headers(response.headers), response.aiter_raw()
    if response.headers.get("content-length"):
        return Response(b"".join([chunk async for chunk in content]), response.status_code, headers)
    return StreamingResponse(content, response.status_code, headers)
