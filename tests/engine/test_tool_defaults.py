"""What llama.cpp's tools do for a model that declares a long context and has a strict chat template."""

import re

import pytest

from engine_tools import ask, call, serving
from group_files import random_model, vocabulary_keys

# The tags make llama.cpp take its parser for Qwen3.5, and not the one that it derives from a template.
STRICT = """\
{%- if tools %}<tool_call><function=name><parameter=name></parameter></function></tool_call>{% endif %}
{%- for message in messages %}
{%- if message.content == 'forbidden' %}{{ raise_exception('Not that word.') }}{% endif %}
{{- '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n<think>\\n' }}{% endif %}"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    keys = {"llama.context_length": 262_144, "tokenizer.chat_template": STRICT}
    return random_model(vocabulary_keys(folder)).changed(keys).write(folder / "a.gguf", "pq2_0")


@pytest.mark.parametrize(
    ("options", "context"),
    [
        ("", 32_768),
        ("-c 0", 262_144),
        ("-c 40960", 40_960),
        ("--fit-ctx 65536", 65_536),
        ("-fitt 9999999", 4096),
    ],
)
def test_the_context_is_bounded_unless_the_user_asks_for_more(engine_bin, file, options, context):
    flags = "-p", "a", "-n", 1, "-t", 1, "-no-cnv", "--no-warmup", "-lv", 4, *options.split()
    said = call(engine_bin / "llama-completion", "-m", file, *flags).stderr
    assert re.findall(r"llama_context: n_ctx += (\d+)", said)[-1] == str(context)


def chat(*turns):
    messages = [{"role": role, "content": text} for role, text in turns]
    return {"messages": messages, "max_tokens": 1, "logit_bias": [["a", 100]]}  # random bytes are no text


def test_a_templates_refusal_is_the_clients_fault(engine_bin, file):
    with serving(engine_bin, file) as port:
        assert ask(port, "/v1/chat/completions", chat(("user", "a")))[0] == 200
        status, answer = ask(port, "/v1/chat/completions", chat(("user", "forbidden")))
        assert (status, answer["error"]["message"]) == (400, "[tritforge:template-refused] Not that word.")
