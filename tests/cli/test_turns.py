"""Where an answer ends when the model writes a control token that its file does not list as a stop."""

import json

import pytest

from bundled import CHAT, FRANCE, PARIS
from gguf_samples import metadata, republish, tensor_bytes, write_gguf
from tritforge.formats.gguf_header import read_header

END, TEXT_END, CONTROL = 2007, 2004, 3
QUESTION = {"messages": [{"role": "user", "content": FRANCE.strip()}], "max_tokens": 40}
PROMPT = f"<|begin_of_text|><|im_start|>user\n{FRANCE.strip()}>>UNUSED_1<<\n<|im_start|>assistant\n"


def chatml(end="'<|im_end|>'", reasoning=""):
    return (
        "{{ bos_token }}{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' }}"
        f"{{% if m.reasoning_content %}}{{{{ {reasoning or 'm.reasoning_content'} }}}}{{% endif %}}"
        f"{{{{ m.content + {end} + '\\n' }}}}{{% endfor %}}"
        "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
    )


def variant(user, names, template, published=True):
    """The bundled model with these tokens renamed as control tokens, none of them a stop."""
    values = metadata(user.gguf)
    tokens, types = values["tokenizer.ggml.tokens"], values["tokenizer.ggml.token_type"]
    for old, new in names.items():
        types[tokens.index(old)] = CONTROL
        tokens[tokens.index(old)] = new
    changes = {"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": types}
    changes |= {"tokenizer.chat_template": template, "general.architecture": None}
    if "<|im_end|>" in names:
        changes |= {key: TEXT_END for key, value in values.items() if value == END}
        changes |= {} if published else {"tokenizer.tritforge.stop_ids": [TEXT_END]}
    if published:
        return republish(user.gguf, user.cwd / "variant.gguf", changes=changes)
    stored = tensor_bytes(user.gguf)
    tensors = {t.name: (t.shape, t.type_id, stored[t.name]) for t in read_header(user.gguf).tensors}
    values = {key: value for key, value in (values | changes).items() if value is not None}
    return write_gguf(user.cwd / "variant.gguf", "llama", values, tensors)


def answer_of(server, **more):
    return json.loads(server.ask("/v1/chat/completions", QUESTION | more).data)["choices"][0]


@pytest.mark.parametrize(
    ("published", "end"),
    [(True, "'>>UNUSED' + '_1<<'"), (False, "'>>UNUSED_1<<'")],
    ids=["a published file whose template does not name it", "our file whose template ends turns with it"],
)
def test_a_stray_control_token_ends_a_turn_but_not_a_completion(ready, published, end):
    file = variant(ready, {"<|im_end|>": ">>UNUSED_1<<"}, chatml(end), published)
    assert ready.run("-m", file, *CHAT, "-n", 40, stdin=FRANCE * 2).stdout == PARIS * 2
    with ready.serve("-m", file) as server:
        answer = answer_of(server)
        assert (answer["message"]["content"], answer["finish_reason"]) == (PARIS.strip(), "stop")
        assert answer_of(server, ignore_eos=True)["finish_reason"] == "length"
        reply = json.loads(server.ask("/v1/messages", QUESTION).data)
        assert reply["content"][0]["text"] == PARIS.strip()
        completion = {"prompt": PROMPT, "max_tokens": 12, "return_tokens": True}
        assert END in json.loads(server.ask("/completion", completion).data)["tokens"][:-1]


@pytest.mark.parametrize(
    ("name", "reasoning", "rest"),
    [
        ("<|aside|>", "", ""),
        ("<|aside|>", "m.reasoning_content + '<|aside|>'", " capital of France is Paris."),
        ("<think>", "", " capital of France is Paris."),
        ("[TOOL_CALLS]", "", " capital of France is Paris."),
    ],
    ids=["stray", "the template's own", "reasoning", "tool call"],
)
def test_a_control_token_that_belongs_within_a_turn_does_not_end_it(ready, name, reasoning, rest):
    file = variant(ready, {"The": name}, chatml(reasoning=reasoning))
    assert ready.run("-m", file, *CHAT, stdin=FRANCE).stdout == rest + "\n"


def test_a_token_that_closes_both_the_reasoning_and_the_answer_does_not_end_the_turn(ready):
    template = chatml("'<|aside|><|im_end|>'", "'<|begin|>' + m.reasoning_content + '<|aside|>'")
    file = variant(ready, {"The": "<|aside|>"}, template)
    # llama.cpp's parser shows a closing token that nothing opened.
    assert ready.run("-m", file, *CHAT, stdin=FRANCE).stdout == "<|aside|> capital of France is Paris.\n"
