"""The routes of a gateway with many models, in the form that llama.cpp's chat page expects."""

import asyncio
from collections.abc import AsyncIterator

from starlette.responses import Response, StreamingResponse

from tritforge.gateway.call import Call, json_response
from tritforge.gateway.dialects.base import part
from tritforge.gateway.models import ManyModels
from tritforge.runtime.traits import trained_tokens

_POLL_SECONDS = 0.1


async def health(models: ManyModels, call: Call) -> Response:
    return json_response({"status": "ok"})


async def names(models: ManyModels, call: Call) -> Response:
    listed = [
        {
            "id": name,
            "object": "model",
            "created": 0,
            "owned_by": "tritforge",
            "status": {"value": models.status(name)},
            "architecture": {
                "input_modalities": ["text", "image"] if run.picture_tokens else ["text"],
                "output_modalities": ["text"],
            },
            "context_length": trained_tokens(run.model),
        }
        for name, run in models.runs.items()
    ]
    return json_response({"object": "list", "data": listed})


def props(models: ManyModels) -> Response:
    settings = {"default_generation_settings": {"params": None, "n_ctx": 0}, "ui_settings": {}}
    router = {"role": "router", "max_instances": models.most, "models_autoload": True}
    return json_response(router | settings | {"model_alias": "tritforge", "model_path": "none"})


async def load(models: ManyModels, call: Call) -> Response:
    await call.client(call.json().get("model"))
    return json_response({"success": True})


async def unload(models: ManyModels, call: Call) -> Response:
    await models.unload(call.json().get("model"))
    return json_response({"success": True})


async def changes(models: ManyModels, call: Call) -> Response:
    async def events() -> AsyncIterator[str]:
        known = {name: models.status(name) for name in models.runs}
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            for name in known:
                if (status := models.status(name)) != known[name]:
                    known[name] = status
                    yield part({"model": name, "event": "status_change", "data": {"status": status}})

    return StreamingResponse(events(), media_type="text/event-stream")
