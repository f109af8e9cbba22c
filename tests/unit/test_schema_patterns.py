"""The rewriting of patterns, against Python's `re`. What llama.cpp is given is also a pattern for `re`."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tritforge.requests.schemas import Schema, SchemaError

ALPHABET = 'ab1 "\\\né-'
ATOMS = [
    "a",
    "b",
    "1",
    '"',
    r"\\",
    r"\n",
    "é",
    r"\-",
    ".",
    r"\d",
    r"\W",
    r"\s",
    r"\S",
    "[ab]",
    "[^a]",
    r"[^\w\\]",
]
QUANTIFIERS = ["*", "+", "?", "*?", "+?", "{2}", "{0,2}", "{1,}", "{2,3}?"]


def compound(parts):
    return st.one_of(
        st.lists(parts, max_size=3).map("".join),
        st.lists(parts, min_size=2, max_size=3).map(lambda options: f"({'|'.join(options)})"),
        st.builds("(?:{}){}".format, parts, st.sampled_from(QUANTIFIERS)),
    )


BODIES = st.recursive(st.sampled_from(ATOMS), compound, max_leaves=5)
PATTERNS = st.builds("{}{}{}".format, st.sampled_from(["^", ""]), BODIES, st.sampled_from(["$", ""]))


def matches(pattern, string):
    return bool(re.search(pattern.replace("$", r"\Z"), string, re.ASCII))


def between_quotes(string):
    return json.dumps(string, ensure_ascii=False)[1:-1]


@settings(max_examples=250)
@given(PATTERNS, st.integers(0, 2), st.integers(2, 4), st.lists(st.text(ALPHABET, max_size=5), min_size=20))
def test_a_rewritten_pattern_allows_exactly_the_strings_that_match(pattern, least, most, strings):
    expected = {string: matches(pattern, string) and least <= len(string) <= most for string in strings}
    try:
        schema = Schema({"type": "string", "pattern": pattern, "minLength": least, "maxLength": most})
    except SchemaError as error:
        assert "allows no answer" in error.cause and not any(expected.values())
        return
    for string, fits in expected.items():
        assert bool(re.fullmatch(schema.for_engine["pattern"], between_quotes(string))) == fits, string
        assert (schema.fault(json.dumps(string)) is None) == fits, string


@settings(max_examples=60)
@given(PATTERNS, st.lists(st.text(ALPHABET + "n\x01", max_size=4), min_size=20))
def test_whatever_a_rewritten_pattern_allows_is_json_that_matches(pattern, texts):
    rewritten = Schema({"type": "string", "pattern": pattern}).for_engine["pattern"]
    for text in texts:
        if re.fullmatch(rewritten, text):
            assert matches(pattern, json.loads(f'"{text}"'))


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^\d$", "7", "٣"),
        (r"^\w$", "_", "é"),
        (r"^a$", "a", "a\n"),
        (r"^\s$", "\ufeff", "\x85"),
        (r"^.$", "😀", "\r"),
        (r"^\p{Lu}\P{L}$", "É1", "é1"),
        (r"^\ud83d\ude00\u{41}\cJ[^]$", "😀A\n\n", "😀A\n"),
        (r"(?i)^[^a]b\Z", "cB", "Ab"),
        (r"^[\w-.]{,}$", "-{,}", "-"),
    ],
)
def test_patterns_mean_what_ecma_262_says(pattern, good, bad):
    schema = Schema({"pattern": pattern})
    assert schema.fault(json.dumps(good)) is None and "does not match" in schema.fault(json.dumps(bad))
    assert re.fullmatch(schema.for_engine["pattern"], between_quotes(good))
    assert not re.fullmatch(schema.for_engine["pattern"], between_quotes(bad))


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [(r"^(?=.*\d)\w{2}$", "a1", "ab"), (r"^(a|b)\1$", "bb", "ab"), (r"\bcat\b", "écat", "cats")],
)
def test_what_no_grammar_can_say_is_left_to_the_check(pattern, good, bad):
    schema = Schema({"pattern": pattern})
    assert re.fullmatch(schema.for_engine["pattern"], good)
    assert schema.fault(json.dumps(good)) is None and schema.fault(json.dumps(bad))


@pytest.mark.parametrize(
    "pattern", ["(a", "a)", "[a", "*a", "a**", "a{3,2}", "[z-a]", r"\q", "a\\", "(?#)", r"\2", r"\p{No such}"]
)
def test_a_wrong_pattern_is_refused(pattern):
    with pytest.raises(SchemaError, match=r"wrong at #/properties/a/pattern: .*; correct the pattern"):
        Schema({"properties": {"a": {"pattern": pattern}}})
