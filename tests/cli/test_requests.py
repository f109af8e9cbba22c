"""What a request asks for is done or refused with status 400, as the openai and anthropic clients see it."""

import json

import anthropic
import openai
import pytest

from bundled import FRANCE, PARIS
from listeners import Listener
from random_ggufs import random_gguf
from tool_calls import TEMPLATE_WITH_TOOLS, WEATHER

QUESTION, ANSWER = [{"role": "user", "content": FRANCE.strip()}], PARIS.strip()
CLOCK = {"type": "function", "function": {"name": "clock", "parameters": WEATHER["function"]["parameters"]}}
FLAT_TOOLS = [{"type": "function", **tool["function"]} for tool in (WEATHER, CLOCK)]
ANTHROPICS_TOOLS = [{"name": tool["name"], "input_schema": tool["parameters"]} for tool in FLAT_TOOLS]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
DOCUMENT = {"type": "document", "source": {"type": "file", "file_id": "a"}}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}


class Clients:
    def __init__(self, server):
        self.server, options = server, {"api_key": "none", "max_retries": 0}
        self.openai = openai.OpenAI(
            base_url=f"{server.shown}/v1", http_client=openai.DefaultHttpxClient(trust_env=False), **options
        )
        self.anthropic = anthropic.Anthropic(
            base_url=server.shown, http_client=anthropic.DefaultHttpxClient(trust_env=False), **options
        )

    def chat(self, **more):
        return self.openai.chat.completions.create(**{"model": "any", "messages": QUESTION} | more)

    def complete(self, **more):
        return self.openai.completions.create(model="any", prompt="Once upon a time", **more)

    def respond(self, **more):
        return self.openai.responses.create(model="any", input=FRANCE.strip(), **more)

    def message(self, **more):
        return self.anthropic.messages.create(
            **{"model": "any", "max_tokens": 200, "messages": QUESTION} | more
        )


@pytest.fixture(scope="module")
def plain(ready):
    with ready.serve() as server:
        yield Clients(server)


@pytest.fixture(scope="module")
def with_tools(ready):
    # The toy would never begin a call in these words of its own accord.
    template = TEMPLATE_WITH_TOOLS.replace("The capital of", "<call>")
    with ready.serve("--", "--chat-template", template) as server:
        yield Clients(server)


def test_responses_and_messages_answer_whole_and_in_streams(plain):
    assert plain.respond().output_text == ANSWER
    events = plain.respond(stream=True)
    assert "".join(e.delta for e in events if e.type == "response.output_text.delta") == ANSWER
    message = plain.message()
    assert (message.content[0].text, message.stop_reason) == (ANSWER, "end_turn")
    with plain.anthropic.messages.stream(model="any", max_tokens=50, messages=QUESTION) as stream:
        assert "".join(stream.text_stream) == ANSWER
    counted = plain.anthropic.messages.count_tokens(model="any", messages=QUESTION).input_tokens
    assert counted == plain.chat().usage.prompt_tokens


def test_a_limit_of_no_tokens_gives_none(plain):
    chat, completion = plain.chat(max_tokens=0), plain.complete(max_tokens=0)
    assert (chat.choices[0].message.content, chat.choices[0].finish_reason) == ("", "length")
    assert (completion.choices[0].text, completion.usage.completion_tokens) == ("", 0)
    assert not any(chunk.choices[0].delta.content for chunk in plain.chat(max_tokens=0, stream=True))
    assert plain.respond(max_output_tokens=0).output_text == ""
    assert plain.message(max_tokens=0).usage.output_tokens == 0


@pytest.mark.parametrize("name", ["weather", "clock"])
def test_a_forced_call_is_of_that_tool_and_has_no_prose(with_tools, name):
    assert with_tools.chat(tools=[WEATHER, CLOCK], max_tokens=20).choices[0].message.tool_calls is None
    choice = {"type": "function", "function": {"name": name}}
    message = with_tools.chat(tools=[WEATHER, CLOCK], tool_choice=choice, max_tokens=200).choices[0].message
    assert ([call.function.name for call in message.tool_calls], message.content or "") == ([name], "")
    assert json.loads(message.tool_calls[0].function.arguments)["city"] in ("Paris", "Rome")

    choice = {"type": "function", "name": name}
    output = with_tools.respond(tools=FLAT_TOOLS, tool_choice=choice, max_output_tokens=200).output
    assert [(item.type, item.name) for item in output] == [("function_call", name)]
    blocks = with_tools.message(tools=ANTHROPICS_TOOLS, tool_choice={"type": "tool", "name": name}).content
    assert [(block.type, block.name) for block in blocks] == [("tool_use", name)]


def test_a_forced_call_of_a_tool_that_was_not_given_is_refused(with_tools):
    with pytest.raises(openai.BadRequestError, match="'clock', which is not in 'tools'"):
        with_tools.chat(tools=[WEATHER], tool_choice={"type": "function", "function": {"name": "clock"}})


def test_anthropics_output_format_is_obeyed(plain):
    wanted = {"format": {"type": "json_schema", "schema": {"enum": ["Rome", "Oslo"]}}}
    assert json.loads(plain.message(output_config=wanted).content[0].text) in ("Rome", "Oslo")


def test_a_completion_obeys_a_response_format(plain):
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "boolean"}}}
    assert json.loads(plain.complete(extra_body={"response_format": wanted}).choices[0].text) in (True, False)


def test_responses_and_messages_say_why_they_stopped(plain):
    cut = plain.respond(max_output_tokens=2)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    *_, last = plain.respond(max_output_tokens=2, stream=True)
    assert (last.type, last.response.incomplete_details.reason) == (
        "response.incomplete",
        "max_output_tokens",
    )
    assert plain.respond().status == "completed"
    with plain.anthropic.messages.stream(
        model="any", max_tokens=50, messages=QUESTION, stop_sequences=[" is"]
    ) as stream:
        for message in (stream.get_final_message(), plain.message(stop_sequences=[" is"])):
            assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", " is")
    assert plain.message(stop_sequences=["zebra"]).stop_reason == "end_turn"


def test_probabilities_come_even_with_no_alternatives(plain):
    scores = plain.chat(logprobs=True, top_logprobs=0, max_tokens=3).choices[0].logprobs.content
    assert [score.token for score in scores] == ["The", " capital", " of"]


@pytest.mark.parametrize(
    ("route", "more", "named"),
    [
        ("chat", {"tools": [WEATHER], "tool_choice": "required"}, "no tool calls"),
        ("chat", {"tool_choice": "required"}, "needs 'tools'"),
        ("chat", {"tools": [WEATHER], "tool_choice": {"type": "custom"}}, "tool_choice"),
        ("chat", {"functions": [WEATHER["function"]]}, "functions"),
        ("chat", {"modalities": ["text", "audio"]}, "modality"),
        ("chat", {"web_search_options": {}}, "web_search_options"),
        ("chat", {"messages": [{"role": "user", "content": [IMAGE]}]}, "image input"),
        ("complete", {"suffix": "The end."}, "suffix"),
        ("complete", {"best_of": 2}, "best_of"),
        ("respond", {"tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}}, "web_search"),
        ("respond", {"background": True}, "background"),
        ("respond", {"previous_response_id": "a"}, "previous_response_id"),
        ("message", {"tools": ANTHROPICS_TOOLS, "tool_choice": {"type": "any"}}, "no tool calls"),
        ("message", {"tools": [SEARCH], "tool_choice": SEARCH | {"type": "tool"}}, "web_search"),
        ("message", {"messages": [{"role": "user", "content": [DOCUMENT]}]}, "document"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(plain, route, more, named):
    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError), match=named):
        getattr(plain, route)(**more)


def test_what_clients_send_for_nothing_is_accepted(plain):
    assert plain.complete(echo=False, suffix="", best_of=1, max_tokens=2).choices[0].text == ", there"
    answer = plain.chat(
        functions=[], modalities=["text"], user="a", extra_body={"audio": None, "tool_choice": None}
    )
    assert answer.choices[0].message.content == ANSWER


def test_a_model_that_writes_text_refuses_to_embed(plain):
    with pytest.raises(openai.BadRequestError, match="embeddings"):
        plain.openai.embeddings.create(model="any", input="a")


@pytest.mark.parametrize("family", ["qwen3-embedding", "gemma3-embedding"])
def test_embeddings_take_inputs_up_to_the_context(ready, family):
    file = random_gguf(ready.cwd / "embedder.gguf", family)
    command = ("run_inference_server.py", "--port", 0, "-t", 1, "-m", file, "-c", 768)
    with Listener(ready, *command) as server:

        def embed(tokens, **more):
            text = "7" * (tokens - special)
            return Clients(server).openai.embeddings.create(model="any", input=[text], **more)

        special = len(
            json.loads(server.ask("/tokenize", {"content": "", "add_special": True}).data)["tokens"]
        )
        assert embed(768).usage.prompt_tokens == 768
        for ids in ([5, 6], [[5, 6]]):
            with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
                Clients(server).openai.embeddings.create(model="any", input=ids)
        for route in ("/completion", "/infill"):
            assert b"writes no text" in server.ask(route, {"prompt": "a"}).data
        assert len(embed(768, dimensions=256).data[0].embedding) == 256
        with pytest.raises(openai.BadRequestError, match="769 tokens"):
            embed(769)
        with pytest.raises(openai.BadRequestError, match="'dimensions' but 256"):
            embed(3, dimensions=64)
