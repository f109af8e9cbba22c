"""What llama.cpp's tools do for a model that declares a long context and has a strict chat template."""

import re

import pytest

from engine_tools import ask, call, serving
from group_files import random_model, vocabulary_keys

# The tags make llama.cpp take its parser for Qwen3.5, and not the one that it derives from a template.
STRICT = """\
{%- if tools %}<tool_call><function=name><parameter=name></parameter></function></tool_call>{% endif %}
{%- for message in messages %}
{%- if message.role == 'system' and not loop.first %}{{ raise_exception('Too late.') }}{% endif %}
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


def test_a_late_system_message_is_merged_and_other_refusals_are_the_clients_fault(engine_bin, file):
    late = [("user", "a"), ("assistant", "b"), ("system", [{"type": "text", "text": "late"}]), ("user", "c")]
    with serving(engine_bin, file) as port:
        for first, merged in ([], "late"), ([("developer", "first")], "first\n\nlate"):
            expected = ask(port, "/apply-template", chat(("system", merged), *late[:2], late[3]))
            assert ask(port, "/apply-template", chat(*first, *late)) == expected
            assert merged in expected[1]["prompt"]
        assert ask(port, "/v1/chat/completions", chat(*late))[0] == 200
        for turns in late, []:
            status, answer = ask(port, "/v1/chat/completions", chat(*turns[:3], ("user", "forbidden")))
            assert status == 400
            assert answer["error"]["message"] == "[tritforge:template-refused] Not that word."
