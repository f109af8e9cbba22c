"""Checks values with the `jsonschema` package, in ECMA-262's terms and within a limit of time."""

import json
import math
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, NoReturn

import regex
from jsonschema import Draft202012Validator, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.validators import extend

from tritforge.requests.schemas import patterns
from tritforge.requests.schemas.document import Document, Json, Subschema, is_number, shortened, wrong
from tritforge.requests.schemas.formats import FORMATS
from tritforge.requests.schemas.limits import MOST_PATTERN_PARTS, MOST_SECONDS
from tritforge.requests.schemas.numbers import exact

_Faults = Iterator[ValidationError]
_Keyword = Callable[[Any, Any, Any, Json], _Faults | None]
_current: ContextVar["Checker"] = ContextVar("checker")
_deadline: ContextVar[float] = ContextVar("deadline")


class Checker:
    def __init__(self, document: Document) -> None:
        self.document = document
        self._validator = _Validator(document.root)
        self._enums: dict[int, set[Hashable]] = {}
        self._compiled = _compile_all(document.patterns)

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Checks run inside this. They raise TimeoutError once they have used up their time."""
        checker, deadline = _current.set(self), _deadline.set(time.thread_time() + MOST_SECONDS)
        try:
            yield
        finally:
            _current.reset(checker)
            _deadline.reset(deadline)

    def fault(self, text: str) -> str | None:
        try:
            with self.timed():
                value = json.loads(text, parse_constant=_refuse)
                first = next(self._validator.iter_errors(value), None)
                error = best_match([first]) if first else None
        except TimeoutError:
            return "the answer takes too long to check against the schema"
        except RecursionError:
            return "the answer is nested too deeply to check against the schema"
        except ValueError as unread:
            return f"the answer is not JSON ({shortened(str(unread))})"
        if error is None:
            return None
        return f"the answer breaks the schema at {shortened(error.json_path, 60)}: {shortened(error.message)}"

    def accepts(self, schema: Subschema, value: object) -> bool:
        return _accepts(self._validator, schema, value)

    def matches(self, pattern: str, text: str) -> bool:
        compiled = self._compiled.get(pattern) or _format_pattern(pattern)
        return bool(compiled.search(text, timeout=seconds_left(), concurrent=True))

    def is_listed(self, value: object, enum: list[object]) -> bool:
        if id(enum) not in self._enums:
            self._enums[id(enum)] = set(map(identity, enum))
        return identity(value) in self._enums[id(enum)]


def _compile_all(places: dict[str, str]) -> "dict[str, regex.Pattern[str]]":
    compiled, cost = {}, 0
    for source, path in places.items():
        try:
            pattern = patterns.parse(source)
            if (cost := cost + pattern.cost) > MOST_PATTERN_PARTS:
                raise patterns.too_many_parts()
            compiled[source] = regex.compile(pattern.for_python, cache_pattern=False)
        except (patterns.InvalidPattern, regex.error) as error:
            raise wrong(path, shortened(str(getattr(error, "msg", error))), "correct the pattern") from None
    return compiled


@cache
def _format_pattern(source: str) -> "regex.Pattern[str]":
    return regex.compile(patterns.parse(source).for_python)


def seconds_left() -> float:
    if (left := _deadline.get() - time.thread_time()) <= 0:
        raise TimeoutError
    return left


def identity(value: object) -> Hashable:
    """Equal for values that JSON Schema calls equal: 1 and 1.0 are, but 1 and true are not."""
    if isinstance(value, dict):
        return frozenset((key, identity(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return "array", *map(identity, value)
    return isinstance(value, bool), value


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is no JSON value")


def _accepts(validator: Any, schema: Subschema, value: object) -> bool:
    return next(validator.descend(value, schema), None) is None


def _reference(validator: Any, name: str, value: object, schema: Json) -> _Faults:
    yield from validator.descend(value, _current.get().document.targets[name])


def _enum(validator: Any, enum: list[object], value: object, schema: Json) -> _Faults:
    if not _current.get().is_listed(value, enum):
        yield ValidationError(f"{value!r} is not one of {enum[:5]!r}{' and more' if enum[5:] else ''}")


def _multiple_of(validator: Any, step: float, value: Any, schema: Json) -> _Faults:
    if is_number(value) and (abs(value) == math.inf or exact(value) % exact(step)):
        yield ValidationError(f"{value} is not a multiple of {step}")


def _pattern(validator: Any, pattern: str, value: object, schema: Json) -> _Faults:
    if isinstance(value, str) and not _current.get().matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern}")


def _format(validator: Any, name: str, value: object, schema: Json) -> _Faults:
    pattern = FORMATS[name].checked if name in FORMATS else None
    if pattern and isinstance(value, str) and not _current.get().matches(pattern, value):
        yield ValidationError(f"{value!r} does not have the format {name}")


def _unique_items(validator: Any, is_wanted: bool, value: object, schema: Json) -> _Faults:
    if is_wanted and isinstance(value, list) and len(set(map(identity, value))) < len(value):
        yield ValidationError("the items are not all different")


def _pattern_properties(validator: Any, by_pattern: Json, value: object, schema: Json) -> _Faults:
    for key, item in value.items() if isinstance(value, dict) else ():
        for pattern, subschema in by_pattern.items():
            if _current.get().matches(pattern, key):
                yield from validator.descend(item, subschema, path=key)


def _is_declared(key: str, schema: Json) -> bool:
    by_pattern = schema.get("patternProperties", ())
    return key in schema.get("properties", ()) or any(_current.get().matches(p, key) for p in by_pattern)


def _other_property(validator: Any, subschema: Subschema, key: str, item: object) -> _Faults:
    if subschema is False:
        yield ValidationError(f"the property {key!r} is not allowed")
    else:
        yield from validator.descend(item, subschema, path=key)


def _additional_properties(validator: Any, subschema: Subschema, value: object, schema: Json) -> _Faults:
    for key, item in value.items() if isinstance(value, dict) else ():
        if not _is_declared(key, schema):
            yield from _other_property(validator, subschema, key, item)


def _applied(validator: Any, schema: Json, value: Any) -> Iterator[Json]:
    """The schema, and each subschema that applies to this same value and accepts it."""
    yield schema
    found = [*schema.get("allOf", ()), *schema.get("anyOf", ()), *schema.get("oneOf", ())]
    if "$ref" in schema:
        found.append(_current.get().document.targets[schema["$ref"]])
    if "if" in schema:
        found += [schema["if"], schema.get("then" if _accepts(validator, schema["if"], value) else "else")]
    if isinstance(value, dict):
        found += [subschema for key, subschema in schema.get("dependentSchemas", {}).items() if key in value]
    for subschema in found:
        if isinstance(subschema, dict) and _accepts(validator, subschema, value):
            yield from _applied(validator, subschema, value)


def _unevaluated_properties(validator: Any, subschema: Subschema, value: object, schema: Json) -> _Faults:
    if not isinstance(value, dict):
        return
    applied = list(_applied(validator, schema, value))
    if "additionalProperties" in schema or any(
        part.keys() & {"additionalProperties", "unevaluatedProperties"} for part in applied[1:]
    ):
        return
    for key, item in value.items():
        if not any(_is_declared(key, part) for part in applied):
            yield from _other_property(validator, subschema, key, item)


def _unevaluated_items(validator: Any, subschema: Subschema, value: object, schema: Json) -> _Faults:
    if not isinstance(value, list):
        return
    applied = list(_applied(validator, schema, value))
    if "items" in schema or any(part.keys() & {"items", "unevaluatedItems"} for part in applied[1:]):
        return
    for index in range(max(len(part.get("prefixItems", ())) for part in applied), len(value)):
        if not any(_accepts(validator, part.get("contains", False), value[index]) for part in applied):
            yield from validator.descend(value[index], subschema, path=index)


def _with_deadline(keyword: _Keyword) -> _Keyword:
    def check(validator: Any, setting: Any, value: Any, schema: Json) -> _Faults | None:
        seconds_left()
        return keyword(validator, setting, value, schema)

    return check


# The package's own versions would fetch references, divide floats, take quadratic time, or match with `re`,
# which cannot be stopped.
_KEYWORDS: dict[str, _Keyword] = {
    **Draft202012Validator.VALIDATORS,
    "$ref": _reference,
    "additionalProperties": _additional_properties,
    "enum": _enum,
    "format": _format,
    "multipleOf": _multiple_of,
    "pattern": _pattern,
    "patternProperties": _pattern_properties,
    "unevaluatedItems": _unevaluated_items,
    "unevaluatedProperties": _unevaluated_properties,
    "uniqueItems": _unique_items,
}
_TIMED = {name: _with_deadline(check) for name, check in _KEYWORDS.items()}
_Validator = extend(Draft202012Validator, _TIMED)  # type: ignore[no-untyped-call]
