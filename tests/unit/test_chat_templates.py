"""Finding a folder's chat templates, refusing broken ones, and binding their variables."""

import sys

import jinja2
import pytest

from tokenizer_fixtures import added, render_in_this_process, save, write_gguf
from tritforge.convert.vocabulary import read_vocabulary, template_trial
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import read_header

ECHO = "{{ messages[-1].content }}"
TOKENIZER = {
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": []},
    "added_tokens": [{"id": 3, **added("<s>", "special")}, {"id": 4, **added("</s>", "special")}],
}
DEFAULT_FILE, TOOL_FILE = "chat_template.jinja", "additional_chat_templates/tool_use.jinja"


@pytest.fixture
def sandboxed(tmp_path):
    def read(files=(), **settings):
        (tmp_path / "additional_chat_templates").mkdir(exist_ok=True)
        for name, text in dict(files).items():
            (tmp_path / name).write_bytes(text.encode())
        return read_vocabulary(save(tmp_path, tokenizer=TOKENIZER, **settings), 5)

    return read


@pytest.fixture
def read(sandboxed, monkeypatch):
    render_in_this_process(monkeypatch)
    return sandboxed


def listed(**names):
    return {"chat_template": [{"name": name, "template": ECHO + mark} for name, mark in names.items()]}


def marks(vocabulary):
    return {name: text.removeprefix(ECHO) for name, text in vocabulary.chat_templates.items()}


@pytest.mark.parametrize("settings", [{}, {"chat_template": None}, {"chat_template": ""}])
def test_a_base_model_has_none(read, settings):
    assert read(tokenizer_config=settings).chat_templates == {}


def test_each_place_yields_to_the_next(read):
    assert marks(read(chat_template={"chat_template": ECHO + "old"})) == {"default": "old"}
    assert marks(read(tokenizer_config={"chat_template": {"default": ECHO + "d"}})) == {"default": "d"}
    named = {"default": "listed", "tool_use": "listed tools", "rag": "listed rag"}
    assert marks(read(tokenizer_config=listed(**named))) == named
    assert marks(read({TOOL_FILE: ECHO + "tools"})) == named | {"tool_use": "tools"}
    saved_on_windows = {"chat_template.JINJA": f"\ufeff{ECHO}one\r\ntwo"}
    assert marks(read(saved_on_windows)) == {"default": "one\ntwo", "tool_use": "tools"}


def test_every_template_is_stored_under_the_name_that_llama_cpp_uses(read, tmp_path):
    rag = "{{ documents[0].text }}"
    files = {DEFAULT_FILE: ECHO, TOOL_FILE: ECHO + "!", "additional_chat_templates/my rag.jinja": rag}
    keys = read_header(write_gguf(tmp_path / "v.gguf", read(files))).metadata
    assert keys.pop("tokenizer.chat_templates").values() == ["my_rag", "tool_use"]
    assert {key: text for key, text in keys.items() if "chat_template" in key} == {
        "tokenizer.chat_template": ECHO,
        "tokenizer.chat_template.tool_use": ECHO + "!",
        "tokenizer.chat_template.my_rag": rag,
    }
    with pytest.raises(ModelError, match=r"my-rag\.jinja .* both be named my_rag"):
        read({"additional_chat_templates/my-rag.jinja": rag})


@pytest.mark.parametrize("name", [DEFAULT_FILE, TOOL_FILE])
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        (" \n", "is empty"),
        ("Entry not found", "plain text.*Entry not found"),
        ('{"error":"Invalid username or password."}', "plain text.*Invalid username"),
        ("<!DOCTYPE html><style>a{color:red}</style>404", "plain text.*DOCTYPE"),
        ("\n{% for m in messages %}{{ m.content }}", "syntax error on line 2"),
        ("{{ messages | shout }}", "syntax error .*shout"),
        ("{{" + "(" * 3000 + "}}", "cannot be compiled|syntax error"),
        ("{{ raise_exception('not\ntoday') }}" + ECHO, "fails .*not today"),
        ("{{ messages.__class__.__mro__ }}" + ECHO, "fails .*unsafe"),
        ("{% include 'other' %}" + ECHO, "fails"),
        ("{{ 'a' * 2**21 }}" + ECHO, "fails .*more than"),
        ("{% for m in messages %}{{ m.role }}{{ m.contents }}{% endfor %}", "leaves the user's message out"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_template_is_refused_until_it_is_deleted(read, tmp_path, name, text, words):
    with pytest.raises(ModelError, match=words) as caught:
        read({name: text})
    assert str(tmp_path / name) in caught.value.cause
    assert str(caught.value).isprintable()
    assert "delete that file" in caught.value.remedy
    (tmp_path / name).unlink()
    assert read().chat_templates == {}


def test_a_broken_template_in_the_settings_is_named(read):
    with pytest.raises(ModelError, match=r"chat_template 'rag' in .*tokenizer_config\.json has a syntax"):
        read(tokenizer_config=listed(default="", rag="{% if"))


@pytest.mark.parametrize(
    "text",
    [
        "{% for m in messages %}{% generation %}{{ m.content }}{% endgeneration %}{% endfor %}",
        "{% for m in messages %}{% if not m %}{% continue %}{% endif %}{{ m }}{% break %}{% endfor %}",
        "{{ strftime_now('%Y') }}{{ messages | tojson(ensure_ascii=false, separators=(',', ':')) }}",
        "{% if messages[0].role == 'system' %}{{ raise_exception('no system') }}{% endif %}" + ECHO,
        "{% if messages[0].role != 'system' %}{{ raise_exception('a system') }}{% endif %}" + ECHO,
        "{% for part in messages[0].content %}{{ part.text }}{% endfor %}",
        "{% for tool in tools %}{{ tool.function.name }}{% endfor %}" + ECHO,
        "{{ '' + functions + datetime }}{{ messages[0].content | upper }}",
    ],
)
def test_a_valid_template_is_stored_as_it_is(read, text):
    assert read({DEFAULT_FILE: text}).chat_templates == {"default": text}


def test_a_template_that_never_ends_is_refused(sandboxed, monkeypatch):
    monkeypatch.setattr(template_trial, "TIMEOUT_SECONDS", 0.3)
    with pytest.raises(ModelError, match=r"chat_template\.jinja does not finish"):
        sandboxed({DEFAULT_FILE: "{% for i in range(99999) %}" * 3 + "{% endfor %}" * 3 + ECHO})


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the limit")
def test_a_template_that_wants_all_memory_is_refused(sandboxed):
    with pytest.raises(ModelError, match=r"chat_template\.jinja fails .*MemoryError"):
        sandboxed({DEFAULT_FILE: "{{ ('a' * 2**31) | length }}" + ECHO})


@pytest.mark.parametrize(
    ("settings", "older_map", "expression", "text"),
    [
        ({"pad_token": "<s>"}, {}, "pad_token", "<s>"),
        ({"mask_token": {"content": 'a"\\\r\n%}'}}, {}, "mask_token", 'a"\\\r\n%}'),
        ({"image_token": "i", "extra_special_tokens": {"boi": "b"}}, {}, "image_token + boi", "ib"),
        ({"additional_special_tokens": ["a", {"content": "b"}]}, {}, "additional_special_tokens[1]", "b"),
        ({"sep_token": "a"}, {"sep_token": "b"}, "sep_token", "b"),
        ({"sep_token": "a", "added_tokens_decoder": {}}, {"sep_token": "b"}, "sep_token", "a"),
        ({"pad_token": None, "add_bos_token": True}, {}, "pad_token ~ add_bos_token", ""),
        ({"eos_token": "<not a token>"}, {}, "eos_token", "<not a token>"),
    ],
)
def test_special_tokens_reach_the_template(read, settings, older_map, expression, text):
    files = {DEFAULT_FILE: f"\n{{{{ {expression} }}}}{ECHO}"}
    stored = read(files, tokenizer_config=settings, special_tokens_map=older_map).chat_templates["default"]
    prompt = jinja2.Template(stored, trim_blocks=True).render(messages=[{"content": "{{ pad_token }}"}])
    assert prompt == f"\n{text}{{{{ pad_token }}}}"


def test_only_what_is_read_and_not_given_by_llama_cpp_is_bound(read):
    text = "{{ bos_token + eos_token }}pad_token {{ 'pad_token' }}{# pad_token #}" + ECHO
    settings = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>"}
    assert read({DEFAULT_FILE: text}, tokenizer_config=settings).chat_templates == {"default": text}


def test_a_named_token_is_never_split(read):
    assert 2 not in read().added
    assert 2 in read(tokenizer_config={"sep_token": "ab"}).added
