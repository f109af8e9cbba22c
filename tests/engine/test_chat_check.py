"""Chat templates in the real engine, and set-up's check of them."""

import json
import shutil

import pytest

from gguf_samples import metadata, tensor_bytes, write_gguf
from side_builds import TEST_HOME
from tokenizer_fixtures import render_in_this_process, save
from tritforge.convert.conversion import convert_file
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import read_header
from tritforge.host.paths import BUNDLED_MODEL
from tritforge.host.progress import Reporter
from tritforge.verify.engine_chat import engine_chat
from tritforge.verify.token_check import check_tokens, load_reference

SETTINGS = json.loads((BUNDLED_MODEL / "tokenizer_config.json").read_bytes())
ECHO = "{% for m in messages %}{{ m.content }}{% endfor %}"
ONLY_JINJA_READS = "{% raw %}x{% endraw %}" + ECHO
TOOL_FILE = "additional_chat_templates/tool_use.jinja"


class Warnings(Reporter):
    def __init__(self):
        self.said = []

    def warn(self, message):
        self.said.append(message)


@pytest.fixture
def folder(tmp_path, engine_bin, monkeypatch):
    render_in_this_process(monkeypatch)
    copy = shutil.copytree(BUNDLED_MODEL, tmp_path / "model", ignore=shutil.ignore_patterns("*.gguf"))
    (copy / TOOL_FILE).parent.mkdir()
    return copy


def converted(folder, template=None, name="chat_template.jinja"):
    if template:
        (folder / name).write_text(template, encoding="utf-8")
    return convert_file(folder, folder / "model.gguf", quant="i2_s").path


def findings(path, folder):
    reporter = Warnings()
    assert check_tokens(TEST_HOME, path, folder, reporter) == (not reporter.said)
    return "\n".join(reporter.said)


def with_keys(path, changes):
    header, stored, keys = read_header(path), tensor_bytes(path), metadata(path) | changes
    tensors = {t.name: (t.shape, t.type_id, stored[t.name]) for t in header.tensors}
    return write_gguf(path.with_name("other.gguf"), keys.pop("general.architecture"), keys, tensors)


def test_special_tokens_give_the_ids_that_transformers_gives(folder, engine_bin):
    odd = "a\"\\n\n'%}\xe9"
    named = {"unk_token": "<|eot_id|>", "extra_special_tokens": {"odd_token": odd}}
    save(folder, tokenizer_config=SETTINGS | named | {"additional_special_tokens": ["<|im_start|>"]})
    path = converted(
        folder,
        "  {% macro pad() %}{{ pad_token }}{% endmacro %}{{ bos_token + additional_special_tokens[0] }}"
        "{{ messages[0].content }}{{ pad() }}{{ unk_token + odd_token }}{{ cls_token }}",
    )
    turn = {"role": "user", "content": "{{ pad_token }}"}
    encode, _ = load_reference(folder / "tokenizer.json")
    prompt = "<|begin_of_text|><|im_start|>{{ pad_token }}<|pad|><|eot_id|>" + odd
    assert engine_chat(TEST_HOME, read_header(path), [[turn]]).prompts == [encode(prompt)]
    assert findings(path, folder) == ""


@pytest.mark.parametrize("role", ["user", "assistant"])
def test_a_token_that_renders_as_nothing_is_noticed(folder, role):
    text = "{% for m in messages %}{{ m.content }}{{ pad_token if m.role == 'ROLE' }}{% endfor %}"
    text = text.replace("ROLE", role)
    unbound = with_keys(converted(folder, text), {"tokenizer.chat_template": text})
    assert "chat_template.jinja gives [2005" in findings(unbound, folder)


@pytest.mark.parametrize(
    "template",
    [
        ECHO,
        "a{{ bos_token }}" + ECHO,
        "{% generation %}{{ date_string }}{{ strftime_now('%Y') }}{{ enable_thinking }}{% endgeneration %}"
        + ECHO,
        "{{ raise_exception('one turn') if messages[1] }}" + ECHO,
    ],
    ids=["the tokenizer's BOS", "a late BOS", "llama.cpp's variables", "one turn"],
)
def test_these_are_not_differences(folder, template):
    assert findings(converted(folder, template), folder) == ""


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("chat_template.jinja", ONLY_JINJA_READS),
        ("chat_template.jinja", "{{ 'a' | urlize }}" + ECHO),
        (TOOL_FILE, ONLY_JINJA_READS),
    ],
    ids=["syntax", "filter", "tools"],
)
def test_what_only_the_engine_cannot_render_is_refused_until_it_is_deleted(folder, name, template):
    with pytest.raises(ModelError, match=f"cannot render .*{name} .*(raw|urlize).*delete that file"):
        findings(converted(folder, template, name), folder)
    (folder / name).unlink()
    assert findings(converted(folder), folder) == ""


def test_a_template_for_tools_alone_is_only_warned_of(folder):
    path = converted(folder, "{{ raise_exception('give tools') if not tools }}" + ECHO)
    assert "rejects a plain chat" in findings(path, folder)


def test_a_published_file_is_only_warned_of(folder):
    path, key = converted(folder), "tokenizer.chat_template"
    assert findings(path, None) == ""
    assert "cannot use the chat template" in findings(with_keys(path, {key: ONLY_JINJA_READS}), None)
    assert "leaves the user's message out" in findings(with_keys(path, {key: "Entry not found"}), None)
    assert "template for tools" in findings(with_keys(path, {f"{key}.tool_use": ONLY_JINJA_READS}), None)


def test_a_chat_that_could_not_be_held_is_not_a_pass(folder):
    path = converted(folder)
    layers = f"{read_header(path).architecture}.block_count"
    assert "was not tried" in findings(with_keys(path, {layers: 40}), folder)


def test_the_server_gives_the_tool_template_to_a_request_with_tools(user, folder):
    listing = "{% for tool in tools %}{{ tool.function.name + pad_token }}{% endfor %}"
    path = converted(folder, listing + ECHO, TOOL_FILE)
    request = {"messages": [{"role": "user", "content": "Hello"}]}
    tools = [{"type": "function", "function": {"name": "weather", "description": "", "parameters": {}}}]
    with user.serve("-m", path) as server:
        plain, offered = (
            json.loads(server.ask("/apply-template", body).data)["prompt"]
            for body in (request, request | {"tools": tools})
        )
    assert plain.startswith("<|im_start|>user\nHello")
    assert offered == "weather<|pad|>Hello"
