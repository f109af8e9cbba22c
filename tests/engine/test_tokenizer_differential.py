"""The engine against the tokenizers package, on seeded text."""

import json
import random
import unicodedata

import pytest
import tokenizers
from gguf import GGUFValue, GGUFValueType

from tokenizer_fixtures import (
    DIGITS,
    LLAMA2_NORMALIZER,
    PIPELINES,
    PLAIN_ADDED,
    PUNCTUATION,
    Engine,
    added,
    byte_level,
    convert,
    drop_pipeline,
    random_texts,
    save,
    split,
    tokenizer_json,
    write_gguf,
)
from tritforge.convert.vocabulary import read_vocabulary
from tritforge.errors import ModelError
from tritforge.host.paths import BUNDLED_MODEL
from tritforge.verify.token_check import PROBES, load_reference

BEHAVIOURS = ["Removed", "Isolated", "Contiguous", "MergedWithPrevious", "MergedWithNext"]


def assert_same_ids(engine, folder, count, texts=()):
    encode, added_texts = load_reference(folder / "tokenizer.json")
    for text in [*PROBES, *texts, *random_texts(count, seed=1, added_texts=added_texts)]:
        assert engine.ids(text) == encode(text), ascii(text)


@pytest.fixture
def check(engine_bin, tmp_path):
    def run(source, count=400, texts=()):
        assert_same_ids(Engine(engine_bin, convert(tmp_path, tokenizer=source)), tmp_path, count, texts)

    return run


@pytest.mark.parametrize("name", PIPELINES)
def test_published_pipelines(check, name):
    check(tokenizer_json(**PIPELINES[name]), count=10_000)


def test_bundled_model(engine_bin, tmp_path):
    engine = Engine(engine_bin, write_gguf(tmp_path / "demo.gguf", read_vocabulary(BUNDLED_MODEL, 2048)))
    assert_same_ids(
        engine, BUNDLED_MODEL, 2000, [(BUNDLED_MODEL / "heldout.txt").read_text(encoding="utf-8")]
    )


@pytest.mark.skipif(not hasattr(tokenizers.Tokenizer, "compile"), reason="format 2.0 needs tokenizers 1.0")
@pytest.mark.parametrize("name", sorted(PIPELINES.keys() - {"falcon3"}))  # which that format cannot express
def test_pipelines_saved_in_format_2(check, name):
    source = json.loads(tokenizers.Tokenizer.from_str(json.dumps(tokenizer_json(**PIPELINES[name]))).to_str())
    assert source["version"] == "2.0"
    check(source)


@pytest.mark.parametrize(("pre_name", "pipeline"), [("falcon_e", "falcon-e"), ("falcon3", "falcon3")])
@pytest.mark.parametrize("key", ["tokenizer.ggml.pre", "tokenizer.tritforge.pre"])
def test_published_falcon_files_split_as_their_checkpoints_do(engine_bin, tmp_path, pre_name, pipeline, key):
    def as_published(metadata):
        drop_pipeline(metadata)
        del metadata["tokenizer.ggml.add_bos_token"]
        metadata[key] = GGUFValue(pre_name, GGUFValueType.STRING)

    vocabulary = read_vocabulary(save(tmp_path, tokenizer=tokenizer_json(**PIPELINES[pipeline])), 2000)
    assert_same_ids(
        Engine(engine_bin, write_gguf(tmp_path / "v.gguf", vocabulary, as_published)), tmp_path, 3000
    )


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behaviour", BEHAVIOURS)
def test_split_behaviours(check, behaviour, invert):
    check(tokenizer_json([split(r"\s|\p{Lu}\p{Ll}*", behaviour, invert), byte_level()]))


@pytest.mark.parametrize(
    "step",
    [
        *({"type": "Punctuation", "behavior": behaviour} for behaviour in BEHAVIOURS),
        {**DIGITS, "individual_digits": False},
        {"type": "Whitespace"},
        {"type": "WhitespaceSplit"},
        {"type": "BertPreTokenizer"},
        {"type": "CharDelimiterSplit", "delimiter": "."},
        {**split(""), "pattern": {"String": "x[i]+"}},
    ],
    ids=str,
)
def test_other_pre_tokenizers(check, step):
    check(tokenizer_json([step, byte_level()]))


@pytest.mark.parametrize(
    "normalizer",
    [
        {"type": "Strip", "strip_left": True, "strip_right": False},
        {"type": "Strip", "strip_left": False, "strip_right": True},
        {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": "_"},
        {"type": "Replace", "pattern": {"String": "."}, "content": ""},
    ],
    ids=str,
)
def test_other_normalizers(check, normalizer):
    check(tokenizer_json([byte_level(True)], normalizer))


def test_special_tokens_that_match_normalized_text(check):
    extra = [added("<s>", "special", "normalized"), added("</s>", "special", "normalized")]
    check(
        tokenizer_json(pieces=True, normalizer=LLAMA2_NORMALIZER, extra=extra), texts=["a</s> b", "a </s>b"]
    )


def test_added_tokens_that_the_merges_also_make(check):
    check(
        tokenizer_json([byte_level(True)], extra=[*PLAIN_ADDED, added("the"), added("\xe9"), added("\u0120")])
    )


def test_a_vocabulary_without_merges(check):
    source = tokenizer_json([byte_level(True)])
    source["model"]["merges"] = []
    check(source)


@pytest.mark.parametrize(
    "pattern",
    [
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}"
        r"| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]|\s",
        r"\d{1,3}(?=(?:\d{3})*\b)",
        r"[\p{Han}]+|[\p{L}&&[^\p{Han}\p{Lu}]]+|\p{Cyrillic}|\P{Latin}",
        "[\u4e00-\u9fa5\u3040-\u309f]+|[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+",
        r"(?<=\s)\S|(?<![a-z]{2})e|(?<=th|qu)\w",
        r"^\s*\w|\s+$|\A.|.\z",
        r"(?i)the|stra.e|\u00e9|[k-m]|(?-i:I)",
        r"(?>\w+|\s)\s|\p{^L}{2}|\h+?\d",
        r"\B\w\w|[\x{1F600}-\x{1F64F}\t\x41]+|[]a-]|\p{C}|\p{Z}",
        r"(?=\p{Lu})",
        r"\s*",
    ],
)
def test_pattern_syntax(check, pattern):
    check(tokenizer_json([split(pattern), byte_level()]))


def random_pattern(rng, depth=0):
    def item():
        if depth < 2 and rng.random() < 0.3:
            opening = rng.choice(["(?:", "(?:", "(", "(?>", "(?=", "(?!"])
            group = f"{opening}{random_pattern(rng, depth + 1)})"
            if opening in ("(?=", "(?!"):
                return group
        else:
            group = rng.choice(["a", "b", "c", "[ab]", "[^a]", "."])
        return group + rng.choice(
            ["", "", "", "?", "*", "+", "??", "*?", "+?", "*+", "++", "{2}", "{1,3}", "{2,}?"]
        )

    return "|".join("".join(item() for _ in range(rng.randint(1, 3))) for _ in range(rng.randint(1, 3)))


def test_random_patterns(engine_bin, tmp_path, capfd):
    rng = random.Random(2)
    texts = ["".join(rng.choices("aabbc", k=rng.randrange(1, 14))) for _ in range(60)]
    compared = 0
    for _ in range(400):
        # Each match becomes a dash, and each character is a token.
        pattern = f"(?:{random_pattern(rng)})[abc]"
        source = {
            "version": "1.0",
            "added_tokens": [],
            "normalizer": {"type": "Replace", "pattern": {"Regex": pattern}, "content": "-"},
            "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "c": 2, "-": 3}, "merges": []},
        }
        try:
            engine = Engine(engine_bin, convert(tmp_path, rows=4, tokenizer=source))
        except ModelError:
            assert "may be empty" in capfd.readouterr().err, pattern
            continue
        encode, _ = load_reference(tmp_path / "tokenizer.json")
        assert [engine.ids(text) for text in texts] == [encode(text) for text in texts], pattern
        compared += 1
    assert compared > 200


@pytest.mark.parametrize(
    "step",
    [
        split(r"[\p{Lu}\p{Lo}\p{Mn}\p{Nd}\p{S}\p{Cf}]"),
        split(r"[\p{Ll}\p{Lm}\p{M}\p{P}\s]"),
        split(r"[\p{L}\p{N}\p{Z}]"),
        split(r"\w"),
        DIGITS,
        PUNCTUATION,
    ],
    ids=str,
)
def test_every_character_is_classed_as_the_package_classes_it(check, step):
    # Unknown characters fuse, so a pair gives two ids only where the stage splits it.
    vocab = {"<unk>": 0, "<>": 1}
    model = {"type": "BPE", "vocab": vocab, "merges": [], "unk_token": "<unk>", "fuse_unk": True}
    source = {
        "version": "1.0",
        "added_tokens": [{"id": 1, **added("<>")}],
        "pre_tokenizer": step,
        "model": model,
    }
    # Only long-assigned characters, so that a release with a later Unicode version does not fail this.
    characters = [c for c in map(chr, range(0x20000)) if unicodedata.category(c) not in ("Cn", "Cs")]
    check(source, count=0, texts=["".join(f"\1{c}<>" for c in characters[at::64]) for at in range(64)])
