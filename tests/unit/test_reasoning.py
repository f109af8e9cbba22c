"""Whose effort and budget count."""

from argparse import ArgumentParser

import pytest

from planned import planned
from tritforge.cli import run_options
from tritforge.requests import rules
from tritforge.requests.errors import RequestError
from tritforge.requests.reading import read_request
from tritforge.shapes.settings import ModelSettings

MEDIUM = ModelSettings(thinks=True, effort="medium")


def told(run, refused=(), **fields):
    request = read_request({"messages": [{"role": "user", "content": "Hi"}]} | fields, chat=True)
    abilities = rules.Abilities(False, frozenset(), refused_efforts=frozenset(refused))
    body = rules.engine_body(request, run, lambda: abilities)
    return body.get("reasoning_effort"), body["reasoning_budget_tokens"]


def options(*words, after=()):
    parser = ArgumentParser()
    run_options.add_model(parser)
    run_options.add_settings(parser)
    parser.add_argument("--no-think", action="store_const", const=False, dest="think")
    parser.set_defaults(parser=parser, n_predict=None)
    return run_options.options_of(parser.parse_args(words), list(after), served=False)


def test_a_request_beats_a_flag_a_variable_and_the_shape_file_in_that_order(monkeypatch):
    assert (told(planned()), told(planned(settings=MEDIUM))) == ((None, -1), ("medium", -1))
    monkeypatch.setenv("LLAMA_ARG_REASONING_EFFORT", "low")
    monkeypatch.setenv("LLAMA_ARG_THINK_BUDGET", "1")
    assert told(planned(settings=MEDIUM)) == ("low", 1)
    run = planned(settings=MEDIUM, effort="high", think_budget=2)
    assert told(run) == ("high", 2)
    assert told(run, reasoning_effort="max", thinking_budget_tokens=0) == ("max", 0)


def test_no_effort_is_sent_while_thinking_is_off():
    run = planned(settings=MEDIUM, think=False)
    assert told(run)[0] is None
    assert told(run, chat_template_kwargs={"enable_thinking": True})[0] == "medium"


def test_the_shape_files_effort_is_also_held_to_the_templates_levels():
    assert told(planned(settings=MEDIUM), refused=["minimal", "low", "medium"])[0] == "high"


@pytest.mark.parametrize(
    "fields", [{"reasoning_effort": 3}, {"thinking_budget_tokens": "9"}, {"reasoning_budget_tokens": 1.5}]
)
def test_a_value_of_the_wrong_kind_is_refused_by_its_name(fields):
    with pytest.raises(RequestError, match=next(iter(fields))):
        told(planned(), **fields)


def test_the_flags_and_llama_cpps_own_become_options():
    def chosen(*words, after=()):
        found = options(*words, after=after)
        return found.think, found.effort, found.think_budget

    assert chosen("--effort", "HIGH", "--think-budget", "0") == (True, "high", 0)
    assert chosen("--effort", "none") == (False, None, None)
    assert chosen(after=["--reasoning-effort", "low", "--reasoning_budget", "7"]) == (None, "low", 7)
    assert chosen(after=["--chat-template-kwargs", '{"reasoning_effort": "low"}']) == (None, "low", None)


@pytest.mark.parametrize(
    ("words", "after", "said"),
    [
        (["--effort", "low", "--no-think"], [], "contradicts --no-think"),
        (["--think-budget", "5"], ["--grammar", 'root ::= "a"'], "no way to close the reasoning"),
    ],
)
def test_flags_that_cannot_both_hold_are_refused(capsys, words, after, said):
    with pytest.raises(SystemExit):
        options(*words, after=after)
    assert said in capsys.readouterr().err
