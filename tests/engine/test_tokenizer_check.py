"""The comparison that set-up runs."""

import re

import pytest

from side_builds import TEST_HOME
from tokenizer_fixtures import PIPELINES, byte_level, convert, save, split, tokenizer_json, write_gguf
from tritforge.convert.vocabulary import read_vocabulary
from tritforge.errors import BuildError, ModelError
from tritforge.host.paths import BUNDLED_MODEL
from tritforge.host.progress import SILENT
from tritforge.verify.token_check import (
    ReferenceUnavailableError,
    check_tokens,
    compare_tokenizers,
    has_reference,
)


def test_the_bundled_model_agrees(engine_bin, tmp_path):
    path = write_gguf(tmp_path / "mod\xe8le \xe0 moi.gguf", read_vocabulary(BUNDLED_MODEL, 2048))
    assert compare_tokenizers(BUNDLED_MODEL, path, engine_bin) == []


@pytest.mark.parametrize(
    ("pipeline", "change"),
    [
        ("falcon-e", {"steps": PIPELINES["falcon3"]["steps"]}),
        ("smollm2", {"steps": PIPELINES["gpt2"]["steps"]}),
        ("llama3", {"bos": False}),
        ("llama3", {"extra": PIPELINES["llama3"]["extra"][:-1]}),
        ("command-r", {"normalizer": None}),
    ],
)
def test_a_near_miss_is_reported_with_both_id_lists(engine_bin, tmp_path, pipeline, change):
    right = save(tmp_path / "right", tokenizer=tokenizer_json(**PIPELINES[pipeline]))
    wrong = convert(tmp_path / "wrong", tokenizer=tokenizer_json(**PIPELINES[pipeline] | change))
    text, expected, actual = compare_tokenizers(right, wrong, engine_bin)[0]
    assert expected != actual
    assert compare_tokenizers(wrong.parent, wrong, engine_bin) == []
    assert compare_tokenizers(right, wrong, engine_bin, [text]) == [(text, expected, actual)]


def test_truncation_padding_and_an_appended_eos_are_not_differences(engine_bin, tmp_path):
    source = tokenizer_json(**PIPELINES["llama3"])
    source["truncation"] = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    source["post_processor"]["single"].append({"SpecialToken": {"id": "<s>", "type_id": 0}})
    path = convert(tmp_path, tokenizer=source)
    plain = tmp_path / "tokenizer.json"
    plain.rename(tmp_path / "tokenizer.JSON").write_bytes(
        b"\xef\xbb\xbf" + (tmp_path / "tokenizer.JSON").read_bytes()
    )
    assert compare_tokenizers(tmp_path, path, engine_bin) == []


def test_no_reference_is_not_a_pass(tmp_path):
    assert has_reference(BUNDLED_MODEL)
    assert not has_reference(tmp_path)
    with pytest.raises(ReferenceUnavailableError, match=r"no tokenizer\.json"):
        compare_tokenizers(tmp_path, tmp_path / "v.gguf", tmp_path)
    with pytest.raises(ReferenceUnavailableError, match="were not compared"):
        compare_tokenizers(save(tmp_path, tokenizer={"version": "9"}), tmp_path / "v.gguf", tmp_path)


def test_a_missing_engine_or_a_broken_model_is_named(engine_bin, tmp_path):
    (tmp_path / "broken.gguf").write_bytes(b"GGUF\3\0\0\0")
    with pytest.raises(BuildError, match="libllama"):
        compare_tokenizers(BUNDLED_MODEL, tmp_path / "broken.gguf", tmp_path)
    with pytest.raises(ModelError, match=r"broken\.gguf"):
        compare_tokenizers(BUNDLED_MODEL, tmp_path / "broken.gguf", engine_bin)


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        (r"(a)\1", r"unsupported escape \1"),
        ("\n(a)\\1", r"unsupported escape \1"),
        (r"\p{Tamil}", r"\p{Tamil}"),
        ("[[:alpha:]]", "[:alpha:]"),
        ("(?x: a)", "(?x:"),
        ("(a*)+", "may be empty"),
        ("a{5000}", "{5000}"),
        ("(" * 40 + "a" + ")" * 40, "nesting"),
        ("a" * 20000, "16384"),
        ("(a", "unclosed ("),  # which the tokenizers package cannot load either
    ],
    ids=lambda value: value[:20],
)
def test_a_pattern_that_the_engine_cannot_run_is_refused_by_name(engine_bin, tmp_path, pattern, words):
    path = convert(tmp_path, tokenizer=tokenizer_json([split(pattern), byte_level()]))
    with pytest.raises(ModelError, match=r"vocabulary\.gguf .*" + re.escape(words)) as caught:
        check_tokens(TEST_HOME, path, tmp_path, SILENT)
    assert caught.value.remedy.startswith("choose a model with another tokenizer")
    assert str(caught.value).isprintable()
    assert "failed to load" not in caught.value.cause
