"""tritforge.load, and the examples of it in the manual."""

import gc
import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest

import tritforge
from bundled import CHATS, FRANCE, PARIS
from gguf_samples import republish
from listeners import has_ended
from random_ggufs import random_gguf
from tool_calls import TEMPLATE_WITH_TOOLS, WEATHER

QUESTION, ANSWER = FRANCE.strip(), PARIS.strip()


@pytest.fixture(scope="module")
def model(ready):
    with ThreadPoolExecutor(1) as pool:  # the thread that loaded it ends, and the model must not
        loaded = pool.submit(tritforge.load, "tiny-ternary-chat", threads=1, home=ready.home.root).result()
    with loaded:
        yield loaded


def test_many_threads_get_the_replies_of_training(model):
    def answer(case):
        return model.chat(case["messages"], temperature=0, max_tokens=len(case["reply_ids"]))

    with ThreadPoolExecutor(8) as pool:
        for case, found in zip(CHATS, pool.map(answer, CHATS), strict=True):
            assert (found, found.prompt_tokens) == (case["reply"], len(case["prompt_ids"]))


def test_streams_prompts_schemas_and_tokens(model):
    pieces = list(model.chat(QUESTION, temperature=0, stream=True))
    assert ("".join(pieces), len(pieces) > 5) == (ANSWER, True)
    text = model.generate("Once upon a time", temperature=0, max_tokens=4)
    assert (text, text.stop, text.answer_tokens) == (", there was a", "length", 4)
    assert model.generate("Once upon a time", temperature=0, stop=" was") == ", there"
    assert json.loads(model.chat(QUESTION, schema={"enum": ["Oslo", "Rome"]})) in ("Oslo", "Rome")
    assert model.tokenize("a<|im_end|>") == [64, 2007]


def test_a_stream_says_why_it_ended(model):
    for limit, stop in ((5, "length"), (None, "end")):
        stream = model.chat(QUESTION, temperature=0, max_tokens=limit, stream=True)
        assert (next(stream), stream.stop) == ("The", None)
        assert (bool(list(stream)), stream.stop) == (True, stop)


def test_the_gateway_starts_on_first_use_and_ends_with_the_model(ready):
    def listening():
        return {c.laddr.port for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN}

    before = listening()
    with tritforge.load(threads=1, home=ready.home.root) as model:
        assert listening() == before
        with httpx.Client(base_url=model.base_url, trust_env=False) as client:
            assert listening() - before == {client.base_url.port}
            keys = ({}, {"Authorization": f"Bearer {model.api_key}"})
            assert [client.get("models", headers=key).status_code for key in keys] == [401, 200]
    assert listening() == before


def test_a_tool_call_goes_round(ready):
    changes = {"tokenizer.chat_template": TEMPLATE_WITH_TOOLS}
    with tritforge.load(
        republish(ready.gguf, ready.cwd / "tools.gguf", changes=changes), home=ready.home.root
    ) as model:
        messages = [{"role": "user", "content": QUESTION}]
        answer = model.chat(messages, tools=[WEATHER], tool_choice=WEATHER, temperature=0, max_tokens=300)
        call = answer.tool_calls[0]
        assert (answer.stop, call["function"]["name"]) == ("tool_calls", "weather")
        assert json.loads(call["function"]["arguments"])["city"] in ("Paris", "Rome")
        messages += [answer.message, {"role": "tool", "tool_call_id": call["id"], "content": "sunny"}]
        assert model.chat(messages, tools=[WEATHER], max_tokens=1).prompt_tokens > answer.prompt_tokens + 10


def test_a_dropped_stream_stops_the_work(ready):
    endless = {"type": "array", "items": {"const": 1}, "minItems": 1500}
    with tritforge.load(threads=1, context=1024, home=ready.home.root) as model:
        for _ in model.generate("Once", schema=endless, max_tokens=-1, stream=True):
            break
        for _ in range(600):
            if any("release" in line for line in list(model._client.engine.log)):
                break
            time.sleep(0.05)
        assert any("cancel task" in line for line in model._client.engine.log)


def test_embeddings(ready):
    with tritforge.load(
        random_gguf(ready.cwd / "e.gguf", "qwen3-embedding"), context=256, home=ready.home.root
    ) as model:
        first, second, again = model.embed(["one", "two", "one"])
        assert first == pytest.approx(again, abs=1e-3) and first != pytest.approx(second, abs=1e-3)
        assert (sum(value**2 for value in first), model.embed([])) == (pytest.approx(1), [])
        with pytest.raises(tritforge.EngineError, match="holds 256; raise context="):
            model.embed(["7 " * 400])
        with pytest.raises(tritforge.EngineError, match="embedding model"):
            model.chat("Why?")


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda model: model.chat("7" * 2000), tritforge.EngineError, "holds 1024; raise context="),
        (lambda model: model.chat([{"role": "user"}]), tritforge.EngineError, "content"),
        (lambda model: model.chat([{"role": "user", "content": {1}}]), tritforge.EngineError, "not JSON"),
        (lambda model: model.chat("a", top_k="many"), tritforge.EngineError, "top_k"),
        (lambda model: model.chat("a", temprature=0), tritforge.ModelError, "temprature is no setting"),
        (
            lambda model: model.chat("a", tools=[WEATHER], stream=True),
            tritforge.ModelError,
            "leave out stream",
        ),
        (lambda model: model.chat("a", tools=[WEATHER]), tritforge.ModelError, "no tool calls"),
        (lambda model: model.chat("a", schema={"const": "ab"}, stop="b"), tritforge.EngineError, "not JSON"),
        (lambda model: model.chat("a", schema=True, max_tokens=0), tritforge.EngineError, "max_tokens="),
        (lambda model: model.embed(["a"]), tritforge.ModelError, "not an embedding model"),
        (lambda model: tritforge.load(threads=0), tritforge.ModelError, "threads is 0"),
    ],
)
def test_faults_are_ours_and_leave_the_model_usable(model, use, error, message):
    with pytest.raises(error, match=message):
        use(model)
    assert model.chat(QUESTION, temperature=0) == ANSWER


@pytest.mark.parametrize("end", ["close", "forget", "kill"])
def test_the_server_ends_with_its_model(ready, end):
    before = set(psutil.Process().children())
    model = tritforge.load(home=ready.home.root)
    (server,) = set(psutil.Process().children()) - before
    if end == "forget":
        del model
        gc.collect()
    else:
        model.close() if end == "close" else server.kill()
        with pytest.raises(tritforge.EngineError, match="closed" if end == "close" else "llama.cpp"):
            model.chat(QUESTION)
    assert has_ended(server)


def test_the_manuals_examples_print_what_it_says(ready):
    page = (Path(__file__).parents[2] / "docs/python.md").read_text("utf-8")
    examples = [
        code for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "tritforge.load(" in code
    ]
    assert len(examples) >= 3
    stand_ins = {
        "BitNet-Embedding-270M": random_gguf(ready.cwd / "e.gguf", "qwen3-embedding"),
        "Ternary-Bonsai-8B": republish(
            ready.gguf, ready.cwd / "tools.gguf", changes={"tokenizer.chat_template": TEMPLATE_WITH_TOOLS}
        ),
    }
    for code in examples:
        for name, file in stand_ins.items():
            code = code.replace(f'"{name}"', repr(str(file)))
        env = ready.env | {"NO_PROXY": "127.0.0.1"}
        result = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, encoding="utf-8")
        assert (result.returncode, result.stderr) == (0, "")
        for printed in re.findall(r"# prints (.*)", code):
            assert printed in result.stdout.splitlines()
