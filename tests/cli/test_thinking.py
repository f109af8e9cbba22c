"""Effort, budgets and repetition, by every way in."""

import json

import pytest

import tritforge
from dressed import dress, qwen35_template
from gguf_samples import republish
from tool_calls import WEATHER
from tritforge.runtime.run import CLOSING_WORDS

HELLO = [{"role": "user", "content": "Hello"}]
LEVELS = """\
{%- if enable_thinking %}
{%- set level = reasoning_effort | default('xhigh') %}
{%- if level not in ['low', 'medium', 'xhigh'] %}{{ raise_exception('Unknown effort.') }}{% endif %}
{{- '<|im_start|>system\\nThink ' + level + '.<|im_end|>\\n' }}
{%- endif %}
"""
GOES_ON = {"ignore_eos": True, "temperature": 0}


@pytest.fixture(scope="module")
def file(ready):
    """With Bonsai 2 27B's rules: three levels of effort, and earlier turns keep their reasoning."""
    template = LEVELS + qwen35_template().replace("loop.index0 > ns.last_query_index", "true")
    dressed = dress(ready.gguf, ready.cwd / "dressed.gguf", 4096, template)
    return republish(dressed, ready.cwd / "thinker.gguf", changes={"tokenizer.ggml.suppress_tokens": None})


@pytest.fixture(scope="module")
def server(ready, file):
    with ready.serve("-m", file, "--parallel", 1, "--effort", "low", "--think-budget", 9) as server:
        yield server


def post(server, path, **body):
    response = server.ask(path, body)
    assert response.status == 200, response.data
    return json.loads(response.data)


def chat(server, **fields):
    return post(server, "/v1/chat/completions", messages=HELLO, **fields)["choices"][0]["message"]


def thought_tokens(server, reasoning):
    thought, closing, rest = reasoning.partition(CLOSING_WORDS)
    assert closing and not rest.strip()
    return len(post(server, "/tokenize", content=thought.rstrip(" ."))["tokens"])


@pytest.mark.parametrize(
    ("asked", "level"),
    [(None, "low"), ("minimal", "low"), ("medium", "medium"), ("High", "medium"), ("max", "xhigh")],
)
def test_an_effort_becomes_the_nearest_that_the_template_has(server, asked, level):
    for fields in ({"reasoning_effort": asked}, {"chat_template_kwargs": {"reasoning_effort": asked}}):
        assert f"Think {level}." in post(server, "/apply-template", messages=HELLO, **fields)["prompt"]
    post(server, "/v1/responses", input="Hello", reasoning={"effort": asked}, max_output_tokens=1)
    post(server, "/v1/messages", messages=HELLO, output_config={"effort": asked}, max_tokens=1)


def test_the_servers_budget_or_the_requests_closes_the_reasoning_and_an_answer_follows(server):
    own = chat(server, max_tokens=60, **GOES_ON)
    longer = chat(server, max_tokens=80, thinking_budget_tokens=30, **GOES_ON)
    assert own["content"] and longer["content"]
    assert thought_tokens(server, own["reasoning_content"]) <= 9
    assert 20 < thought_tokens(server, longer["reasoning_content"]) <= 30
    assert not chat(server, max_tokens=60, thinking_budget_tokens=-1, **GOES_ON)["content"]

    thinking = {"type": "enabled", "budget_tokens": 2}
    blocks = post(
        server, "/v1/messages", messages=HELLO, thinking=thinking, max_tokens=40, extra_params=GOES_ON
    )
    assert [block["type"] for block in blocks["content"]] == ["thinking", "text"]
    assert thought_tokens(server, blocks["content"][0]["thinking"]) <= 2


def test_a_closed_reasoning_still_leads_to_a_schema_or_a_call(server):
    brief = {"thinking_budget_tokens": 0, "temperature": 0, "max_tokens": 200}
    assert chat(server, json_schema={"const": 7}, **brief)["content"].strip() == "7"
    (opener,) = post(server, "/tokenize", content="<tool_call>")["tokens"]
    called = chat(server, tools=[WEATHER], parallel_tool_calls=False, logit_bias=[[opener, 100]], **brief)
    assert CLOSING_WORDS in called["reasoning_content"]
    assert called["tool_calls"][0]["function"]["name"] == "weather"


def test_a_grammar_is_never_broken_into(server):
    grammar = 'root ::= "7"{300}'
    assert chat(server, grammar=grammar, max_tokens=400)["reasoning_content"] == "7" * 300
    body = {"messages": HELLO, "grammar": grammar, "thinking_budget_tokens": 5}
    assert b"beside a grammar" in server.ask("/v1/chat/completions", body).data


def test_a_passage_is_closed_once_it_has_repeated_itself_at_length(server):
    """The start of the reasoning is put into the model's mouth, and a bias makes it write sevens."""
    (seven,) = post(server, "/tokenize", content="7")["tokens"]

    def is_closed(start):
        messages = [*HELLO, {"role": "assistant", "content": "", "reasoning_content": start}]
        fields = {"thinking_budget_tokens": -1, "logit_bias": [[seven, 100]], "max_tokens": 30}
        answer = post(server, "/v1/chat/completions", messages=messages, **fields)
        return CLOSING_WORDS in answer["choices"][0]["message"]["reasoning_content"]

    passage = "".join(map(str, range(100, 150))) + "777"  # each digit is a token
    assert is_closed((passage * 3)[:-3])
    assert not is_closed((passage * 2)[:-3])
    assert not is_closed(passage + passage.replace("125", "999") + passage[:-3])
    assert not is_closed("7" * 200)


def test_run_says_that_it_closed_the_reasoning_and_why(ready, server, file):
    (seven,) = post(server, "/tokenize", content="7")["tokens"]
    words = ("run", "-m", file, "Hello", "-t", 1, "-n", 300)
    looping = ready.tritforge(*words, "--", "-l", f"{seven}+100")
    assert looping.stdout.startswith("7") and "closed, because it repeated itself" in looping.stderr


def test_a_chat_sends_closed_reasoning_back_and_computes_none_of_it_again(ready, file):
    words = ("-m", file, "-cnv", "-t", 1, "-temp", 0, "-n", 30, "--think-budget", 3, "--effort", "high")
    chatted = ready.run(*words, "--json", "--", "--ignore-eos", stdin="Hello\nAnd then?\n")
    first, second = map(json.loads, chatted.stdout.splitlines())
    assert first["reasoning_closed"] and first["text"]
    assert second["cached_tokens"] > first["prompt_tokens"] + 15  # the closing words alone are as long
    assert chatted.stderr.count("within its budget of 3 tokens") == 2


def test_python_takes_an_effort_and_a_budget(ready, file):
    with tritforge.load(file, threads=1, parallel=1, home=ready.home.root) as model:
        answer = model.chat("Hello", effort="max", think_budget=0, max_tokens=40)
        assert answer.reasoning_closed and answer.reasoning.strip(" -\n") == CLOSING_WORDS
        assert not model.chat("Hello", effort="none", max_tokens=5).reasoning
        with pytest.raises(tritforge.ModelError, match="choose from none, minimal"):
            model.chat("Hello", effort="hard")
        with pytest.raises(tritforge.ModelError, match="'think_budget' cannot be -2"):
            model.chat("Hello", think_budget=-2)


@pytest.mark.posix
def test_the_chat_sets_them(ready, file):
    from terminals import Terminal

    with Terminal(ready, "-m", file, "-t", 1, "-n", 40) as terminal:
        assert "choose from none" in terminal.enter("/set effort hard")
        terminal.enter("/set effort high")
        terminal.enter("/set think-budget 0")
        shown = " ".join(terminal.enter("/set").split())
        assert "think-budget 0" in shown and "effort medium" in shown
        assert "budget of 0 tokens" in terminal.enter("Hello")
