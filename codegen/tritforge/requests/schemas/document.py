"""Reads a schema of any draft: refuses a wrong or oversized one, and resolves its references."""

import json
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote, urljoin

from tritforge.requests.schemas import limits
from tritforge.requests.schemas.limits import SchemaError, past_limit

Json = dict[str, Any]
Subschema = Json | bool

TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
DEFINITIONS = ("$defs", "definitions")
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")  # the same, unless an anchor is overridden
# The keywords that hold one subschema, a list of them, and a map of them.
_ONE = {"additionalItems", "additionalProperties", "contains", "else", "if", "items", "not", "propertyNames"}
_ONE |= {"then", "unevaluatedItems", "unevaluatedProperties"}
_LISTS = {"allOf", "anyOf", "oneOf", "prefixItems"}
_MAPS = {"dependencies", "dependentSchemas", "patternProperties", "properties"}
_ABOUT_THE_SAME_VALUE = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas"}


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_names(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(name, str) for name in value)


def _is_type(value: Any) -> bool:
    return value in TYPES or (_is_names(value) and bool(value) and all(name in TYPES for name in value))


_Rule = tuple[Callable[[Any], object], str]
_COUNT: _Rule = (lambda v: is_number(v) and v >= 0 and v == int(v), "a whole number of 0 or more")
_TEXT: _Rule = (lambda v: isinstance(v, str), "a string")
_RULES: dict[str, _Rule] = {
    "type": (_is_type, f"one of {', '.join(TYPES)}, or a list of them"),
    "const": (lambda v: True, ""),
    "enum": (lambda v: isinstance(v, list | tuple), "a list"),
    "required": (_is_names, "a list of names"),
    "dependentRequired": (
        lambda v: isinstance(v, dict) and all(map(_is_names, v.values())),
        "lists of names",
    ),
    "uniqueItems": (lambda v: isinstance(v, bool), "true or false"),
    "multipleOf": (lambda v: is_number(v) and v > 0, "a number above 0"),
    **dict.fromkeys(("pattern", "format", *REFERENCES), _TEXT),
    **dict.fromkeys(("minimum", "maximum"), (is_number, "a number")),
    **dict.fromkeys(
        ("exclusiveMinimum", "exclusiveMaximum"), (lambda v: isinstance(v, int | float), "a number")
    ),
    **{
        end + what: _COUNT for end in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")
    },
    **dict.fromkeys(_ONE, (lambda v: isinstance(v, dict | bool), "a schema")),
    **dict.fromkeys(_LISTS, (lambda v: isinstance(v, list | tuple) and v, "a list of one or more schemas")),
    **dict.fromkeys(_MAPS, (lambda v: isinstance(v, dict), "an object of schemas")),
    "items": (lambda v: isinstance(v, dict | bool | list | tuple), "a schema"),
    "prefixItems": (lambda v: isinstance(v, list | tuple), "a list of schemas"),
}


def wrong(path: str, fault: str, remedy: str = "correct the schema") -> SchemaError:
    return SchemaError(f"the schema is wrong at {shortened(path)}: {fault}", remedy=remedy)


def shortened(text: str, most: int = 100) -> str:
    """One printable line, with its middle cut out if it is long."""
    if len(text) > most:
        text = f"{text[: most // 2]} ... {text[-most // 2 :]}"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def children(schema: Json) -> Iterator[tuple[str, Any]]:
    """Each subschema with its keyword, apart from definitions and references."""
    for keyword, value in schema.items():
        if keyword in _MAPS and isinstance(value, dict):
            yield from ((keyword, child) for child in value.values())
        elif keyword in _ONE or keyword in _LISTS:
            yield from ((keyword, child) for child in (value if isinstance(value, list | tuple) else [value]))


class Document:
    """`root` is the schema in the terms of draft 2020-12, without annotations. Its references name `targets`.

    A lenient reading passes over the wrong keywords that llama.cpp ignores, since tools in use have many.
    """

    def __init__(self, given: object, *, is_lenient: bool = False) -> None:
        if not isinstance(given, dict | bool):
            raise SchemaError("the schema is not a JSON object", remedy='give one such as {"type": "object"}')
        limits.check_size(given)
        self.given, self._is_lenient = given, is_lenient
        self.targets: dict[str, Subschema] = {}
        self._read_already: dict[int, Json] = {}
        self._named: dict[str, Subschema] = {}
        self._bases: dict[int, str] = {}
        self.patterns: dict[str, str] = {}  # each with its place
        self._enum_values = self._pattern_text = 0
        self.root = self._read(given, "#", 0)
        self._check_expansion()

    def target(self, holder: Json, reference: str, path: str = "#") -> Any:
        """What a reference in the given schema points to."""
        if not self._named:
            self._named[""] = self.given
            self._index(self.given, "")
        address, _, fragment = reference.partition("#")
        address, fragment = _joined(self._bases.get(id(holder), ""), address), unquote(fragment)
        if address not in self._named:
            fault = f"{shortened(reference)} is outside the schema, and nothing is fetched"
            raise wrong(path, fault, "copy what it refers to into $defs")
        if fragment and not fragment.startswith("/"):
            found = self._named.get(f"{address}#{fragment}")
        elif (found := _pointed(self._named[address], fragment)) is None and reference.startswith("#"):
            found = _pointed(
                self.given, fragment
            )  # generators put an $id on parts without meaning a new base
        if not isinstance(found, dict | bool):
            raise wrong(path, f"{shortened(reference)} refers to no schema")
        return found

    def is_at(self, pointer: str, target: object) -> bool:
        return _pointed(self.given, pointer) is target

    def _index(self, schema: object, base: str) -> None:
        if not isinstance(schema, dict):
            return
        anchors = [schema.get("$anchor"), schema.get("$dynamicAnchor")]
        if anchors[1] and self._named.setdefault(f"dynamic {anchors[1]}", schema) is not schema:
            raise wrong("#", "one $dynamicAnchor overrides another", "use $ref instead")
        if isinstance(name := schema.get("$id", schema.get("id")), str):
            address, _, anchor = name.partition("#")
            base = _joined(base, address)
            self._named.setdefault(base, schema)
            anchors.append(anchor)
        self._bases[id(schema)] = base
        self._named |= {f"{base}#{anchor}": schema for anchor in anchors if anchor}
        defined = (schema[key].values() for key in DEFINITIONS if isinstance(schema.get(key), dict))
        for child in [*(child for _, child in children(schema)), *(one for some in defined for one in some)]:
            self._index(child, base)

    def _read(self, given: object, path: str, depth: int) -> Subschema:
        if isinstance(given, bool):
            return given
        if not isinstance(given, dict):
            raise wrong(path, f"{_shown(given)} is not a schema, which is an object, true or false")
        if id(given) in self._read_already:
            return self._read_already[id(given)]
        if depth > limits.MOST_DEPTH:
            raise limits.too_deep()
        if len(path) > limits.MOST_PATH_LENGTH:
            raise past_limit(limits.MOST_PATH_LENGTH, "characters in a property's path", "shorten its keys")
        if len(self._read_already) >= limits.MOST_SUBSCHEMAS:
            raise _too_many()
        schema = self._read_already[id(given)] = {}
        for keyword, value in given.items():
            if keyword in _RULES and self._is_right(keyword, value, path):
                schema[keyword] = self._read_keyword(keyword, value, f"{path}/{keyword}", depth + 1)
        for keyword in REFERENCES:
            if keyword in schema:
                target = self.target(given, schema.pop(keyword), path)
                schema["$ref"] = name = f"#/$defs/{id(target)}"
                self.targets[name] = self._read(target, given[keyword], depth + 1)
        _modernize(schema)
        return schema

    def _is_right(self, keyword: str, value: object, path: str) -> bool:
        is_right, wanted = _RULES[keyword]
        if is_right(value):
            return True
        if value is None or (self._is_lenient and keyword in ("required", "uniqueItems", "multipleOf")):
            return False  # some languages write null for a field that is not set
        raise wrong(path, f"{keyword} must be {wanted}, and is {_shown(value)}")

    def _read_keyword(self, keyword: str, value: Any, path: str, depth: int) -> Any:
        if keyword in ("properties", "required", "anyOf", "oneOf") and len(value) > limits.MOST_MEMBERS:
            raise past_limit(limits.MOST_MEMBERS, f"members of {keyword}")
        if keyword == "enum":
            self._enum_values += len(value)
            if self._enum_values > limits.MOST_ENUM_VALUES:
                raise past_limit(limits.MOST_ENUM_VALUES, "enum values", "list fewer, or use a pattern")
            if sum(not isinstance(one, str) for one in value) > limits.MOST_MEMBERS:
                raise past_limit(limits.MOST_MEMBERS, "values in an enum that are not strings", "use bounds")
        elif keyword in ("pattern", "patternProperties"):
            for source in [value] if keyword == "pattern" else value:
                self._note_pattern(source, path)
        if keyword in _MAPS:
            return {
                name: child
                if keyword == "dependencies" and _is_names(child)
                else self._read(child, f"{path}/{name}", depth)
                for name, child in value.items()
            }
        if keyword in _ONE or keyword in _LISTS:
            if isinstance(value, list | tuple):
                return [self._read(child, f"{path}/{n}", depth) for n, child in enumerate(value)]
            return self._read(value, path, depth)
        if _RULES[keyword] is _COUNT:
            return int(value)
        return list(value) if isinstance(value, tuple) else value

    def _note_pattern(self, source: str, path: str) -> None:
        if source in self.patterns:
            return
        self.patterns[source] = path
        self._pattern_text += len(source)
        if self._pattern_text > limits.MOST_PATTERN_TEXT:
            raise past_limit(limits.MOST_PATTERN_TEXT, "characters in all its patterns")

    def _check_expansion(self) -> None:
        in_place: dict[int, int | None] = {}
        for schema in self._read_already.values():
            self._count_in_place(schema, in_place, 0)
        self._count_expanded(self.root, {})

    def _count_in_place(self, schema: Subschema, counts: dict[int, int | None], depth: int) -> int:
        """How many subschemas apply to one value. None marks those that are still being counted."""
        if isinstance(schema, bool):
            return 1
        if id(schema) not in counts:
            if depth > limits.MOST_DEPTH:
                raise limits.too_deep()
            counts[id(schema)] = None
            same = [child for keyword, child in children(schema) if keyword in _ABOUT_THE_SAME_VALUE]
            same += [self.targets[schema["$ref"]]] if "$ref" in schema else []
            counts[id(schema)] = 1 + sum(self._count_in_place(child, counts, depth + 1) for child in same)
        if (count := counts[id(schema)]) is None:
            raise SchemaError(
                "the schema's references go round in a circle that describes no value",
                remedy="refer back only from within properties or items",
            )
        if count > limits.MOST_SUBSCHEMAS:
            raise _too_many()
        return count

    def _count_expanded(self, schema: Subschema, known: dict[int, tuple[int, bool]]) -> tuple[int, bool]:
        """How many subschemas there are, and whether any is recursive. A recursive one counts only once."""
        if isinstance(schema, bool):
            return 1, False
        if id(schema) in known:
            return known[id(schema)]
        known[id(schema)] = 1, True
        below = [child for _, child in children(schema)]
        below += [self.targets[schema["$ref"]]] if "$ref" in schema else []
        counted = [self._count_expanded(child, known) for child in below]
        count, is_recursive = 1 + sum(n for n, _ in counted), any(loops for _, loops in counted)
        if count > limits.MOST_SUBSCHEMAS:
            raise _too_many()
        if not is_recursive:
            known[id(schema)] = count, False
        return count, is_recursive


def make_exclusive(schema: Json) -> None:
    """In draft 4, exclusiveMinimum and exclusiveMaximum are switches on the other bounds."""
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)


def _modernize(schema: Json) -> None:
    """Replaces the forms of drafts 4 to 7."""
    make_exclusive(schema)
    rest = schema.pop("additionalItems", None)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if rest is not None:
            schema["items"] = rest
    if dependent := schema.pop("dependencies", None):
        names = {name: {"required": v} if _is_names(v) else v for name, v in dependent.items()}
        schema["dependentSchemas"] = schema.get("dependentSchemas", {}) | names


def _too_many() -> SchemaError:
    return past_limit(limits.MOST_SUBSCHEMAS, "subschemas, with its references expanded")


def _shown(value: object) -> str:
    return shortened(json.dumps(value, ensure_ascii=False), 40)


def _joined(base: str, address: str) -> str:
    try:
        return urljoin(base, address)
    except ValueError:  # not a URL, but still a name
        return address


def _pointed(value: Any, pointer: str) -> Any:
    for step in pointer.split("/")[1:]:
        if isinstance(value, list | tuple):
            value = {str(n): item for n, item in enumerate(value)}
        value = value.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(value, dict) else None
    return value
