"""The routes of Ollama's API, below /api."""

import hashlib
import json
import math
import re
import time

from starlette.responses import Response

from tritforge.gateway import answers
from tritforge.gateway.call import Call, json_response
from tritforge.gateway.dialects.ollama import Generate, Ollama, OllamaChat, RawGenerate, moment
from tritforge.gateway.dialects.openai import embedding_texts
from tritforge.gateway.faults import HttpError
from tritforge.gateway.models import ManyModels
from tritforge.runs.client import Client
from tritforge.runtime.engine import Json
from tritforge.runtime.run import Run
from tritforge.runtime.traits import embeds, vector_size
from tritforge.store.details import type_of

API_VERSION = "0.12.11"  # clients choose features by it, and this is the first Ollama with all of ours
_NEVER = "2999-01-01T00:00:00Z"


async def version(call: Call) -> Response:
    return json_response({"version": API_VERSION})


async def heartbeat(call: Call) -> Response:
    return Response()


async def no_such_route(call: Call) -> Response:
    raise HttpError(
        404, "there is no such route", remedy="models are managed with `tritforge pull` and `tritforge rm`"
    )


async def tags(call: Call) -> Response:
    return json_response({"models": [_entry(name, run) for name, run in call.gateway.models.runs.items()]})


async def ps(call: Call) -> Response:
    models = call.gateway.models
    loaded = [
        _entry(name, run) | {"expires_at": _NEVER, "size_vram": 0, "context_length": run.room}
        for name, run in models.runs.items()
        if models.status(name) == "loaded"
    ]
    return json_response({"models": loaded})


async def show(call: Call) -> Response:
    body = call.json()
    name = _find(call, body.get("model") or body.get("name"))
    run = call.gateway.models.runs[name]
    entry, header = _entry(name, run), run.model
    keys = {
        key: value
        for key, value in header.metadata.items()
        if key.startswith(("general.", f"{header.architecture}."))
        and (isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)))
    }
    # Clients take this length for the room that they have.
    keys |= {f"{header.architecture}.context_length": run.room, "general.parameter_count": _parameters(run)}
    settings = {"num_ctx": run.room} | run.default_sampling.given()
    shown = {key: entry[key] for key in ("details", "capabilities", "modified_at")} | {
        "model_info": keys,
        "parameters": "\n".join(f"{key} {value}" for key, value in settings.items()),
        "template": _template(run),
    }
    return json_response(shown | ({"system": run.system} if run.system else {}))


async def chat(call: Call) -> Response:
    return await _answer(call, OllamaChat, "messages")


async def generate(call: Call) -> Response:
    return await _answer(call, RawGenerate if call.json().get("raw") else Generate, "prompt")


async def embed(call: Call) -> Response:
    body, began = call.json(), time.perf_counter_ns()
    client = await call.client(_find(call, body.get("model")))
    texts = embedding_texts(body | {"input": body.get("input") or []}, client.run)
    if body.get("truncate") is not False:
        texts = [await _cut_to_fit(call, client, text) for text in texts]
    vectors, tokens = await _vectors(call, client, texts)
    took = {"total_duration": time.perf_counter_ns() - began, "load_duration": 0, "prompt_eval_count": tokens}
    return json_response({"model": body.get("model") or client.run.name, "embeddings": vectors} | took)


async def embed_one(call: Call) -> Response:
    """The older route, which many programs still use."""
    body = call.json()
    client = await call.client(_find(call, body.get("model")))
    vectors, _ = await _vectors(
        call, client, embedding_texts({"input": body.get("prompt") or []}, client.run)
    )
    return json_response({"embedding": vectors[0] if vectors else []})


def _find(call: Call, name: object) -> str:
    try:
        return call.gateway.models.find(name)
    except HttpError as error:
        raise HttpError(404 if name else 400, error.cause, remedy=error.remedy) from None


async def _answer(call: Call, kind: type[Ollama], asking: str) -> Response:
    """A request that asks nothing loads its model, or unloads it if it is to stay for no time."""
    body, models = call.json(), call.gateway.models
    name = _find(call, body.get("model"))
    if body.get(asking):
        return await answers.answer(kind, call)
    if isinstance(models, ManyModels) and re.fullmatch(r"0(\.0*)?[a-z]*", str(body.get("keep_alive"))):
        await models.unload(name)
    else:
        await call.client(name)
    done = {"done": True, "done_reason": "load" if models.status(name) == "loaded" else "unload"}
    return json_response({"model": body.get("model") or name, "created_at": moment()} | kind.said() | done)


async def _vectors(call: Call, client: Client, texts: list[str]) -> tuple[list[list[float]], int]:
    if not texts:
        return [], 0
    data = json.dumps({"input": texts}).encode()
    answer = json.loads(
        await (await answers.ask_to_embed(call, client, "/v1/embeddings", data, texts)).aread()
    )
    return [each["embedding"] for each in answer["data"]], answer["usage"]["prompt_tokens"]


async def _cut_to_fit(call: Call, client: Client, text: str) -> str:
    async def ask(route: str, **body: object) -> Json:
        return dict(json.loads(await (await call.ask(client, route, json.dumps(body).encode())).aread()))

    async def tokens(add_special: bool) -> list[int]:
        return list(
            (await ask("/tokenize", content=text, add_special=add_special, parse_special=False))["tokens"]
        )

    kept, room = None, client.run.room
    while (excess := len(await tokens(True)) - room) > 0:  # a cut text may split into other tokens
        kept = (kept or await tokens(False))[:-excess]
        text = (await ask("/detokenize", tokens=kept))["content"]
    return text


def _entry(name: str, run: Run) -> Json:
    header, tagged = run.model, name if ":" in name else f"{name}:latest"
    count, changed = _parameters(run), header.path.stat().st_mtime
    details = {
        "parent_model": "",
        "format": "gguf",
        "family": header.architecture,
        "families": [header.architecture],
        "parameter_size": f"{count / 1e9:.1f}B" if count >= 1e9 else f"{count / 1e6:.0f}M",
        "quantization_level": type_of(header).upper(),
        "context_length": run.room,
        "embedding_length": vector_size(header),
    }
    return {
        "name": tagged,
        "model": tagged,
        "modified_at": moment(changed),
        "size": header.file_bytes,
        "digest": hashlib.sha256(f"{name} {header.file_bytes} {changed}".encode()).hexdigest(),
        "details": details,
        "capabilities": _capabilities(run),
    }


def _parameters(run: Run) -> int:
    return sum(math.prod(tensor.shape) for tensor in run.model.tensors)


def _template(run: Run) -> str:
    return str(run.model.metadata.get("tokenizer.chat_template", ""))


def _capabilities(run: Run) -> list[str]:
    """From the file alone, so that a list of models loads none."""
    if embeds(run.model):
        return ["embedding"]
    signs = {"tools": "tools", "thinking": "think"}
    able = ["completion", *(name for name, sign in signs.items() if sign in _template(run))]
    return [*able, "vision"] if run.picture_tokens else able
