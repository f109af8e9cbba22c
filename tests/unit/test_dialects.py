"""Each API's requests and answers, translated with no server."""

import asyncio
import json
import re
from contextlib import suppress
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from planned import planned
from tool_calls import WEATHER
from tritforge.gateway import answers, app
from tritforge.gateway.call import Call
from tritforge.gateway.dialects.anthropic import Messages
from tritforge.gateway.dialects.completions import Completion
from tritforge.gateway.dialects.ollama import Generate, OllamaChat
from tritforge.gateway.dialects.openai import Chat, LlamaCompletion
from tritforge.gateway.dialects.responses import Responses
from tritforge.requests import rules
from tritforge.requests.errors import RequestError

RUN = planned()
CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Rome"}'}}
PARAMETERS = WEATHER["function"]["parameters"]
RESPONSE = {
    "instructions": "Be brief",
    "tools": [{"type": "function", "name": "weather", "parameters": PARAMETERS}],
    "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"name": "weather"}]},
    "reasoning": {"effort": "low"},
    "text": {"format": {"type": "text"}},
    "input": [
        {"role": "user", "content": "Rain?"},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hmm"}]},
        {"role": "assistant", "content": "Wait"},
        {"type": "function_call", "call_id": "c1", **CALL["function"]},
        {"type": "function_call_output", "call_id": "c1", "output": "No"},
        {"role": "user", "content": [{"type": "input_text", "text": "Sure?"}]},
    ],
}
MESSAGE = {
    "system": [{"type": "text", "text": "Be brief"}],
    "tools": [{"name": "weather", "input_schema": PARAMETERS}],
    "tool_choice": {"type": "auto"},
    "thinking": {"type": "enabled", "budget_tokens": 9},
    "messages": [
        {"role": "user", "content": "Rain?"},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hmm"},
                {"type": "text", "text": "Wait"},
                {"type": "tool_use", "id": "c1", "name": "weather", "input": {"city": "Rome"}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "c1", "content": "No"},
                {"type": "text", "text": "Sure?"},
            ],
        },
    ],
}
CHAT = {
    "messages": [{"role": "user", "content": [{"type": "text", "text": "a"}]}],
    "tools": [WEATHER],
    "tool_choice": WEATHER,
    "chat_template_kwargs": {"enable_thinking": True},
    "logprobs": True,
    "stop": ["a"],
    "modalities": ["text"],
}
COMPLETION = {
    "prompt": "a",
    "best_of": 1,
    "response_format": {"type": "json_schema", "json_schema": {"schema": {}}},
}


def text(words):
    return [{"type": "text", "text": words}]


@pytest.mark.parametrize(("kind", "body"), [(Responses, RESPONSE), (Messages, MESSAGE)])
def test_a_tool_round_trip_is_the_same_conversation_in_each_dialect(kind, body):
    request = kind(body, RUN).request
    assert (request.tools.shown, request.think) == ([WEATHER], True)
    assert request.messages == [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": text("Rain?")},
        {"role": "assistant", "content": text("Wait"), "reasoning_content": "Hmm", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": text("No")},
        {"role": "user", "content": text("Sure?")},
    ]


def streamed(kind, body, finish, name="weather", arguments="{}"):
    def call(index, **function):
        return {
            "tool_calls": [{"index": index, "id": f"c{index}" * ("name" in function), "function": function}]
        }

    deltas = [{"reasoning_content": "Hm"}, {"reasoning_content": "m"}, {"content": "Wait"}]
    deltas += [
        call(0, name=name, arguments="{"),
        call(0, arguments="}"),
        call(1, name="b", arguments=arguments),
    ]
    events = [{"choices": [{"delta": delta}]} for delta in deltas] + [
        {"choices": [{"delta": {}, "finish_reason": finish}]}
    ]
    dialect = kind(body, RUN)
    parts = [part for event in events for part in dialect.parts(event)] + list(dialect.last_parts())
    return list(map(json.loads, re.findall(r"\{.*", "".join(parts))))


def test_a_response_streams_item_by_item():
    events = streamed(Responses, RESPONSE, "tool_calls")
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert (events[-1]["type"], events[-1]["response"]["output"]) == ("response.completed", done)
    texts = [item.get("arguments") or item["content"][0]["text"] for item in done]
    assert texts == ["Hmm", "Wait", "{}", "{}"]
    for item, whole in zip(done, texts, strict=True):
        assert "".join(e.get("delta", "") for e in events if e.get("item_id") == item["id"]) == whole
    assert streamed(Responses, RESPONSE, "length")[-1]["type"] == "response.incomplete"


def test_a_message_streams_block_by_block():
    events = streamed(Messages, MESSAGE, "tool_calls")
    opened = [(e["index"], e["content_block"]["type"]) for e in events if e["type"] == "content_block_start"]
    assert opened == list(enumerate(["thinking", "text", "tool_use", "tool_use"]))
    assert [event["index"] for event in events if event["type"] == "content_block_stop"] == [0, 1, 2, 3]
    assert events[-2]["delta"]["stop_reason"] == "tool_use"


PATCH = {
    "name": "b",
    "description": "Edits.",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"},
}
CODEX = {
    "tools": [
        {"type": "namespace", "name": "sky", "description": "Outside.", "tools": RESPONSE["tools"]},
        {"type": "custom", **PATCH},
        {"type": "web_search"},
    ],
    "input": [
        {"role": "user", "content": [{"type": "input_file", "file_data": "YQ=="}]},
        {"type": "web_search_call", "id": "w"},
        {"type": "function_call", "call_id": "c0", "namespace": "sky", "name": "weather", "arguments": "{}"},
        {"type": "custom_tool_call", "call_id": "c1", "name": "b", "input": "a\nb"},
        {"type": "custom_tool_call_output", "call_id": "c1", "output": "Done"},
    ],
}
CUSTOM_CALL = {"id": "c1", "type": "custom", "custom": {"name": "b", "input": "a\nb"}}
CUSTOM_CHAT = {
    "tools": [WEATHER, {"type": "custom", "custom": PATCH}],
    "messages": [{"role": "assistant", "tool_calls": [CUSTOM_CALL]}],
}
OLLAMA = {
    "messages": [
        {"role": "User", "content": "Rain?", "images": []},
        {
            "role": "assistant",
            "thinking": "Hmm",
            "tool_calls": [{"function": {"name": n, "arguments": {}}} for n in "ab"],
        },
        {"role": "tool", "tool_name": "b", "content": "No"},
        {"role": "tool", "content": "Yes"},
    ],
    "prompt": "Rain?",
    "system": "Be brief",
    "tools": [WEATHER],
    "format": "json",
    "think": "low",
    "options": {"num_predict": -2, "stop": ["a"], "temperature": 0.5, "num_ctx": 9},
}


def test_namespaced_and_custom_tools_are_functions_to_the_model_and_come_back_as_they_were():
    request = Responses(CODEX, RUN).request
    weather, patch = (tool["function"] for tool in request.tools.shown)
    assert (weather["name"], weather["description"]) == ("sky.weather", "Outside.")
    assert "start: /.+/" in patch["description"]
    assert [call["function"] for call in request.messages[1]["tool_calls"]] == [
        {"name": "sky.weather", "arguments": "{}"},
        {"name": "b", "arguments": '{"input": "a\\nb"}'},
    ]
    events = streamed(Responses, CODEX, "tool_calls", "sky.weather", '{"input": "a\\nb"}')
    for call, sent in zip(events[-1]["response"]["output"][2:], CODEX["input"][2:4], strict=True):
        assert call.items() >= sent.items()
    assert [e["delta"] for e in events if e["type"] == "response.custom_tool_call_input.delta"] == ["a\nb"]
    forced = Responses(CODEX | {"tool_choice": {"type": "custom", "name": "b"}}, RUN).request.tools
    assert (len(forced.shown), forced.choice) == (1, "required")


def test_a_chat_has_custom_tools_too():
    chat = Chat(CUSTOM_CHAT, RUN)
    (call,) = chat.request.messages[0]["tool_calls"]
    answer = {"choices": [{"finish_reason": "tool_calls", "message": {"tool_calls": [CALL, call]}}]}
    assert chat.whole(answer)["choices"][0]["message"]["tool_calls"] == [CALL, CUSTOM_CALL]
    events = streamed(Chat, CUSTOM_CHAT, "tool_calls", arguments=call["function"]["arguments"])
    calls = [call for event in events for call in event["choices"][0]["delta"].get("tool_calls", ())]
    assert (calls[0]["function"]["arguments"], calls[1:]) == ("{}", [{"index": 1} | CUSTOM_CALL])


def test_anthropics_own_tools_and_their_traces_are_left_out():
    search = [
        {"type": kind, "name": "s"} for kind in ("web_search_20250305", "tool_search_tool_bm25_20251119")
    ]
    traces = [{"type": "server_tool_use"}, {"type": "web_search_tool_result"}, *text("Found")]
    tools = [*search, MESSAGE["tools"][0] | {"defer_loading": True}]
    request = Messages({"tools": tools, "messages": [{"role": "assistant", "content": traces}]}, RUN).request
    assert (request.tools.shown, request.messages[0]["content"]) == ([WEATHER], text("Found"))


def test_ollamas_request_is_a_chat_whose_results_find_their_calls():
    request = OllamaChat(OLLAMA, RUN).request
    _, answer, *results = request.messages
    assert [result["tool_call_id"] for result in results] == [call["id"] for call in answer["tool_calls"]][
        ::-1
    ]
    assert (request.think, request.effort, answer["reasoning_content"]) == (
        True,
        "low",
        "Hmm",
    )
    assert (request.max_tokens, request.stop, request.sampling.temperature) == (-1, ["a"], 0.5)
    assert OllamaChat(OLLAMA | {"think": False}, RUN).request.think is False


def test_ollama_sends_calls_whole_and_none_that_was_cut_short():
    *thought, said, called, last = streamed(OllamaChat, OLLAMA, "length", arguments='{"a": ')
    assert ([each["message"]["thinking"] for each in thought], said["message"]["content"]) == (
        ["Hm", "m"],
        "Wait",
    )
    function = {"index": 0, "name": "weather", "arguments": {}}
    assert called["message"]["tool_calls"] == [{"id": "c0", "function": function}]
    assert (called["done"], last["done"], last["done_reason"]) == (False, True, "length")


def places(value):
    members = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, member in members:
        yield value, key
        yield from places(member)


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        (Responses, RESPONSE),
        (Messages, MESSAGE),
        (Chat, CHAT),
        (Completion, COMPLETION),
        (Responses, CODEX),
        (Chat, CUSTOM_CHAT),
        (OllamaChat, OLLAMA),
        (Generate, OLLAMA),
    ],
)
@settings(max_examples=300)
@given(st.integers(0, 999), st.sampled_from([None, 7, True, "a", [], [7], [[]], {}, {"type": []}]))
def test_a_wrong_value_anywhere_is_the_clients_fault(kind, body, place, wrong):
    body = json.loads(json.dumps(body))
    holders = list(places(body))
    holder, key = holders[place % len(holders)]
    holder[key] = wrong
    with suppress(RequestError):
        told = rules.engine_body(kind(body, RUN).request, RUN, lambda: rules.Abilities(True, frozenset()))
        assert "messages" in told or "prompt" in told


def test_text_that_comes_with_a_report_of_progress_is_not_lost():
    """The engine sends it so when the template has begun the answer."""
    dialect, progress = Responses(RESPONSE, RUN), {"total": 9, "cache": 0, "processed": 0}
    assert '"delta":"Well"' in "".join(
        dialect.parts({"prompt_progress": progress, "choices": [{"delta": {"content": "Well"}}]})
    )


NEXT = {"role": "user", "content": "Go on"}


def told(kind, *turns):
    request = kind({"input" if kind is Responses else "messages": list(turns)}, RUN).request
    return rules.engine_body(request, RUN, lambda: rules.Abilities(True, frozenset()))["messages"]


@pytest.mark.parametrize(
    ("kind", "part", "cause"),
    [
        (Messages, {"type": "image", "source": {"type": "file", "file_id": "a"}}, "given by its id"),
        (Messages, {"type": "container_upload"}, "container_upload"),
        (Responses, {"type": "input_image", "file_id": "a", "image_url": None}, "given by its id"),
        (Responses, {"type": "input_audio"}, "input_audio"),
    ],
)
def test_a_part_with_no_form_in_a_chat_is_refused_only_while_it_is_new(kind, part, cause):
    turn = {"role": "user", "content": [part]}
    with pytest.raises(RequestError, match=cause):
        told(kind, turn)
    assert re.match(rf"\[Left out: .*{cause}", told(kind, turn, NEXT)[0]["content"][0]["text"])


def test_items_that_only_openai_reads_become_notes():
    kinds = {"compaction": "user", "local_shell_call": "assistant", "local_shell_call_output": "user"}
    assert told(Responses, *({"type": kind} for kind in kinds)) == [
        {"role": role, "content": text(f"[Left out: an item of type '{kind}' is not supported.]")}
        for kind, role in kinds.items()
    ]


@pytest.mark.parametrize("kind", [Chat, Messages, Responses, OllamaChat])
@pytest.mark.parametrize("silent", [{"role": "assistant", "content": None}, {"role": "assistant"}])
def test_an_answer_may_have_no_content(kind, silent):
    assert all(message["content"] is not None for message in told(kind, NEXT, silent, NEXT))


@pytest.mark.parametrize(("given", "sent"), [(-1, RUN.room), (0, 0), (9, 9)])
def test_ollama_can_penalize_the_whole_context(given, sent):
    request = OllamaChat(OLLAMA | {"options": {"repeat_last_n": given}}, RUN).request
    assert request.extra["repeat_last_n"] == sent


@pytest.mark.parametrize(
    ("more", "named"),
    [
        *[({"logprobs": True, "top_logprobs": wrong}, "top_logprobs") for wrong in ("a", 2.5, [1], -1)],
        ({"think": "minimal"}, "'minimal' for 'think'"),
    ],
)
def test_ollamas_wrong_values_are_named(more, named):
    with pytest.raises(RequestError, match=named):
        OllamaChat(OLLAMA | more, RUN)


def test_a_chat_may_allow_a_custom_tool_and_leaves_out_a_providers():
    def shown(choice):
        tools = Chat(CUSTOM_CHAT | {"tools": [*CUSTOM_CHAT["tools"], search], "tool_choice": choice}, RUN)
        return [tool["function"]["name"] for tool in tools.request.tools.shown]

    search = {"type": "web_search"}
    allowed = {"mode": "auto", "tools": [{"type": "custom", "custom": {"name": "b"}}, search]}
    assert shown("auto") == ["weather", "b"]
    assert shown({"type": "allowed_tools", "allowed_tools": allowed}) == ["b"]
    with pytest.raises(RequestError, match="web_search"):
        shown(search)


@pytest.mark.parametrize("field", [{"score_from": 1}, {"score_marks": [1]}, {"n_probs": -1}])
def test_the_engines_private_fields_and_negative_counts_are_refused(field):
    def call(path):
        async def client(model):
            return SimpleNamespace(run=RUN)

        gateway = SimpleNamespace(models=None, access=SimpleNamespace(has_key=lambda headers: True))
        http = SimpleNamespace(path_params={"path": path}, headers={}, query_params={})
        made = Call(gateway, http, json.dumps(field).encode(), None)
        made.client = client
        return made

    for ask in (
        lambda: Chat(CHAT | field, RUN),
        lambda: Completion(COMPLETION | field, RUN),
        lambda: LlamaCompletion(COMPLETION | field, RUN),
        lambda: Responses(RESPONSE | field, RUN),
        lambda: Messages(MESSAGE | {"extra_params": field}, RUN),
        lambda: asyncio.run(app._pass_through(call("infill"))),
        lambda: asyncio.run(app._pass_through(call("rerank"))),
        lambda: asyncio.run(answers.embed("/embedding", call("embedding"))),
    ):
        with pytest.raises(RequestError, match=next(iter(field))):
            ask()
