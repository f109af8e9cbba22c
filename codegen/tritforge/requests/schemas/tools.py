"""Mends a tool's parameters for llama.cpp.

The model reads them in its prompt, so they change as little as they can. Nothing is added that would only
enforce more, such as a pattern for a format or a list of numbers.
"""

import json
import math
import re
import time
import zlib
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Any

from tritforge.requests.schemas import limits, patterns
from tritforge.requests.schemas.document import (
    DEFINITIONS,
    REFERENCES,
    Document,
    Json,
    Subschema,
    make_exclusive,
)
from tritforge.requests.schemas.expressions import TooComplexError
from tritforge.requests.schemas.limits import SchemaError
from tritforge.requests.schemas.numbers import LARGEST_INTEGER, Bounds, rules_for

_UNIONS = ("anyOf", "oneOf")
_LOWER = ("minimum", "exclusiveMinimum", "minLength", "minItems")
_UPPER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")
_READ_BY_ENGINE = {"type", "const", "enum", "properties", "required", "additionalProperties", "items"}
_READ_BY_ENGINE |= {"prefixItems", "pattern", "format", "allOf", "$ref", *_UNIONS, *_LOWER, *_UPPER}
_LARGEST_SAFE = 2**53 - 1
_QUANTIFIER = r"(?:[*+?]|\{\d{1,3}(?:,\d{0,3})?\})?"
_CLASS = r"\[-?(?:[a-z]-[a-z]|[A-Z]-[A-Z]|\d-\d|[\w.@:/,=%+ ]|\\-)+-?\]"
# The patterns that llama.cpp reads rightly as they are.
_PLAIN = re.compile(
    rf"\^(?:(?:[\w@:/,=% -]|{_CLASS}){_QUANTIFIER}|\)[*+?]?|\\\.|(?:\((?:\?:)?|\|)(?![|)]))*\$", re.ASCII
)
_PASSED_OVER = re.compile(r"\^(?:\(\?[=!<P]|[\w(\[.@:/ -]*\\[dwsDWSpP])")  # it gives up on these, harmlessly


def mended(document: Document, defined: dict[str, str], lists_arguments: bool) -> Json:
    given = document.given
    if given is False:
        raise SchemaError("the schema allows no arguments", remedy='give {"type": "object"}')
    if given is True:
        return {}
    mender = _Mender(document, defined, keeps_paths=True)
    result = mender.root(given, lists_arguments)
    if mender.at_paths and (result != given or any(mender.mend(one) != one for one in mender.at_paths)):
        result = _Mender(document, defined, keeps_paths=False).root(given, lists_arguments)
    if result == given:
        return given
    limits.check_rewritten(result)
    return result


class _Mender:
    """A reference such as #/properties/a holds only while nothing moves, which `keeps_paths` assumes."""

    def __init__(self, document: Document, defined: dict[str, str], *, keeps_paths: bool) -> None:
        self._document, self._defined, self._keeps_paths = document, defined, keeps_paths
        self.at_paths: list[Subschema] = []
        self._targets: dict[str, Subschema] = {}  # by the reference that is written
        self._homes: list[tuple[str, str, Subschema]] = []
        self._moved: dict[int, str] = {}
        self._mended: dict[int, Json | None] = {}  # None while it is under way
        self._rules = self._patterns = 0
        self._deadline = time.thread_time() + limits.MOST_SECONDS

    def root(self, given: Json, lists_arguments: bool) -> Json:
        result = dict(self.mend(given))
        if "$ref" in result and (target := self._inlined(result["$ref"])):
            del result["$ref"]  # some templates take the arguments from the root's own properties
            result = self._merge(target, result)
        if lists_arguments:
            result = self._listed(result)
        for keyword in DEFINITIONS:
            if isinstance(old := given.get(keyword), dict):
                result[keyword] = {name: one for name, one in old.items() if id(one) not in self._moved}
            else:
                result.pop(keyword, None)
        for keyword, name, defined in self._homes:  # mending one can add more
            result[keyword] = result.get(keyword, {}) | {name: self._as_definition(defined)}
        return result

    def _listed(self, schema: Json) -> Json:
        """With the properties of all its alternatives. Those stay for the model to read, in an allOf."""
        self._check_time()
        if "$ref" in schema:
            return self._listed(self._inlined(schema["$ref"]) or {})
        holders = [schema, *schema.get("allOf", ())]
        if not (unions := [{key: one[key]} for one in holders for key in _UNIONS if key in one]):
            return schema
        result = {"type": "object"} | {key: value for key, value in schema.items() if key not in _UNIONS}
        for (members,) in map(dict.values, unions):
            result = self._merge(result | {"allOf": []}, _either([self._listed(one) for one in members]))
        return result | {"allOf": unions}

    def _as_definition(self, target: Subschema) -> Json:
        schema = self.mend(target)
        is_root = target is self._document.given
        return (
            {k: v for k, v in schema.items() if k not in (*DEFINITIONS, "$id", "$schema")}
            if is_root
            else schema
        )

    def mend(self, given: Subschema) -> Json:
        if isinstance(given, bool):
            return {} if given else {"not": {}}
        if done := self._mended.get(id(given)):
            return done
        self._mended[id(given)] = None
        schema = {k: v for k, v in given.items() if v is not None or k == "const" or k not in _READ_BY_ENGINE}
        for keyword in REFERENCES:
            if schema.get(keyword) is not None:
                schema["$ref"] = self._reference(given, schema[keyword])
                if keyword != "$ref":
                    del schema[keyword]
        self._mend_children(schema)
        _mend_bounds(schema)
        if isinstance(schema.get("type"), list):
            schema["type"] = list(dict.fromkeys(schema["type"]))
        if "pattern" in schema:
            schema["pattern"] = _pattern(
                schema["pattern"], schema.get("minLength", 0), schema.get("maxLength")
            )
        self._count(schema)
        if given is self._document.given and schema.get("properties"):
            # The root keeps its own properties, and llama.cpp ignores an allOf beside them.
            unions = {keyword: schema.pop(keyword) for keyword in _UNIONS if keyword in schema}
            schema = self._combine(schema) | ({"allOf": [unions]} if unions else {})
        else:
            schema = self._combine(schema)
        self._mended[id(given)] = schema
        return schema

    def _mend_children(self, schema: Json) -> None:
        if "properties" in schema:
            possible = {name: one for name, one in schema["properties"].items() if not _is_impossible(one)}
            schema["properties"] = {name: self.mend(one) for name, one in possible.items()}
        if "additionalProperties" in schema:
            if isinstance(schema["additionalProperties"], dict):
                schema["additionalProperties"] = self.mend(schema["additionalProperties"])
            # llama.cpp does not escape the names from which it keeps other keys apart.
            is_open = schema["additionalProperties"] is not False
            if is_open and any(
                re.search(r"[]\\^\0-\x1f]|.{100}", name) for name in schema.get("properties", ())
            ):
                schema["unevaluatedProperties"] = schema.pop("additionalProperties")
        if (
            "items" in schema and "prefixItems" in schema
        ):  # llama.cpp would apply `items` to the first ones too
            schema["unevaluatedItems"] = schema.pop("items")
        if _is_impossible(schema.get("items")):
            schema |= {"items": {}, "maxItems": 0}
        elif isinstance(schema.get("items"), dict | bool):
            schema["items"] = self.mend(schema["items"])
        for keyword in ("items", "prefixItems", "allOf", *_UNIONS):
            if isinstance(members := schema.get(keyword), list | tuple):
                if keyword in _UNIONS:
                    members = [one for one in members if not _is_impossible(one)] or [False]
                schema[keyword] = [self.mend(one) for one in members]
        if schema.get("enum") == []:
            schema["not"] = {"enum": schema.pop("enum")}

    def _check_time(self) -> None:
        if time.thread_time() > self._deadline:
            raise limits.too_intricate()

    def _count(self, schema: Json) -> None:
        counts = (schema.get(keyword, 0) for keyword in ("minLength", "maxLength", "minItems", "maxItems"))
        self._rules += sum(count for count in counts if count <= limits.MOST_REPEATS)
        if schema.get("type") == "integer":
            self._rules += rules_for(schema)
        if schema.get("pattern", "").startswith("^"):
            self._patterns += 1
            self._rules += sum(map(int, re.findall(r"(\d{1,4})\}", schema["pattern"])))
        limits.check_grammar(self._rules, self._patterns)

    @cached_property
    def _stamp(self) -> str:
        return f"{zlib.crc32(json.dumps(self._document.given).encode()):08x}"

    def _reference(self, holder: Json, reference: str) -> str:
        """One that llama.cpp can follow. If the given one is not, its target moves to $defs."""
        target, steps = self._document.target(holder, reference), reference.split("/")
        is_definition = len(steps) == 3 and steps[1] in DEFINITIONS
        # llama.cpp names a rule after the reference's letters and digits, and all tools share those names.
        rule, owner = re.sub(r"[^a-zA-Z0-9-]+", "-", reference), self._stamp + reference
        if (
            re.fullmatch("#/[^~%]*", reference)
            and (is_definition or self._keeps_paths)
            and self._document.is_at(reference, target)
            and self._defined.setdefault(rule, owner) == owner
        ):
            home = steps[1:] if is_definition else None
        else:
            name = f"{re.sub('[^a-zA-Z0-9]', '', steps[-1]) or 'root'}-{len(self._moved)}-{self._stamp}"
            home = ["$defs", self._moved.setdefault(id(target), name)]
            reference = "/".join(["#", *home])
        if reference not in self._targets:
            self._targets[reference] = target
            if home:
                self._homes.append((home[0], home[1], target))
            else:
                self.at_paths.append(target)
        return reference

    def _inlined(self, reference: str) -> Json | None:
        """The mended target, unless this reference is within it."""
        target = self._targets[reference]
        return None if self._mended.get(id(target), True) is None else self._as_definition(target)

    def _combine(self, schema: Json) -> Json:
        """Merges allOf, and moves the keywords beside $ref or a union to where llama.cpp reads them."""
        self._check_time()
        schema = dict(schema)
        for part in schema.pop("allOf", ()):
            schema = self._merge(schema, part)
        union = next((keyword for keyword in _UNIONS if keyword in schema), None)
        beside = {k: v for k, v in schema.items() if k in _READ_BY_ENGINE and k != (union or "$ref")}
        if union:
            typed = {"type", "$ref", "const", "enum"}
            if beside and not (
                beside.keys() == {"type"} and all(one.keys() & typed for one in schema[union])
            ):
                options = [self._merge(beside, one) for one in schema[union]]
                return {k: v for k, v in schema.items() if k not in beside} | {union: options}
        elif "$ref" in schema:
            if beside.keys() - {"type"} and (target := self._inlined(schema["$ref"])):
                del schema["$ref"]
                return self._merge(target, schema)
        elif "properties" in schema or schema.get("type") == "object":
            _declare_required(schema)
        return schema

    def _merge(self, one: Json, other: Json) -> Json:
        self._check_time()
        if not one or not other or one is other:
            return one or other
        are_two = "$ref" in one and "$ref" in other and one["$ref"] != other["$ref"]
        if are_two and (target := self._inlined(other["$ref"])):
            return self._merge(self._merge(one, target), {k: v for k, v in other.items() if k != "$ref"})
        merged = one | other
        for keyword in one.keys() & other.keys():
            merged[keyword] = self._merge_keyword(keyword, one[keyword], other[keyword])
        return self._combine(merged)

    def _merge_keyword(self, keyword: str, one: Any, other: Any) -> Any:
        if keyword in _LOWER or keyword in _UPPER:
            return max(one, other) if keyword in _LOWER else min(one, other)
        if keyword == "properties":
            return {name: self._merge(one.get(name, {}), other.get(name, {})) for name in one | other}
        if keyword in ("items", "additionalProperties"):
            if isinstance(one, dict) and isinstance(other, dict):
                return self._merge(one, other)
            return one if one is False or other is True else other
        if keyword in _UNIONS:
            return [self._merge(first, second) for first in one for second in other]
        if keyword == "required" and isinstance(one, list) and isinstance(other, list):
            return one + [name for name in other if name not in one]
        if keyword == "enum":
            texts = set(map(json.dumps, one))
            return [value for value in other if json.dumps(value) in texts] or other
        if keyword == "type" and one != other:
            kinds = [{kind} if isinstance(kind, str) else set(kind) for kind in (one, other)]
            shared = sorted(set.intersection(*(k | {"integer"} if "number" in k else k for k in kinds)))
            return shared[0] if len(shared) == 1 else shared or other
        return other


def _either(members: list[Json]) -> Json:
    """The properties that any of these objects has, and those that all require."""
    found: dict[str, list[Json]] = {}
    for member in members:
        for name, one in member.get("properties", {}).items():
            if one not in found.setdefault(name, []):
                found[name].append(one)
    lists: list[list[str]] = [
        one["required"] if isinstance(one.get("required"), list) else [] for one in members
    ]
    return {
        "properties": {name: ways[0] if len(ways) == 1 else {"anyOf": ways} for name, ways in found.items()},
        "required": [name for name in found if all(name in required for required in lists)],
    }


def _is_impossible(schema: object) -> bool:
    return schema is False or (isinstance(schema, dict) and schema.get("enum") == [])


def _declare_required(schema: Json) -> None:
    properties, required = schema.get("properties", {}), schema.get("required")
    names = {name: None for name in required if isinstance(name, str)} if isinstance(required, list) else {}
    if len(properties.keys() - names.keys()) > limits.MOST_OPTIONAL:
        raise limits.too_many_optional()
    if missing := [name for name in names if name not in properties]:
        if "properties" not in schema:  # with them, llama.cpp allows other keys only if it is told to
            schema.setdefault("additionalProperties", True)
        others = schema.get("additionalProperties")
        schema["properties"] = properties | dict.fromkeys(missing, others if isinstance(others, dict) else {})


def _mend_bounds(schema: Json) -> None:
    if not any(keyword in schema for keyword in _LOWER + _UPPER):
        return
    make_exclusive(schema)
    for what in ("Length", "Items"):
        least, most = f"min{what}", f"max{what}"
        schema |= {keyword: int(schema[keyword]) for keyword in (least, most) if keyword in schema}
        limits.check_least(least, schema.get(least, 0))
        _check_order(schema.get(least, 0), schema.get(most, math.inf), least, most)
        # llama.cpp reads larger counts as no bound, unless they overflow or are too near to its own limit.
        count = schema.get(most, 0)
        if count >= 2**31 - 1 or (what == "Items" and limits.MOST_REPEATS < count <= 2001):
            del schema[most]
    if "integer" not in schema.get("type", "integer"):
        return
    for keyword in (*_LOWER[:2], *_UPPER[:2]):
        if abs(schema.get(keyword, 0)) > LARGEST_INTEGER + 1:
            del schema[keyword]
    if "type" in schema and "number" not in schema["type"]:
        low, high = Bounds([schema]).multiples(Fraction(1))
        _check_order(low, high, "minimum", "maximum")
        # With a minimum of 100 alone, llama.cpp allows 10, and with a maximum of -5 alone, it allows -05.
        if 100 <= low < _LARGEST_SAFE and high == math.inf:
            schema["maximum"] = _LARGEST_SAFE
        elif low == -math.inf and -_LARGEST_SAFE < high < 0:
            schema["minimum"] = -_LARGEST_SAFE


def _check_order(low: float, high: float, lower: str, upper: str) -> None:
    if low > high:
        raise SchemaError(f"the schema has a {lower} above its {upper}", remedy="correct the schema")


@lru_cache(maxsize=1024)
def _pattern(given: str, least: int, most: int | None) -> str:
    """The pattern in llama.cpp's terms if that is legible, or else in a form that llama.cpp passes over."""
    if not (given.startswith("^") and given.endswith("$")):
        return given
    is_plain = False
    try:
        pattern = patterns.parse(given)
        is_plain = len(given) <= 200 and bool(_PLAIN.fullmatch(given))
        if is_plain and not least and most is None:
            return given
        found = pattern.is_exact and pattern.for_engine(
            least, math.inf if most is None else most, may_negate=True
        )
        if found and len(found[0]) <= 2 * len(given) + 60 and r"\U" not in found[0]:
            return found[0]
    except (patterns.InvalidPattern, SchemaError, TooComplexError):
        pass  # a tool works without its pattern, and its user often cannot change it
    return given if is_plain or _PASSED_OVER.match(given) else f"(?:{given})"
