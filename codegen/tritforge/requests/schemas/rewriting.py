"""Rewrites a schema into the subset that llama.cpp turns into a right grammar.

llama.cpp reads one keyword of a subschema and ignores those beside it. So each subschema is first
multiplied out into *branches*, of which a value must fit one. A branch is a tuple of *parts*, all of which
the value must fit. Each branch is then written as one plain schema for each type that it allows.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from tritforge.requests.schemas import expressions, limits, patterns
from tritforge.requests.schemas.checking import Checker, seconds_left
from tritforge.requests.schemas.document import TYPES, Json, Subschema, children
from tritforge.requests.schemas.formats import FORMATS
from tritforge.requests.schemas.limits import SchemaError
from tritforge.requests.schemas.numbers import number_schemas, rules_for

_Branch = tuple[Json, ...]

_MOST_BRANCHES = 64  # made by multiplying; further conditions are left to the check
_FEW_WORDS = 100  # llama.cpp tries its whole vocabulary on each value of an enum, so more become a pattern
_LONGEST_TUPLE = 16  # of the lengths that prefixItems allows, so many are offered
_ENGINE_DEPTH = 120
_TYPE_OF_KEYWORD = {
    **dict.fromkeys(("properties", "required", "additionalProperties", "patternProperties"), "object"),
    **dict.fromkeys(("propertyNames", "minProperties", "maxProperties"), "object"),
    **dict.fromkeys(("items", "prefixItems", "minItems", "maxItems", "contains", "uniqueItems"), "array"),
    **dict.fromkeys(("pattern", "minLength", "maxLength"), "string"),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"), "number"),
}
_MULTIPLIED_OUT = {"$ref", "allOf", "anyOf", "oneOf", "unevaluatedItems", "unevaluatedProperties"}
_OPPOSITES = {
    "minimum": "exclusiveMaximum",
    "maximum": "exclusiveMinimum",
    "exclusiveMinimum": "maximum",
    "exclusiveMaximum": "minimum",
}


def for_engine(checker: Checker) -> Json:
    try:
        with checker.timed():
            root = _Rewriter(checker).rewrite([checker.document.root])
    except TimeoutError:
        raise limits.too_intricate() from None
    if root is None:
        raise SchemaError(
            "the schema allows no answer",
            remedy="look for conflicting bounds or types",
        )
    if not root:  # llama-server takes {} to mean an object
        return {"type": [kind for kind in TYPES if kind != "integer"]}
    document = _Sharer(root).document()
    limits.check_rewritten(document)
    return document


class _Rewriter:
    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._branches_of: dict[int, tuple[Json, list[_Branch]]] = {}  # holding the key keeps its id in use
        self._written: dict[tuple[tuple[int, ...], ...], Json | None] = {}
        self._strings: dict[object, Json | None] = {}
        self._number_schemas: dict[object, list[Json]] = {}
        self._rules = self._patterns = 0

    def rewrite(self, schemas: Iterable[Subschema]) -> Json | None:
        """One schema for the values that fit all of these, or None if none do. It may contain itself."""
        branches: list[_Branch] = [()]
        for schema in schemas:
            branches = _product(branches, self._branches(schema))
        key = tuple(tuple(map(id, branch)) for branch in branches)
        if key in self._written:
            return self._written[key]
        written = self._written[key] = {"type": "null"}  # stays if a recursion allows nothing
        options = list({id(one): one for branch in branches for one in self._write(branch)}.values())
        if not options:
            self._written[key] = None
            return None
        written.clear()
        if all(options):
            written |= options[0] if len(options) == 1 else {"anyOf": options}
        return written

    def _branches(self, schema: Subschema) -> list[_Branch]:
        if isinstance(schema, bool):
            return [()] if schema else []
        if id(schema) not in self._branches_of:
            seconds_left()
            # A bare reference adds no part, so all references to one schema share what is written for it.
            branches: list[_Branch] = [(schema,) if schema.keys() - {"$ref"} else ()]
            for options in self._conditions(schema):
                branches = _product(branches, [one for option in options for one in self._branches(option)])
            self._branches_of[id(schema)] = schema, branches
        return self._branches_of[id(schema)][1]

    def _conditions(self, schema: Json) -> Iterable[Sequence[Subschema]]:
        """Lists of subschemas. The value must fit one of each list."""
        if "$ref" in schema:
            yield [self._checker.document.targets[schema["$ref"]]]
        yield from ([part] for part in schema.get("allOf", ()))
        if "anyOf" in schema:
            yield schema["anyOf"]
        if options := schema.get("oneOf"):
            # Where alternatives differ only in their keys, each has to leave out those of the others.
            by_keys = [one for one in options[:8] if isinstance(one, dict) and one.keys() == {"required"}]
            yield [{"allOf": [one, *({"not": o} for o in by_keys if o is not one)]} for one in options]
        if "if" in schema:
            then, otherwise = schema.get("then", True), schema.get("else", True)
            yield [{"allOf": [schema["if"], then]}, {"allOf": [{"not": schema["if"]}, otherwise]}]
        dependent = [(key, {"required": keys}) for key, keys in schema.get("dependentRequired", {}).items()]
        for key, then in [*dependent, *schema.get("dependentSchemas", {}).items()]:
            yield [{"properties": {key: False}}, {"required": [key], "allOf": [then]}]
        if "not" in schema:
            yield _ways_to_break(schema["not"])

    def _write(self, parts: _Branch) -> list[Json]:
        seconds_left()
        for part in parts:
            if "const" in part or "enum" in part:
                return self._enum([part["const"]] if "const" in part else part["enum"], parts)
        written: list[Json | None] = []
        for kind in _types(parts):
            if kind == "object":
                written.append(self._object(parts))
            elif kind == "array":
                written += self._arrays(parts)
            elif kind == "string":
                written.append(self._string(parts))
            elif kind in ("number", "integer"):
                written += self._numbers(parts, is_integer=kind == "integer")
            elif kind == "boolean" and _all(parts, "not"):
                written += self._enum([True, False], parts)
            else:
                written.append({"type": kind} if kind else {})
        return [one for one in written if one is not None]

    def _spend(self, rules: float, patterns: int = 0) -> None:
        self._rules += int(rules)
        self._patterns += patterns
        limits.check_grammar(self._rules, self._patterns)

    def _enum(self, values: Sequence[object], parts: _Branch) -> list[Json]:
        # The branch has chosen among the alternatives already, and there may be thousands.
        own = [{k: v for k, v in part.items() if k not in _MULTIPLIED_OUT} for part in parts]
        values = [value for value in values if all(self._checker.accepts(part, value) for part in own)]
        self._spend(len(values))
        words = {value for value in values if isinstance(value, str) and len(value) < limits.MOST_DEPTH}
        if len(words) <= _FEW_WORDS or sum(map(len, words)) > limits.MOST_BYTES // 8:
            return [{"enum": values}] if values else []
        self._spend(0, patterns=1)
        pattern = expressions.Writer(10 * limits.MOST_BYTES).pattern(expressions.any_of(sorted(words)))
        others = [value for value in values if not (isinstance(value, str) and value in words)]
        return [{"type": "string", "pattern": pattern}, *([{"enum": others}] if others else [])]

    def _numbers(self, parts: _Branch, *, is_integer: bool) -> list[Json]:
        key = is_integer, *(tuple(_all(parts, keyword)) for keyword in (*_OPPOSITES, "multipleOf"))
        if key not in self._number_schemas:
            self._number_schemas[key] = number_schemas(parts, is_integer=is_integer)
            self._spend(sum(map(rules_for, self._number_schemas[key])))
        if _all(parts, "not"):
            return [one for some in self._number_schemas[key] for one in self._without_excluded(some, parts)]
        return self._number_schemas[key]

    def _without_excluded(self, option: Json, parts: _Branch) -> list[Json]:
        if option.get("maximum", math.inf) - option.get("minimum", 0) <= _FEW_WORDS:
            return self._enum(range(option["minimum"], option["maximum"] + 1), parts)
        return self._enum(option["enum"], parts) if "enum" in option else [option]

    def _string(self, parts: _Branch) -> Json | None:
        least, most = _counts(parts, "Length")
        given = _all(parts, "pattern")
        formats = [FORMATS[name].generated for name in _all(parts, "format") if name in FORMATS]
        key = least, most, *given, *formats
        if key not in self._strings:
            self._strings[key] = self._new_string(given, formats, least, most) if least <= most else None
        return self._strings[key]

    def _new_string(self, given: list[str], formats: list[str], least: int, most: float) -> Json | None:
        # Only one pattern can be enforced. One that spells out the whole string says more than a format does.
        whole = [one for one in given if patterns.parse(one).is_exact and patterns.parse(one).is_anchored]
        for source in [*whole, *formats, *given]:
            try:
                if not (found := patterns.parse(source).for_engine(least, most)):
                    return None
            except expressions.TooComplexError:
                continue
            self._spend(found[1], patterns=1)
            return {"type": "string", "pattern": found[0]}
        return {"type": "string", **self._repeats("Length", least, most)}

    def _repeats(self, what: str, least: int, most: float) -> Json:
        bounds = {f"min{what}": least} if least else {}
        if most <= limits.MOST_REPEATS:
            bounds[f"max{what}"] = int(most)
        self._spend(max(bounds.values(), default=0))
        return bounds

    def _arrays(self, parts: _Branch) -> list[Json]:
        least, most = _counts(parts, "Items")
        contained = [part for part in parts if "contains" in part and part.get("minContains", 1)]
        least = max([least, *(min(part.get("minContains", 1), limits.MOST_REPEATS) for part in contained)])
        fixed = max(map(len, _all(parts, "prefixItems")), default=0)
        closing = _all(parts, "items") or _all(parts, "unevaluatedItems")
        if not fixed:
            if not closing:  # nothing else says what the items are
                closing = [part["contains"] for part in contained]
            item = self.rewrite(closing)
            if item is None:
                most = 0
            elif any(_all(parts, "uniqueItems")) and "enum" in item:
                most = min(most, len(item["enum"]))
            if least > most:
                return []
            return [
                {
                    "type": "array",
                    "items": {} if item is None else item,
                    **self._repeats("Items", least, most),
                }
            ]
        # llama.cpp's tuples have one length. Further items are offered only where the schema describes them.
        longest = max(fixed, least) + (_LONGEST_TUPLE // 2 if closing else 0)
        items: list[Json] = []
        for index in range(int(min(longest, most))):
            schemas = [_item(part, index) for part in parts] + (closing if index >= fixed else [])
            if (item := self.rewrite(schemas)) is None:
                break
            items.append(item)
        # A tuple is meant whole, although the standard allows its start alone.
        shortest = least if _all(parts, "minItems") else max(least, min(fixed, len(items)))
        lengths = range(shortest, len(items) + 1)[-_LONGEST_TUPLE:]
        self._spend(sum(lengths))
        return [{"type": "array", "prefixItems": items[:length]} for length in lengths]

    def _object(self, parts: _Branch) -> Json | None:
        least, most = _counts(parts, "Properties")
        required = dict.fromkeys(name for names in _all(parts, "required") for name in names)
        declared = [name for names in _all(parts, "properties") for name in names]
        key_schemas = _all(parts, "propertyNames")
        keys = [one for schema in key_schemas for branch in self._branches(schema) for one in branch]
        listed = [name for names in _all(keys, "enum") for name in names if isinstance(name, str)]
        properties: Json = {}
        for name in dict.fromkeys([*declared, *required, *listed[: limits.MOST_OPTIONAL]]):
            is_allowed = all(self._checker.accepts(schema, name) for schema in key_schemas)
            value = self.rewrite(self._of_property(parts, name)) if is_allowed else None
            if value is not None:
                properties[name] = value
            elif name in required:
                return None
        if max(len(required), least) > most:
            return None
        optional = [name for name in properties if name not in required]
        while optional and len(required) < least:
            required[optional.pop(0)] = None
        if len(properties) > most:
            optional = optional[: int(most) - len(required)]
        if len(optional) > limits.MOST_OPTIONAL:
            raise limits.too_many_optional()
        kept = {*required, *optional}
        others = None if listed or len(properties) >= most else self._other_properties(parts, declared)
        # llama.cpp does not escape the names from which it keeps other keys apart.
        if not all(re.fullmatch(r"[\w .$@/:]{1,100}", name) for name in kept):
            others = None
        return {
            "type": "object",
            "properties": {name: value for name, value in properties.items() if name in kept},
            "required": list(required),
            "additionalProperties": False if others is None else others,
        }

    def _of_property(self, parts: _Branch, name: str) -> list[Subschema]:
        schemas: list[Subschema] = []
        for part in parts:
            by_pattern = part.get("patternProperties", {}).items()
            own = [schema for pattern, schema in by_pattern if self._checker.matches(pattern, name)]
            if name in part.get("properties", ()):
                own.append(part["properties"][name])
            schemas += own or _all([part], "additionalProperties")
        return schemas or _all(parts, "unevaluatedProperties")

    def _other_properties(self, parts: _Branch, declared: list[str]) -> Json | None:
        """What the values of keys that the schema does not name must be; None if no such key is generated."""
        schemas = _all(parts, "additionalProperties") or _all(parts, "unevaluatedProperties")
        if not declared and (by_pattern := _all(parts, "patternProperties")) and by_pattern[0]:
            schemas = [next(iter(by_pattern[0].values()))]
        values = self.rewrite(schemas)
        # A model that is free to add keys invents them, so it may only where their values are described.
        has_names = declared or any(_all(parts, "required")) or (_all(parts, "properties") and not schemas)
        return None if has_names and not values else values


def _all(parts: Iterable[Json], keyword: str) -> list[Any]:
    return [part[keyword] for part in parts if keyword in part]


def _counts(parts: _Branch, what: str) -> tuple[int, float]:
    least = max(_all(parts, f"min{what}"), default=0)
    limits.check_least(f"min{what}", least)
    return least, min(_all(parts, f"max{what}"), default=math.inf)


def _item(part: Json, index: int) -> Subschema:
    first = part.get("prefixItems", ())
    schema: Subschema = first[index] if index < len(first) else part.get("items", True)
    return schema


def _product(left: list[_Branch], right: list[_Branch]) -> list[_Branch]:
    if len(left) > 1 and len(right) > 1 and len(left) * len(right) > _MOST_BRANCHES:
        return left
    joined = ({id(part): part for part in one + other} for one in left for other in right)
    return list({tuple(parts): tuple(parts.values()) for parts in joined}.values())


def _named_types(kinds: str | Sequence[str]) -> set[str]:
    named = {kinds} if isinstance(kinds, str) else set(kinds)
    return named | {"integer"} if "number" in named else named


def _types(parts: _Branch) -> list[str]:
    """The types to generate, or [""] for any value. Without `type`, the other keywords tell."""
    allowed = set(TYPES).intersection(*map(_named_types, _all(parts, "type")))
    meant = {_TYPE_OF_KEYWORD[keyword] for part in parts for keyword in part if keyword in _TYPE_OF_KEYWORD}
    if any(name in FORMATS for name in _all(parts, "format")):
        meant.add("string")
    if not _all(parts, "type"):
        if not meant:
            return [""]
        allowed = meant
    return [kind for kind in TYPES if kind in allowed and not (kind == "integer" and "number" in allowed)]


def _ways_to_break(schema: Subschema) -> list[Subschema]:
    """Schemas that together cover the values which `schema` refuses, and perhaps more."""
    if isinstance(schema, bool):
        return [not schema]
    ways: list[Subschema] = []
    for keyword, value in schema.items():
        if keyword == "required":
            ways += [{"properties": {name: False}} for name in value]
        elif keyword == "properties":
            ways += [{"required": [name], "properties": {name: {"not": one}}} for name, one in value.items()]
        elif keyword == "type":
            others = [kind for kind in TYPES if kind not in _named_types(value)]
            ways += [{"type": others}] if others else []
        elif keyword in _OPPOSITES:
            ways.append({_OPPOSITES[keyword]: value})
        else:
            return [True]
    return ways


class _Sharer:
    """Turns a graph of schemas into JSON, in which those that occur twice are definitions."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._uses: Counter[object] = Counter()
        self._names: dict[object, str] = {}
        self._definitions: Json = {}
        self._count(root)

    def document(self) -> Json:
        root = self._write(self._root, 0)
        return root | {"$defs": self._definitions} if self._definitions else root

    def _count(self, schema: Json) -> None:
        self._uses[_key(schema)] += 1
        if self._uses[_key(schema)] == 1:
            for _, child in children(schema):
                if isinstance(child, dict):
                    self._count(child)

    def _write(self, schema: Json, depth: int) -> Json:
        if depth > _ENGINE_DEPTH:
            raise limits.too_deep()
        key = _key(schema)
        if self._uses[key] == 1 or schema.keys() <= {"type"}:
            return self._copy(schema, depth + 1)
        if key not in self._names:
            # llama.cpp would take two names for one if they differed only in punctuation.
            name = self._names[key] = str(len(self._names))
            self._definitions[name] = self._copy(schema, depth + 2)
        return {"$ref": f"#/$defs/{self._names[key]}"}

    def _copy(self, schema: Json, depth: int) -> Json:
        copy = dict(schema)
        for keyword, value in schema.items():
            if keyword == "properties":
                copy[keyword] = {name: self._write(child, depth) for name, child in value.items()}
            elif keyword in ("anyOf", "prefixItems"):
                copy[keyword] = [self._write(child, depth) for child in value]
            elif keyword in ("items", "additionalProperties") and value is not False:
                copy[keyword] = self._write(value, depth)
        return copy


def _key(schema: Json) -> object:
    """Equal for copies of one schema for a string or a number, which are the costly ones."""
    if "enum" in schema:
        return id(schema["enum"])
    return tuple(schema.items()) if schema.get("type") in ("string", "integer") else id(schema)
