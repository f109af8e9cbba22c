"""Damaged tokenizer and JSON files give one line that names the file, and nothing else."""

import json
import os
import random

import pytest

from tokenizer_fixtures import (
    PIPELINES,
    id_of,
    llama2c_tokenizer,
    render_in_this_process,
    save,
    sentencepiece_model,
    tokenizer_json,
    write_gguf,
)
from tritforge.convert.vocabulary import read_llama2c_vocabulary, read_vocabulary
from tritforge.errors import ModelError
from tritforge.formats.jsonfile import read_json
from tritforge.host.paths import BUNDLED_MODEL

HOSTILE_VALUES = [
    None,
    True,
    -1,
    1 << 70,
    1.5,
    "",
    "\n",
    "\0",
    "\ud800",
    "(",
    [],
    [[]],
    [None],
    {},
    {"type": []},
]


def is_refused(read, folder):
    try:
        vocabulary = read()
    except ModelError as error:
        assert str(folder) in str(error)
        assert str(error).isprintable()
        return True
    write_gguf(os.devnull, vocabulary)
    return False


def places(value):
    """Every (container, key), but only the first few of a long container."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    for key in keys[:12]:
        yield value, key
        yield from places(value[key])


def corrupted(data, rng):
    data = bytearray(data)
    at = rng.choice([rng.randrange(len(data)), rng.randrange(64), len(data) - 1 - rng.randrange(12)])
    if rng.random() < 0.3:
        return data[:at]
    data[at : at + rng.randrange(5)] = rng.choice([b"\xff" * 4, b"\0", rng.randbytes(3)])
    return data


def shrunk(source):
    """With three merges and some twenty tokens, since the reader treats the thousandth as the tenth."""
    model = source["model"]
    model["merges"] = model["merges"][:3]
    merged = [text for left, right in model["merges"] for text in (left, right, left + right)]
    model["vocab"] = {
        text: at for at, text in enumerate(dict.fromkeys([*list(model["vocab"])[:12], *merged]))
    }
    for at, token in enumerate(source["added_tokens"], len(model["vocab"])):
        token["id"] = at
    if source["post_processor"]:
        source["post_processor"]["special_tokens"]["<s>"]["ids"] = [id_of(source, "<s>")]
    return source


@pytest.mark.parametrize("pipeline", ["llama3", "falcon3", "sentencepiece-legacy", "sentencepiece-first"])
def test_wrong_values_in_json(tmp_path, monkeypatch, pipeline):
    render_in_this_process(monkeypatch)
    source = shrunk(tokenizer_json(**PIPELINES[pipeline]))
    original = {
        "tokenizer": source,
        "tokenizer_config": {
            "eos_token": {"content": "</s>"},
            "additional_special_tokens": ["<turn>"],
            "added_tokens_decoder": {"40": {"content": "<late>", "special": True}},
            "chat_template": [{"name": "default", "template": "{{ messages }}{{ pad_token }}"}],
            "pad_token": "<late>",
            "extra_special_tokens": {"turn_token": "<turn>"},
        },
        "generation_config": {"eos_token_id": [1, 2]},
    }
    assert not is_refused(lambda: read_vocabulary(save(tmp_path, **original), 41), tmp_path)
    everywhere = [(name, original, name) for name in original]
    everywhere += [(name, *place) for name, content in original.items() for place in places(content)]
    rng, refused, last = random.Random(7), 0, "tokenizer"
    for _ in range(300):
        name, container, key = rng.choice(everywhere)
        sound, container[key] = container[key], rng.choice(HOSTILE_VALUES)
        save(tmp_path, **{changed: original[changed] for changed in (last, name)})
        container[key], last = sound, name
        refused += is_refused(lambda: read_vocabulary(tmp_path, 41), tmp_path)
    assert refused > 100


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer.model", "tokenizer.bin"])
def test_corrupt_bytes(tmp_path, name):
    path = tmp_path / name
    data, read = {
        "tokenizer.json": (
            (BUNDLED_MODEL / "tokenizer.json").read_bytes(),
            lambda: read_vocabulary(tmp_path, 2048),
        ),
        "tokenizer.model": (sentencepiece_model(count=40), lambda: read_vocabulary(tmp_path, 40)),
        "tokenizer.bin": (llama2c_tokenizer(count=270), lambda: read_llama2c_vocabulary(path, 270)),
    }[name]
    rng, refused = random.Random(8), 0
    for _ in range(150):
        path.write_bytes(corrupted(data, rng))
        refused += is_refused(read, tmp_path)
    assert refused > 75


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "not valid JSON"),
        (b'{"a": 1', "not valid JSON"),
        (b'{"a": ' + b"9" * 5000 + b"}", "not valid JSON"),
        (b"[1]", "does not hold a JSON object"),
        (b'{"a": "\xff"}', "not UTF-8"),
        (b"[" * 100_000, "nests too deeply"),
        (b'{"a":' * 20_000, "nests too deeply"),
        (b" " * 100_001, "larger than the limit of 100,000 bytes"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_json_is_explained(tmp_path, data, words):
    (tmp_path / "config.json").write_bytes(data)
    with pytest.raises(ModelError, match=rf"config\.json .*{words}"):
        read_json(tmp_path / "config.json", 100_000)


def test_brackets_in_strings_are_not_nesting(tmp_path):
    value = {'"' + "[" * 100: "\\", "": "{" * 100}
    for _ in range(63):
        value = {"a": value}
    (tmp_path / "a.json").write_text(json.dumps(value), encoding="utf-8")
    assert read_json(tmp_path / "a.json", 10_000) == value


def test_only_regular_files_are_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe.json")
    for name in ("pipe.json", "absent.json", "."):
        with pytest.raises(ModelError, match="missing or is not a file"):
            read_json(tmp_path / name, 100)
