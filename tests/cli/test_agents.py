"""What agents send, under Qwen3.5's chat template."""

import base64
import json
import re
from itertools import permutations

import pytest

from client_requests import REPLAYS
from documents import pdf
from dressed import call_text, dress
from tool_calls import WEATHER

ASK = {"role": "user", "content": "Rain?"}
TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


@pytest.fixture(scope="module")
def server(ready):
    with ready.serve(
        "-m", dress(ready.gguf, ready.cwd / "dressed.gguf"), "-c", 4096, "--parallel", 1
    ) as server:
        yield server


def ask(server, route, body):
    response = server.ask(route, body)
    assert response.status == 200, response.data
    return json.loads(response.data)


def prompt_of(server, messages, **more):
    return ask(server, "/apply-template", {"messages": messages, **more})["prompt"]


def record(required=None, **properties):
    return {"type": "object", "properties": properties, "required": required or list(properties)}


def tool(parameters):
    return {"type": "function", "function": {"name": "f", "parameters": parameters}}


def called(arguments):
    call = {"id": "c", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    return [
        {"role": "assistant", "reasoning_content": "Hmm", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "No"},
    ]


def parsed(server, said, **more):
    """The answer that begins with these words."""
    body = {"messages": [ASK, {"role": "assistant", **said}], "max_tokens": 1, "echo": True}
    return ask(server, "/v1/chat/completions", body | more)["choices"][0]["message"]


def arguments_of(server, parameters, arguments):
    message = parsed(server, {"content": call_text("f", **arguments)}, tools=[tool(parameters)])
    return json.loads(message["tool_calls"][0]["function"]["arguments"])


def test_a_late_system_note_leaves_the_prompt_before_it_alone(server):
    messages, before = (
        [{"role": "system", "content": "Be brief"}, {"role": "developer", "content": "Be kind"}, ASK],
        "",
    )
    for turn in range(3):
        messages += [*called("{}"), {"role": "system", "content": f"Note {turn}"}]
        prompt = prompt_of(server, messages, tools=[WEATHER])
        assert prompt.startswith(before) and f"Note {turn}" in prompt[len(before) :]
        before = prompt
    assert "Be brief\n\nBe kind<|im_end|>" in before


@pytest.mark.parametrize("arguments", ['{"city": "Ro', "", "[1]", None, '{"city": 1e999}'])
def test_a_broken_call_in_the_history_does_not_end_the_conversation(server, arguments):
    prompt = prompt_of(server, [ASK, *called(arguments)], tools=[WEATHER])
    assert "<function=weather>" in prompt and (arguments or "") in prompt


A, B = record(kind={"const": "a"}, x=NUMBER), record(kind={"const": "b"}, y=NUMBER)


@pytest.mark.parametrize(
    "root",
    [
        {"$ref": "#/$defs/B", "$defs": {"B": B}},
        {"oneOf": [A, B]},
        {"anyOf": [{"$ref": "#/$defs/A"}, {"$ref": "#/$defs/B"}], "$defs": {"A": A, "B": B}},
        {"allOf": [record(kind=TEXT), record(y=NUMBER)]},
        record(kind=TEXT) | {"oneOf": [record(x=NUMBER), record(y=NUMBER)]},
        {"$ref": "#/$defs/U", "$defs": {"U": {"oneOf": [A, {"anyOf": [B, record(z=TEXT)]}]}}},
        {"oneOf": [A, record(kind=TEXT, y={"$ref": "#/oneOf/0/properties/x"})]},
    ],
)
def test_a_tool_whose_root_is_no_plain_object_gets_its_arguments(server, root):
    assert arguments_of(server, root, {"kind": "b", "y": 2}) == {"kind": "b", "y": 2}


@pytest.mark.parametrize("order", list(permutations("abcd"))[::5], ids="".join)
def test_arguments_come_in_any_order(server, order):
    parameters = record(["b", "d"], a=TEXT, b=TEXT, c=NUMBER, d=NUMBER)
    arguments = {name: 1 if name in "cd" else "x" for name in order}
    assert list(arguments_of(server, parameters, arguments).items()) == list(arguments.items())


def test_a_required_argument_still_cannot_be_left_out(server):
    start = call_text("f", a="x").partition("</function>")[0]
    tools = [tool(record(["b"], a=TEXT, b={"const": 7}))]
    message = parsed(server, {"content": start + "<parameter=b"}, tools=tools, max_tokens=12)
    assert '"b":7' in message["tool_calls"][0]["function"]["arguments"]
    body = {"messages": [ASK, {"role": "assistant", "content": call_text("f", a="x")}], "tools": tools}
    assert (
        b'"finish_reason":"tool_calls"'
        not in server.ask("/v1/chat/completions", body | {"max_tokens": 5}).data
    )


@pytest.mark.parametrize("more", [{}, {"reasoning_format": "none"}])
def test_a_forced_call_has_no_prose(server, more):
    body = {
        "messages": [ASK],
        "tools": [tool(record(a={"const": 7}))],
        "tool_choice": tool({}),
        "max_tokens": 60,
    }
    answer = ask(server, "/v1/chat/completions", body | more | {"reasoning_effort": "none"})["choices"][0]
    assert (answer["finish_reason"], answer["message"]["content"]) == ("tool_calls", "")
    assert json.loads(answer["message"]["tool_calls"][0]["function"]["arguments"]) == {"a": 7}


@pytest.mark.parametrize(
    "more", [{}, {"tools": [WEATHER], "tool_choice": "none"}, {"json_schema": {"const": 1}}]
)
def test_where_no_call_can_follow_its_tag_stays_in_the_reasoning(server, more):
    thought = "A call starts with <tool_call> and so on"
    message = parsed(server, {"reasoning_content": thought, "content": "1"}, **more)
    assert (message["reasoning_content"], message["content"][0]) == (thought, "1")


def events_of(response):
    return [json.loads(line[6:]) for line in response.data.splitlines() if line.startswith(b"data: {")]


@pytest.mark.parametrize("name", REPLAYS)
def test_what_a_real_client_sends_is_answered(server, name):
    route, body = REPLAYS[name]
    response = server.ask(route, body | {"n_predict": 2}, {"Host": "host.docker.internal:8080"})
    assert response.status == 200, response.data
    assert b'"error":{' not in response.data and re.search(rb'"(length|max_output_tokens)"', response.data)


def test_a_document_is_read_in_each_api(server):
    data = base64.b64encode(pdf("Rain at noon")).decode()
    file = {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{data}"}
    assert "a.pdf\n\nRain at noon" in prompt_of(
        server, [{"role": "user", "content": [{"type": "file", "file": file}]}]
    )

    def count(route, key, *parts):
        return ask(server, route, {key: [{"role": "user", "content": list(parts)}]})["input_tokens"]

    plain = count("/v1/messages/count_tokens", "messages", {"type": "text", "text": "a.pdf\n\nRain at noon"})
    assert count("/v1/responses/input_tokens", "input", {"type": "input_file", **file}) == plain
    for source in (
        {"type": "base64", "media_type": "application/pdf", "data": data},
        {"type": "text", "media_type": "text/plain", "data": "Rain at noon"},
        {"type": "content", "content": [{"type": "text", "text": "Rain at noon"}]},
    ):
        document = {"type": "document", "title": "a.pdf", "source": source}
        assert count("/v1/messages/count_tokens", "messages", document) == plain


def test_half_a_character_does_not_end_the_conversation(server):
    assert "cut ?" in prompt_of(server, [{"role": "user", "content": "cut \ud83d"}])


def test_an_overflow_has_each_apis_own_form(server):
    long = {"messages": [{"role": "user", "content": "7" * 5000}], "input": "7" * 5000}
    for route in ("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages", "/api/chat"):
        response = server.ask(route, {"prompt": long["input"]} if route == "/v1/completions" else long)
        error = json.loads(response.data)["error"]
        assert response.status == 400
        if route == "/api/chat":
            assert error.startswith("the input length exceeds the context length")
        elif route == "/v1/messages":
            assert re.fullmatch(r"prompt is too long: 5\d+ tokens > 4096 maximum", error["message"])
        else:
            assert error["code"] == "context_length_exceeded" and "context length is 4096" in error["message"]
    events = events_of(server.ask("/v1/responses", long | {"stream": True}))
    assert (events[0]["type"], events[-1]["type"]) == ("response.created", "response.failed")
    assert events[-1]["response"]["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize(
    ("route", "sign"), [("/v1/responses", "response.in_progress"), ("/v1/messages", "ping")]
)
def test_reading_a_prompt_shows_in_events(server, route, sign):
    def signs(text):
        body = {
            "input": text,
            "messages": [{"role": "user", "content": text}],
            "max_tokens": 1,
            "stream": True,
        }
        return [event["type"] for event in events_of(server.ask(route, body))].count(sign)

    assert signs(route + "7" * 2200) > signs("Hi")


def test_a_request_that_waits_for_its_turn_gets_events(server):
    waiting = {"input": "Hi", "max_output_tokens": 1, "stream": True, "sse_ping_interval": 1}
    with server.connection() as connection:
        server.engine.suspend()
        try:
            connection.request("POST", "/v1/responses", json.dumps(waiting))
            response = connection.getresponse()
            assert response.readline() == b"event: response.created\n"
        finally:
            server.engine.resume()
        rest = response.read()
    assert b"event: response.created" not in rest and b"event: response.incomplete" in rest


def test_lm_eval_finds_the_tokenizer(server):
    end = ask(server, "/tokenizer_info", None)["eos_token"]
    tokens = ask(server, "/tokenize", {"prompt": f"a{end}", "add_special_tokens": False})["tokens"]
    assert (tokens, ask(server, "/detokenize", {"tokens": tokens})["prompt"]) == ([64, 2007], "a<|im_end|>")
