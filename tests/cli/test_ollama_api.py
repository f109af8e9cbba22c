"""Ollama's API, for one model and for all."""

import json
import math

import pytest

from bundled import FRANCE, PARIS
from dressed import call_text, dress
from random_ggufs import random_gguf
from tool_calls import WEATHER

TOY, ASK = "tiny-ternary-chat:latest", {"role": "user", "content": FRANCE.strip()}


@pytest.fixture(scope="module")
def many(ready):
    dress(ready.gguf, ready.home.models / "dressed.gguf")
    random_gguf(ready.home.models / "embedder.gguf", "qwen3-embedding")
    with ready.serve("--all", "-c", 1024, "--parallel", 1, "--", "--models-max", 3) as server:
        yield server


def lines(server, route, **body):
    response = server.ask(f"/api/{route}", body or None)
    assert response.status == 200, response.data
    return list(map(json.loads, response.data.splitlines()))


def one(server, route, **body):
    (answer,) = lines(server, route, **body)
    return answer


def test_one_model_is_listed_and_answers_to_any_name(ready):
    with ready.serve("-c", 256, "-p", "Be brief") as server:
        (listed,), (loaded,) = one(server, "tags")["models"], one(server, "ps")["models"]
        assert (listed["name"], listed["size"]) == (TOY, ready.gguf.stat().st_size)
        assert (loaded["model"], loaded["context_length"]) == (TOY, 256)
        shown = one(server, "show", model="any")
        assert (shown["model_info"]["llama.context_length"], shown["system"]) == (256, "Be brief")
        assert (shown["capabilities"], shown["details"]["quantization_level"]) == (["completion"], "I2_S")
        assert one(server, "generate", model="any", prompt="Hi", stream=False)["model"] == "any"
        assert one(server, "version")["version"].count(".") == 2
        assert server.ask("/", method="HEAD").status == 200


def test_answers_stream_unless_they_are_told_not_to(many):
    response = many.ask("/api/chat", {"model": TOY, "messages": [ASK]})
    *parts, last = map(json.loads, response.data.splitlines())
    assert response.getheader("Content-Type") == "application/x-ndjson"
    assert "".join(part["message"]["content"] for part in parts) == PARIS.strip()
    assert (any(part["done"] for part in parts), last["done"], last["done_reason"]) == (False, True, "stop")
    whole = one(many, "generate", model=TOY, prompt=ASK["content"], stream=False)
    assert (whole["response"], whole["eval_count"]) == (PARIS.strip(), last["eval_count"])
    assert whole["prompt_eval_count"] == last["prompt_eval_count"] > 0


@pytest.mark.parametrize("stream", [False, True])
def test_a_raw_prompt_is_continued_with_options_and_scores(many, stream):
    body = {"model": TOY, "prompt": "Once upon a time", "raw": True, "options": {"num_predict": 2}}
    parts = lines(many, "generate", **body, stream=stream, logprobs=True, top_logprobs=2)
    assert ("".join(part["response"] for part in parts), parts[-1]["done_reason"]) == (", there", "length")
    scores = [score for part in parts for score in part.get("logprobs", ())]
    assert [(s["token"], len(s["top_logprobs"])) for s in scores] == [(",", 2), (" there", 2)]


def test_format_and_think(many):
    body = {"model": "dressed", "messages": [ASK], "stream": False, "options": {"num_predict": 30}}
    assert one(many, "chat", **body, think=True)["message"]["thinking"]
    message = one(many, "chat", **body, think=False, format={"enum": [[1]]})["message"]
    assert (json.loads(message["content"]), "thinking" in message) == ([1], False)


def test_a_call_has_its_arguments_as_an_object(many):
    said = {"role": "assistant", "content": call_text("weather", city="Rome")}
    body = {"model": "dressed", "messages": [ASK, said], "tools": [WEATHER], "options": {"num_predict": 1}}
    (call,) = one(many, "chat", **body, stream=False)["message"]["tool_calls"]
    assert call["function"] == {"index": 0, "name": "weather", "arguments": {"city": "Rome"}}


def test_embeddings_are_cut_to_fit_unless_that_is_refused(many):
    answer = one(many, "embed", model="embedder", input=["a", "7" * 1100])
    short, long = answer["embeddings"]
    assert math.hypot(*short) == pytest.approx(1) and short != long
    assert one(many, "embed", model="embedder", input="7" * 1200)["prompt_eval_count"] == 1024
    assert one(many, "embeddings", model="embedder", prompt="a")["embedding"] == pytest.approx(
        short, abs=1e-4
    )
    refused = many.ask("/api/embed", {"model": "embedder", "input": "7" * 1100, "truncate": False})
    assert (refused.status, b"exceeds the context length" in refused.data) == (400, True)


def test_a_request_that_asks_nothing_loads_or_unloads(many):
    def is_loaded():
        return TOY in [model["name"] for model in one(many, "ps")["models"]]

    assert (one(many, "chat", model=TOY, keep_alive=0)["done_reason"], is_loaded()) == ("unload", False)
    one(many, "show", model=TOY)
    assert not is_loaded()
    assert (one(many, "generate", model=TOY, keep_alive="5m")["done_reason"], is_loaded()) == ("load", True)
    assert {model["name"]: model["capabilities"] for model in one(many, "tags")["models"]} == {
        TOY: ["completion"],
        "dressed:latest": ["completion", "tools", "thinking"],
        "embedder:latest": ["embedding"],
    }


@pytest.mark.parametrize(
    ("route", "more", "status", "words"),
    [
        ("chat", {"model": "other"}, 404, "choose from"),
        ("chat", {"tools": [WEATHER]}, 400, "no tool calls"),
        ("chat", {"format": "yaml"}, 400, "JSON schema"),
        ("generate", {"context": [1]}, 400, "/api/chat"),
        ("generate", {"images": ["AAAA"]}, 400, "image input"),
        ("embed", {"input": "a"}, 400, "embedding model"),
        ("pull", {}, 404, "tritforge pull"),
    ],
)
def test_an_error_is_one_text(many, route, more, status, words):
    response = many.ask(f"/api/{route}", {"model": TOY, "messages": [ASK], "prompt": "Hi"} | more)
    assert (response.status, words in json.loads(response.data)["error"]) == (status, True), response.data
