"""The tokenizer's routes, in llama.cpp's form and in vLLM's, which is the one that lm-eval uses."""

import json

from starlette.responses import Response

from tritforge.gateway.call import Call, json_response
from tritforge.runtime.engine import Json


async def tokenizer_info(call: Call) -> Response:
    props, run = await _ask(call, "/props", b""), (await call.client(None)).run
    bos = props["bos_token"] if run.model.metadata.get("tokenizer.ggml.add_bos_token") else None
    return json_response({key: props[key] for key in ("eos_token", "chat_template")} | {"bos_token": bos})


async def tokenize(call: Call) -> Response:
    if "prompt" in (body := call.json()):
        body = {"content": body["prompt"], "add_special": body.get("add_special_tokens", True)} | body
    return json_response(await _ask(call, "/tokenize", json.dumps(body).encode()))


async def detokenize(call: Call) -> Response:
    answer = await _ask(call, "/detokenize", json.dumps(call.json()).encode())
    return json_response(answer | {"prompt": answer["content"]})


async def _ask(call: Call, route: str, data: bytes) -> Json:
    return dict(json.loads(await (await call.ask(await call.client(None), route, data)).aread()))
