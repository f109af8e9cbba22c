"""Reading tokenizer files and writing their metadata. Nothing here needs the engine."""

import json
import re

import gguf
import pytest

from tokenizer_fixtures import (
    PIPELINES,
    byte_level,
    convert,
    id_of,
    llama2c_tokenizer,
    metaspace,
    save,
    scored_pieces,
    sentencepiece_model,
    split,
    tokenizer_json,
    write_gguf,
)
from tritforge.convert.vocabulary import read_llama2c_vocabulary, read_vocabulary
from tritforge.convert.vocabulary.records import Added, TokenType
from tritforge.convert.vocabulary.writer import nearest_upstream_name
from tritforge.errors import ModelError
from tritforge.host.paths import BUNDLED_MODEL


def metadata(path):
    return {key: field.contents() for key, field in gguf.GGUFReader(path).fields.items()}


def read(folder, rows=2000, **files):
    return read_vocabulary(save(folder, **{"tokenizer": tokenizer_json([byte_level(True)]), **files}), rows)


def test_the_stored_format(tmp_path):
    """Files in users' hands have these keys and values. Changing one needs a new version number."""
    keys = metadata(write_gguf(tmp_path / "v.gguf", read_vocabulary(BUNDLED_MODEL, 2048)))
    source = json.loads((BUNDLED_MODEL / "tokenizer.json").read_bytes())
    pattern = source["pre_tokenizer"]["pretokenizers"][0]["pattern"]
    assert {key.split(".")[2]: value for key, value in keys.items() if ".tritforge." in key} == {
        "version": 1,
        "pre_tokenizers": ["split", pattern["Regex"], "Isolated", "byte_level", "", ""],
        "options": ["ignore_merges"],
        "added_ids": list(range(2003, 2011)),
        "added_flags": [33] * 6 + [32] * 2,
        "stop_ids": [2007, 2004],
    }
    assert keys["tokenizer.ggml.token_type"] == [1] * 2003 + [3] * 6 + [4] * 2 + [5] * 37
    assert keys["tokenizer.ggml.suppress_tokens"] == list(range(2011, 2048))
    assert [keys[f"tokenizer.ggml.{role}_token_id"] for role in ("bos", "eos", "eot")] == [2003, 2007, 2004]
    assert keys["tokenizer.ggml.add_bos_token"] is True
    assert keys["tokenizer.chat_template"].startswith("{{ bos_token }}")


@pytest.mark.parametrize(
    ("pipeline", "name"),
    [
        ("llama3", "llama-bpe"),
        ("gpt2", "gpt-2"),
        ("smollm2", "smollm"),
        ("falcon3", "falcon"),
        ("falcon-e", "falcon"),
    ],
)
def test_other_runtimes_get_the_nearest_name(tmp_path, pipeline, name):
    assert nearest_upstream_name(read(tmp_path, tokenizer=tokenizer_json(**PIPELINES[pipeline]))) == name


def test_more_tokens_than_rows_gives_both_counts():
    with pytest.raises(ModelError, match=r"tokenizer\.json has 2011 tokens .* 2010 embedding rows"):
        read_vocabulary(BUNDLED_MODEL, 2010)


def test_a_filler_never_takes_the_name_of_a_real_token(tmp_path):
    source = {"model": {"type": "BPE", "vocab": {"[PAD1]": 0, "b": 2}, "merges": []}}
    assert metadata(convert(tmp_path, 3, tokenizer=source))["tokenizer.ggml.tokens"] == [
        "[PAD1]",
        "[PAD1]_",
        "b",
    ]


def test_merges_may_be_strings_or_pairs(tmp_path):
    source = tokenizer_json([byte_level(True)])
    source["model"]["merges"] = [" ".join(pair) for pair in source["model"]["merges"]]
    assert read(tmp_path, tokenizer=source) == read(tmp_path)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"normalizer": {"type": "NFKC"}}, "normalizer 'NFKC'"),
        ({"normalizer": {"type": "Sequence", "normalizers": [{"type": "Precompiled"}]}}, "'Precompiled'"),
        ({"pre_tokenizer": {"type": "UnicodeScripts"}}, "pre-tokenizer 'UnicodeScripts'"),
        ({"pre_tokenizer": {**metaspace("first", False), "replacement": "_"}}, "Metaspace replacement"),
        ({"pre_tokenizer": split("a", "Shuffled")}, "'Shuffled'"),
        ({"pre_tokenizer": split({"syntax": "pcre", "pattern": "a"})}, "syntax 'pcre'"),
        ({"pre_tokenizer": split({"syntax": "fancy_regex", "pattern": "a{1,2}+"})}, "'{1,2}+' in a fancy"),
        ({"pre_tokenizer": split({"syntax": "fancy_regex", "pattern": r"\<a"})}, "<' in a fancy"),
        ({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [split("a")] * 65}}, "64 stages"),
        ({"post_processor": {"type": "Reverse"}}, "post-processor 'Reverse'"),
        ({"decoder": {"type": "WordPiece"}}, "decoder 'WordPiece'"),
        ({"model": {"type": "Unigram"}}, "model 'Unigram'"),
        ({"model": {"type": "BPE", "dropout": 0.1}}, "dropout"),
        ({"model": {"type": "BPE", "end_of_word_suffix": "</w>"}}, "end_of_word_suffix"),
        ({"version": "3.0"}, "format '3.0'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_run_is_refused_by_name(tmp_path, change, name):
    with pytest.raises(ModelError, match=r"tokenizer\.json uses .*" + re.escape(name)):
        read(tmp_path, tokenizer=tokenizer_json([byte_level(True)]) | change)


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"trainer": []}, "'Unigram'"),
        ({"trainer": [(3, 2), (24, 1)]}, "treat_whitespace_as_suffix"),
        ({"normalizer": [(2, b"rules")]}, "precompiled_charsmap"),
    ],
)
def test_sentencepiece_settings_that_cannot_be_run_are_refused_by_name(tmp_path, settings, name):
    (tmp_path / "tokenizer.model").write_bytes(sentencepiece_model(**settings))
    with pytest.raises(ModelError, match=r"tokenizer\.model uses .*" + name):
        read_vocabulary(tmp_path, 2000)


def test_a_sentencepiece_model_with_added_tokens_beside_it(tmp_path):
    count = len(scored_pieces())
    (tmp_path / "tokenizer.model").write_bytes(sentencepiece_model())
    save(
        tmp_path,
        added_tokens={"</line>": count + 1, "<pad>": count},
        special_tokens_map={"pad_token": "<pad>"},
    )
    vocabulary = read_vocabulary(tmp_path, count + 2)
    assert vocabulary.tokens[count][:2] == ("<pad>", TokenType.CONTROL)
    assert vocabulary.tokens[count + 1][:2] == ("</line>", TokenType.USER_DEFINED)
    assert (vocabulary.bos, vocabulary.add_bos, vocabulary.stops, vocabulary.pad) == (1, True, [2], count)
    assert not read_vocabulary(save(tmp_path, tokenizer_config={"add_bos_token": False}), count + 2).add_bos


def test_a_token_that_only_tokenizer_config_lists_is_added(tmp_path):
    listed = {"1900": {"content": "<late>", "special": True, "rstrip": True}}
    vocabulary = read(
        tmp_path, tokenizer_config={"added_tokens_decoder": listed, "eos_token": {"content": "<late>"}}
    )
    assert vocabulary.added[1900] == Added.SPECIAL | Added.RSTRIP | Added.OUTSIDE_MODEL
    assert vocabulary.stops == [1900]


def test_stops_come_from_config_json_only_when_generation_config_has_none(tmp_path):
    assert read(tmp_path, config={"eos_token_id": 5}).stops == [5]
    assert read(tmp_path, generation_config={"eos_token_id": [6, 7, 99999]}).stops == [6, 7]


def test_the_post_processor_decides_on_bos(tmp_path):
    assert not read(tmp_path, tokenizer_config={"bos_token": "<s>", "add_bos_token": True}).add_bos
    source = tokenizer_json([byte_level(True)], bos=True)
    vocabulary = read(tmp_path, tokenizer=source, tokenizer_config={"add_bos_token": False})
    assert (vocabulary.add_bos, vocabulary.bos) == (True, id_of(source, "<s>"))


def test_fancy_regex_anchors_are_rewritten_only_where_they_are_anchors(tmp_path):
    step = split({"syntax": "fancy_regex", "pattern": r"^[]^$[^\w]$]\p{^L}\$\\$"})
    stored = read(tmp_path, tokenizer=tokenizer_json([step])).pre_tokenizers[0].first
    assert stored == r"\A[]^$[^[\w\u200c\u200d]]$]\p{^L}\$\\\z"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_people_save_them_give_the_same_result(tmp_path, encoding):
    for path in BUNDLED_MODEL.glob("*.json"):
        (tmp_path / f"{path.stem}.JSON").write_text(path.read_text("utf-8"), encoding, newline="\r\n")
    clean, saved = (
        write_gguf(tmp_path / f"{at}.gguf", read_vocabulary(f, 2048))
        for at, f in enumerate((BUNDLED_MODEL, tmp_path))
    )
    assert saved.read_bytes() == clean.read_bytes()


def test_a_folder_without_a_tokenizer(tmp_path):
    with pytest.raises(ModelError, match=r"neither tokenizer\.json nor tokenizer\.model"):
        read_vocabulary(tmp_path, 100)


def test_a_llama2c_tokenizer_of_another_size_gives_both_counts(tmp_path):
    (tmp_path / "tokenizer.bin").write_bytes(llama2c_tokenizer())
    with pytest.raises(ModelError, match=f"has {len(scored_pieces())} tokens but the model has 512"):
        read_llama2c_vocabulary(tmp_path / "tokenizer.bin", 512)
