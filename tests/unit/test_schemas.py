import copy
import json
import os
import subprocess
import sys

import pytest

from schema_corpus import BIT, ENFORCED, integer, number, record, text
from tritforge.host.paths import ROOT
from tritforge.requests.schemas import Schema, SchemaError, checking, limits, tool_parameters


def doubling(twice, times=26):
    definitions = {f"d{n}": twice({"$ref": f"#/$defs/d{n + 1}"}) for n in range(times)}
    return {"$ref": "#/$defs/d0", "$defs": definitions | {f"d{times}": BIT}}


def nested(depth):
    return {"items": nested(depth - 1)} if depth else BIT


def test_the_libraries_are_imported_only_for_a_schema():
    program = (
        "import sys; from tritforge.requests.schemas import *; loaded = {'jsonschema', 'regex'};"
        "tool_parameters({'pattern': '^.$'}); assert not loaded & {*sys.modules};"
        "Schema(True); assert loaded <= {*sys.modules}"
    )
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "codegen")}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)


def test_the_given_schema_is_left_alone():
    for given in ENFORCED.values():
        before = copy.deepcopy(given)
        json.dumps([Schema(given).for_engine, tool_parameters(given)], allow_nan=False)
        assert given == before


@pytest.mark.parametrize("prepare", [Schema, tool_parameters])
@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([], "is not a JSON object"),
        (False, "allows no"),
        ({"type": "text"}, "wrong at #: type must be one of"),
        (record(a="string"), 'wrong at #/properties/a: "string" is not a schema'),
        (record(a=text(maxLength=-1)), "wrong at #/properties/a: maxLength must be a whole number"),
        ({"anyOf": []}, "anyOf must be a list of one or more"),
        ({"minimum": float("nan")}, "holds nan"),
        ({"enum": [b"a"]}, "holds a Python bytes"),
        ({"const": "\ud800"}, "half of a surrogate pair"),
        (integer(minimum=3, maximum=2), "allows no answer|minimum above its maximum"),
        ({"$ref": "#/$defs/absent"}, "refers to no schema"),
        ({"$ref": "other.json#/a"}, "outside the schema, and nothing is fetched"),
        (
            {"$dynamicAnchor": "a", "items": {"$dynamicRef": "#a"}, "not": {"$dynamicAnchor": "a"}},
            "overrides",
        ),
        ({"anyOf": [BIT, {"$ref": "#"}]}, "go round in a circle"),
        ({"enum": [str(n) for n in range(20_000)]}, "5,000 enum values"),
        (doubling(lambda one: {"anyOf": [one, {**one}]}), "10,000 subschemas"),
        (doubling(lambda one: {"allOf": [one, {**one}]}), "10,000 subschemas"),
        (doubling(lambda one: record(a=one, b={**one})), "10,000 subschemas"),
        (doubling(lambda one: one, times=150), "100 levels"),
        ({"enum": list(range(3000))}, "2,000 values in an enum"),
        ({"required": [str(n) for n in range(3000)]}, "2,000 members of required"),
        (record(**{"a" * 3000: BIT}), "2,000 characters in a property's path"),
        (nested(150), "100 levels"),
        ({"description": "a" * (2 << 20)}, "1,048,576 characters"),
        ({"examples": [0] * 60_000}, "50,000 JSON values"),
        (text(minLength=2500), "1,990 for minLength"),
        ({"properties": {str(n): {} for n in range(300)}}, "200 optional properties"),
        (record(**{str(n): text(maxLength=1500 + n) for n in range(100)}), "100,000 counted repetitions"),
        (record(**{str(n): text(pattern=f"^{n}$") for n in range(300)}), "250 patterns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_or_oversized_schema_is_refused(prepare, given, cause):
    with pytest.raises(SchemaError, match=cause) as refusal:
        prepare(given)
    assert refusal.value.remedy


@pytest.mark.parametrize("pattern", ["a{3000}", "((a{100}){100}){100}", "a" * 5000, "(" * 30 + ")" * 30])
def test_an_oversized_pattern_is_refused(pattern):
    with pytest.raises(SchemaError, match="over the limit"):
        Schema({"pattern": pattern})


def test_types_that_all_refer_to_each_other_are_within_the_limits():
    links = {f"t{n}": {"$ref": f"#/$defs/t{n}"} for n in range(20)}
    given = {"$ref": "#/$defs/t0", "$defs": {name: {"properties": copy.deepcopy(links)} for name in links}}
    assert len(Schema(given).for_engine["$defs"]) == 20


@pytest.mark.parametrize(
    ("given", "good", "bad", "fault"),
    [
        (True, " null\n", "{", "the answer is not JSON (Expecting"),
        (True, "1e3", "[NaN]", "NaN is no JSON value"),
        (record(a=BIT), '{"a": true}', '{"a": 1}', "at $.a: 1 is not of type 'boolean'"),
        (number(multipleOf=0.01), "19.99", "19.991", "not a multiple of 0.01"),
        (number(multipleOf=0.1), "0.3", "1e999", "not a multiple"),
        (number(minimum=0), "0.001", "-0.001", "less than the minimum"),
        ({"enum": [1, [0]]}, "1.0", "[false]", "is not one of [1, [0]]"),
        ({"uniqueItems": True}, "[1, true]", '[{"a": 1}, 2, {"a": 1.0}]', "not all different"),
        ({"oneOf": [{"minimum": 1}, {"maximum": 2}]}, "3", "1", "valid under each of"),
        ({"not": {"pattern": "a"}}, '"b"', '"a"', "should not be valid"),
        (
            {"patternProperties": {r"^\d$": BIT}, "additionalProperties": False},
            '{"1": true}',
            '{"٣": true}',
            "the property '٣' is not allowed",
        ),
        (
            {"allOf": [record(a=BIT)], "unevaluatedProperties": False},
            '{"a": true}',
            '{"a": true, "b": 1}',
            "'b'",
        ),
        (
            {"allOf": [{"prefixItems": [BIT]}], "unevaluatedItems": False},
            "[true]",
            "[true, 1]",
            "does not allow 1",
        ),
        ({"dependencies": {"a": ["b"]}}, '{"b": 1}', '{"a": 1}', "'b' is a required property"),
        ({"$ref": "#bit", "$defs": {"a": {"$anchor": "bit", **BIT}}}, "true", "1", "not of type"),
        ({"$ref": "bit.json", "$defs": {"a": {"$id": "bit.json", **BIT}}}, "true", "1", "not of type"),
        ({"items": {"$ref": "#"}}, "[[]]", "[" * 5000 + "]" * 5000, "nested too deeply"),
        (text(maxLength=1), '"a"', json.dumps("\u2028\n" * 5000), "is too long"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_an_answer_is_checked(given, good, bad, fault):
    schema = Schema(given)
    assert schema.fault(good) is None
    found = schema.fault(bad)
    assert fault in found and len(found) < 250 and found.isprintable()


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("date", "2000-02-29", "1900-02-29"),
        ("time", "23:59:59.123456+01:00", "24:00:00Z"),
        ("date-time", "2024-05-01T12:00:00Z", "2024-04-31T12:00:00Z"),
        ("duration", "P1DT2H30M", "PT"),
        ("email", "first.last+tag@mail.example.org", "a..b@example.org"),
        ("hostname", "my-host.example", "-host.example"),
        ("ipv4", "192.0.2.255", "192.0.2.256"),
        ("ipv6", "2001:db8::1", "1::2::3"),
        ("uri", "https://www.example.org:8080/a%20b?c=d#e", "example.org/a"),
        ("uri-reference", "../a", "a b"),
        ("uuid", "123e4567-e89b-12d3-a456-426614174000", "123e4567"),
    ],
)
def test_formats_are_checked_and_their_usual_values_can_be_generated(name, good, bad):
    schema = Schema(text(format=name))
    assert schema.fault(json.dumps(good)) is None and name in schema.fault(json.dumps(bad))
    assert Schema(schema.for_engine).fault(json.dumps(good)) is None


@pytest.mark.parametrize(
    ("given", "answer"),
    [
        ({"pattern": r"^(a|a)*(?=b)\1$"}, json.dumps("a" * 60)),
        ({"anyOf": [{"items": {"$ref": "#"}, "minItems": n} for n in (2, 3)]}, "[" * 40 + "]" * 40),
    ],
)
def test_a_check_that_would_never_end_is_stopped(monkeypatch, given, answer):
    schema = Schema(given)
    monkeypatch.setattr(checking, "MOST_SECONDS", limits.MOST_SECONDS / 20)
    assert "takes too long" in schema.fault(answer)


@pytest.mark.parametrize(
    ("given", "values"),
    [
        (number(minimum=0), [19.99, 123456.789]),
        (number(minimum=-90, maximum=90), [48.8566]),
        (number(minimum=0, maximum=1), [0, 0.85, 1]),
        (number(minimum=0, maximum=100), [33.3]),
        (number(minimum=0, multipleOf=0.01), [1999.99]),
        (integer(multipleOf=5), [-15, 0, 1995, 25000]),
        (number(multipleOf=0.5), [2.5, 12345]),
        ({"type": "object"}, [{"any": [1]}]),
        ({"type": "object", "additionalProperties": BIT}, [{"any": True}]),
        ({"type": ["string", "null"], "maxLength": 5000}, [None, "a" * 3000]),
    ],
)
def test_rewriting_keeps_the_answers_that_a_model_would_want(given, values):
    rewritten = Schema(Schema(given).for_engine)
    assert [value for value in values if rewritten.fault(json.dumps(value))] == []


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"type": "object", "properties": {}, "required": [], "additionalProperties": False},
        record(a={"anyOf": [number(minimum=0, maximum=1), {"type": "null"}], "default": None}),
        record(a=text(format="uri"), b=text(pattern="^[a-zA-Z0-9_-]{1,64}$"), c=text(pattern=r"\.py$")),
        record(a=text(required=True), b=integer(minimum=1, maximum=9007199254740991)),
        record(a=BIT, b={"$ref": "#/properties/a"}),
        {**record(a={"$ref": "#/$defs/A", "description": "one"}), "$defs": {"A": record(b=BIT), "B": True}},
    ],
)
def test_a_tool_that_llama_cpp_handles_is_not_changed(given):
    assert tool_parameters(given) is given


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (text(pattern=r"^\d{4}$", description="year"), text(pattern="^[0-9]{4}$", description="year")),
        (text(pattern="^(a$"), text(pattern="(?:^(a$)")),
        (text(pattern="^.*$"), text(pattern="(?:^.*$)")),
        (integer(maximum=1e20, enum=None), integer()),
        ({"allOf": [BIT], "title": "t"}, {**BIT, "title": "t"}),
        (True, {}),
    ],
)
def test_a_tool_changes_only_where_it_must(given, expected):
    assert tool_parameters(record(a=given, b=text(format="uri"))) == record(a=expected, b=text(format="uri"))


def test_two_tools_do_not_share_a_definitions_name():
    first, second = ({**record(a={"$ref": "#/$defs/A"}), "$defs": {"A": one}} for one in (BIT, text()))
    defined = {}
    assert tool_parameters(first, defined) is first
    ((name, definition),) = (mended := tool_parameters(second, defined))["$defs"].items()
    assert name != "A" and definition == text() and mended["properties"]["a"] == {"$ref": f"#/$defs/{name}"}
