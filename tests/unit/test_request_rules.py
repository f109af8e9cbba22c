"""What the engine is told for a request, and which answers keep its promise."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import pytest

from planned import planned
from tool_calls import WEATHER
from tritforge.errors import EngineError, ModelError
from tritforge.requests import rules
from tritforge.requests.errors import AnswerError, RequestError
from tritforge.requests.reading import read_request
from tritforge.requests.replies import Reply
from tritforge.requests.request import Request
from tritforge.requests.schemas import Schema
from tritforge.runtime.sampling import Sampling
from tritforge.shapes.settings import ModelSettings

MESSAGES = [{"role": "user", "content": "Hi"}]
BONSAI_2 = ModelSettings(
    sampling={"temperature": 1.0, "top_k": 20, "top_p": 0.95, "min_p": 0, "presence_penalty": 1.0},
    sampling_no_think={"temperature": 0.7, "top_p": 0.8, "presence_penalty": 1.5},
)
PENALISING = {"general.sampling.penalty_repeat": 1.25, "general.sampling.xtc_probability": 0.5}


def request(**fields):
    return read_request({"messages": MESSAGES} | fields, chat=True)


def body(run, has_tools=True, **fields):
    return rules.engine_body(request(**fields), run, lambda: rules.Abilities(has_tools, frozenset()))


def told(run, *names, **fields):
    return [body(run, **fields)[name] for name in names]


def test_a_request_beats_a_flag_a_variable_the_file_and_the_shape_file_in_that_order(monkeypatch):
    names = ("temperature", "top_p", "min_p", "repeat_penalty", "top_k", "presence_penalty")
    shape = ModelSettings(sampling=dict.fromkeys(names[:5], 5))
    keys = {f"general.sampling.{key}": 0.4 for key in ("temp", "top_p", "min_p", "penalty_repeat")}
    for name in names[:3]:
        monkeypatch.setenv(f"LLAMA_ARG_{name.upper()}", "0.3")
    run = planned(keys, shape, sampling=Sampling(temperature=0.2, top_p=0.2))
    assert told(run, *names, temperature=0.1) == [0.1, 0.2, 0.3, 0.4, 5, 0]


def test_a_model_that_no_shape_file_lists_gets_its_own_settings():
    assert told(planned({"general.sampling.temp": 0.3}), "temperature", "top_k") == [0.3, 40]
    assert told(planned(), "temperature", "min_p") == [0.8, 0.05]


@pytest.mark.parametrize("way", ["request", "flag", "variable"])
def test_temperature_0_is_greedy_however_it_comes(monkeypatch, way):
    if way == "variable":
        monkeypatch.setenv("LLAMA_ARG_TEMPERATURE", "0")
    run = planned(PENALISING, BONSAI_2, sampling=Sampling(temperature=0 if way == "flag" else None))
    names, zero = ("presence_penalty", "repeat_penalty", "xtc_probability"), {"temperature": 0}
    asked = zero if way == "request" else {}
    assert told(run, *names, **asked) == [0, 1, 0]
    assert told(run, *names, **asked, presence_penalty=0.5) == [0.5, 1, 0]
    assert told(run, *names, temperature=0.5) == [1, 1.25, 0.5]


def test_a_flags_penalty_holds_beside_its_own_temperature_and_not_beside_a_requests():
    run = planned(sampling=Sampling(temperature=0, repeat_penalty=1.5))
    assert (told(run, "repeat_penalty"), told(run, "repeat_penalty", temperature=0)) == ([1.5], [1])


@pytest.mark.parametrize(
    ("think", "fields", "thinks"),
    [
        (None, {}, True),
        (False, {}, False),
        (True, {"reasoning_effort": "none"}, False),
        (True, {"chat_template_kwargs": {"enable_thinking": False}}, False),
        (False, {"chat_template_kwargs": {"enable_thinking": True}}, True),
        (False, {"reasoning_effort": "low"}, True),
    ],
)
def test_the_request_decides_on_thinking_and_the_sampling_follows(think, fields, thinks):
    run = planned({"general.sampling.temp": 0.9}, BONSAI_2, think=think)
    sampling = [0.9, 1.0, 20] if thinks else [0.7, 1.5, 20]
    names = ("chat_template_kwargs", "temperature", "presence_penalty", "top_k")
    assert told(run, *names, **fields) == [{"enable_thinking": thinks}, *sampling]


def test_choices_are_greedy_unless_the_user_gives_a_temperature():
    choose = Request(messages=MESSAGES, choices=["a", "b"])
    assert rules.sampling_of(choose, planned(PENALISING, BONSAI_2)).temperature == 0
    assert rules.sampling_of(choose, planned(PENALISING, BONSAI_2)).presence_penalty == 0
    assert rules.sampling_of(choose, planned(sampling=Sampling(temperature=0.5))).temperature == 0.5


def test_tools_that_the_model_would_never_see_are_refused():
    with pytest.raises(ModelError, match="template has no tool calls"):
        body(planned(), has_tools=False, tools=[WEATHER])
    assert body(planned(), has_tools=False, tools=[WEATHER], tool_choice="none")["tool_choice"] == "none"


@pytest.mark.parametrize(
    "fields",
    [
        {"max_tokens": 2**32 + 2},
        {"max_completion_tokens": 1.5},
        {"n_predict": -2},
        {"top_k": 2**32 + 2},
        {"n_keep": 2**32},
        {"temperature": float("nan")},
        {"temperature": True},
        {"seed": float("inf")},
        {"stop": [1]},
        {"response_format": {"type": "xml"}},
    ],
)
def test_a_value_that_the_engine_would_misread_is_refused_by_name(fields):
    with pytest.raises(RequestError, match=next(iter(fields))):
        request(**fields)


def test_a_wrong_variable_is_named(monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_TOP_P", "most")
    with pytest.raises(EngineError, match="LLAMA_ARG_TOP_P is 'most'"):
        planned()


def test_no_seed_is_taken_for_the_random_one():
    assert [request(seed=seed).sampling.seed for seed in (7, -1, 2**32 - 1)] == [7, -1, 0]


def test_large_numbers_in_fields_that_the_engine_never_reads_are_accepted():
    assert request(created=1798699523000).extra == {"created": 1798699523000}


@pytest.mark.parametrize(
    ("form", "text", "is_sound"),
    [
        ({"schema": Schema({"type": "integer"})}, "1", False),
        ({"schema": Schema({"type": "array"})}, "[1]", True),
        ({"choices": ["1", "10"]}, "1", False),
        ({"choices": ["1", "10"]}, "10", True),
    ],
)
@pytest.mark.parametrize("stop", ["length", "end"])
def test_an_answer_that_could_have_gone_on_is_not_taken_for_whole(form, text, is_sound, stop):
    asked, reply = Request(messages=MESSAGES, stop=["0"], **form), Reply(text, stop=stop)
    with nullcontext() if is_sound else pytest.raises(AnswerError):
        rules.finish(asked, planned(), reply)
        rules.require_whole(asked, reply, "-n", "-c")
    rules.finish(replace(asked, stop=["\n"]), planned(), Reply(text, stop="end"))


def test_choices_leave_room_for_reasoning_where_the_engines_template_has_any():
    choose = Request(messages=MESSAGES, choices=["a"])
    for reasons, field in ((True, "json_schema"), (False, "grammar")):
        abilities = partial(rules.Abilities, True, frozenset(), reasons=reasons)
        assert field in rules.engine_body(choose, planned(), abilities)
    rules.finish(choose, planned(), reply := Reply('"a"', stop="end"))
    assert reply.text == "a"


@pytest.mark.parametrize(("limit", "stop"), [(300, "length"), (301, "context"), (-1, "context")])
def test_the_context_is_blamed_only_if_the_limit_was_not_reached(limit, stop):
    reply = Reply(stop="length", prompt_tokens=5, answer_tokens=300)
    rules.finish(request(), planned(context=256, max_tokens=limit), reply)
    assert reply.stop == stop


def call(arguments):
    return [{"id": "a", "function": {"name": "weather", "arguments": arguments}}]


STRICT = WEATHER | {"function": WEATHER["function"] | {"strict": True}}
EVEN = {"type": "integer", "multipleOf": 2}


@pytest.mark.parametrize(
    ("fields", "sound", "broken"),
    [
        ({"json_schema": EVEN}, Reply("4"), Reply("3")),
        ({"response_format": {"type": "json_object"}}, Reply("{}"), Reply("[]")),
        ({"tools": [STRICT]}, Reply(tool_calls=call('{"city":"Rome"}')), Reply(tool_calls=call("{}"))),
        ({"tools": [WEATHER], "tool_choice": "required"}, Reply(tool_calls=call("{}")), Reply("No.")),
    ],
)
def test_a_finished_answer_is_checked_and_one_that_is_cut_short_says_so(fields, sound, broken):
    sound.stop = broken.stop = "end"
    rules.finish(request(**fields), planned(), sound)
    with pytest.raises(AnswerError):
        rules.finish(request(**fields), planned(), broken)
    broken.stop = "length"
    rules.finish(request(**fields), planned(), broken)
