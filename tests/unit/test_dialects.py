"""Each API's requests and answers, translated with no server."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from planned import planned
from tool_calls import WEATHER
from tritforge.gateway.dialects.anthropic import Messages
from tritforge.gateway.dialects.openai import Chat, Completion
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


def streamed(kind, body, finish):
    def call(index, **function):
        return {
            "tool_calls": [{"index": index, "id": f"c{index}" * ("name" in function), "function": function}]
        }

    deltas = [{"reasoning_content": "Hm"}, {"reasoning_content": "m"}, {"content": "Wait"}]
    deltas += [
        call(0, name="weather", arguments="{"),
        call(0, arguments="}"),
        call(1, name="b", arguments="{}"),
    ]
    events = [{"choices": [{"delta": delta}]} for delta in deltas] + [
        {"choices": [{"finish_reason": finish}]}
    ]
    dialect = kind(body, RUN)
    parts = [part for event in events for part in dialect.parts(event)] + list(dialect.last_parts())
    return [json.loads(part.partition("data: ")[2]) for part in parts]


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


def places(value):
    members = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, member in members:
        yield value, key
        yield from places(member)


@pytest.mark.parametrize(
    ("kind", "body"), [(Responses, RESPONSE), (Messages, MESSAGE), (Chat, CHAT), (Completion, COMPLETION)]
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
