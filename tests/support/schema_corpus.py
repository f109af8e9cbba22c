"""Schemas that must be enforced while generating, and a check that shares no code with tritforge's."""

import datetime
import enum
import ipaddress
import json
import re
import uuid
from decimal import Decimal
from typing import Annotated, Literal

import jsonschema
import pydantic
from pydantic import BaseModel, Field


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def text(**keywords):
    return {"type": "string", **keywords}


def integer(**keywords):
    return {"type": "integer", **keywords}


def number(**keywords):
    return {"type": "number", **keywords}


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    tag: str = Field(pattern=r"^[A-Z]\d+$", max_length=4)


class Owner(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    colour: Colour = Field(description="of the lead")
    score: float = Field(gt=0, lt=1)
    place: tuple[bool, Colour]
    counts: dict[Colour, bool]
    born: datetime.date | None
    friend: "Owner | None" = None


BIT = {"type": "boolean"}
ZOD_EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
)
PATTERNS = [
    r"^\d{4}$",
    r"^\w{3}$",
    r"^[^a-z]{5}$",
    r"^a+?b$",
    r"^\s\S\D\W.$",
    r'^["\\\n]{3}\x01$',
    r"^(?:ab\.+|(?<n>é|ü){2})[\]^-]$",
    r"^(a|)*(b?c?){2,3}$",
    r"^\+?[1-9]\d{1,3}(\/\d)?$",
    r"^cat|dog$",
    r"\d\d",
    r"^$",
]
FORMATS = [
    "date",
    "time",
    "date-time",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "uri",
    "uuid",
    "uuid4",
]

ENFORCED = {
    **{f"pattern {pattern}": text(pattern=pattern) for pattern in PATTERNS},
    **{f"format {name}": text(format=name) for name in FORMATS},
    "pattern with lengths": text(pattern="^[a-z]+@[a-z]+$", minLength=5, maxLength=7),
    "open pattern with lengths": text(pattern="[A-Z]{2}", maxLength=4),
    "required but not listed": {"type": "object", "properties": {"a": BIT}, "required": ["a", "b"]},
    "required with typed others": {"type": "object", "required": ["b"], "additionalProperties": BIT},
    "beside anyOf": {**record(a=BIT), "anyOf": [record(b=BIT), record(c={"type": "null"})]},
    "beside oneOf": {
        "type": "object",
        "properties": {"a": BIT, "b": BIT},
        "oneOf": [{"required": ["a"]}, {"required": ["b"]}],
    },
    "beside $ref": {"$ref": "#/$defs/n", "maximum": 12, "$defs": {"n": integer(minimum=10)}},
    "allOf": {"allOf": [record(a=integer(minimum=3)), {"properties": {"a": {"maximum": 5}, "b": BIT}}]},
    "enum beside a type": {"enum": ["a", 1, None, "long"], "type": "string", "maxLength": 1},
    "large enum": {"enum": [f'w"{n * 7}é' for n in range(3000)] + [None]},
    "multiples": record(a=integer(multipleOf=5), b=integer(multipleOf=7, minimum=20, maximum=90)),
    "decimal multiples": record(a=number(multipleOf=0.01, minimum=0, maximum=3), b=number(multipleOf=0.25)),
    "bounded numbers": record(a=number(minimum=0, maximum=1), b=number(exclusiveMinimum=-2.5, maximum=-2)),
    "far numbers": record(a=number(minimum=1000), b=number(minimum=1e-7, maximum=2e-7)),
    "one bound": record(
        a=integer(minimum=105), b=integer(maximum=-5), c=integer(minimum=2, exclusiveMinimum=7)
    ),
    "huge bounds": record(
        a=integer(minimum=0, maximum=1e20), b=integer(minimum=1e20), c=text(minLength=1, maxLength=1e20)
    ),
    "the root again": {"type": "object", "properties": {"next": {"$ref": "#"}}},
    "true": True,
    "true within": record(value=True, list={"type": "array", "items": True, "maxItems": 1}),
    "false within": {"properties": {"a": False, "b": {"type": "array", "items": False}}, "required": ["b"]},
    "awkward names": {
        **record(
            **{"": {"$ref": "#/$defs/a_b"}, "x]": {"$ref": "#/$defs/a-b"}, '"': {"$ref": "#/$defs/a~1b"}}
        ),
        "additionalProperties": BIT,
        "$defs": {"a_b": {"const": 1}, "a-b": {"const": 2}, "a/b": {"const": 3}},
    },
    "tuple": {"type": "array", "prefixItems": [BIT, {"const": 1}], "items": {"type": "null"}, "minItems": 1},
    "many items": {"type": "array", "items": BIT, "maxItems": 1990},
    "if": {
        **record(kind={"enum": ["a", "b"]}, n=integer(minimum=0, maximum=9)),
        "if": {"properties": {"kind": {"const": "a"}}},
        "then": {"properties": {"n": {"maximum": 2}}},
        "else": {"properties": {"n": {"minimum": 7, "not": {"const": 8}}}},
    },
    "dependent": {"properties": {"a": BIT, "b": BIT}, "dependentRequired": {"a": ["b"]}, "minProperties": 1},
    "draft 4": {
        "$schema": "http://json-schema.org/draft-04/schema#",
        **record(
            a=integer(minimum=0, exclusiveMinimum=True, maximum=2),
            b={"type": "array", "items": [BIT, {"$ref": "#/properties/a"}], "additionalItems": False},
        ),
    },
    "pydantic": Owner.model_json_schema(),
    "zod": {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **record(
            mail=text(format="email", pattern=ZOD_EMAIL),
            count=integer(exclusiveMinimum=0, maximum=9007199254740991),
            file={"anyOf": [text(pattern=r".*\.txt$", maxLength=8), {"type": "null"}]},
            flags={"type": "object", "propertyNames": text(enum=["x", "y"]), "additionalProperties": BIT},
        ),
        "additionalProperties": False,
    },
}

_READERS = {
    "date": datetime.date.fromisoformat,
    "time": pydantic.TypeAdapter(datetime.time).validate_python,
    "date-time": pydantic.TypeAdapter(pydantic.AwareDatetime).validate_python,
    "duration": pydantic.TypeAdapter(datetime.timedelta).validate_python,
    "email": re.compile(ZOD_EMAIL.replace("[A-Za-z0-9_+-]@", "@")).match,
    "hostname": lambda name: all(re.fullmatch(r"(?!-)[A-Za-z0-9-]{1,63}(?<!-)", s) for s in name.split(".")),
    "ipv4": ipaddress.IPv4Address,
    "ipv6": ipaddress.IPv6Address,
    "uri": pydantic.TypeAdapter(pydantic.AnyUrl).validate_python,
    "uuid": uuid.UUID,
    "uuid4": lambda name: uuid.UUID(name).version == 4,
}
_FORMATS = jsonschema.FormatChecker(())
for _name, _read in _READERS.items():
    _FORMATS.checks(_name, ValueError)(
        lambda v, read=_read: not isinstance(v, str) or (read(v) is not None and read(v) is not False)
    )


def _decimal(digits):
    value = Decimal(digits)
    return int(value) if value.adjusted() < 30 and value == value.to_integral_value() else value


def _pattern(validator, pattern, value, schema):
    in_python = pattern.replace("(?<n>", "(?P<n>").replace(r"\s", r"(?u:[\s\ufeff])")
    if isinstance(value, str) and not re.search(in_python, value, re.ASCII):
        yield jsonschema.ValidationError(f"{value!r} does not match {pattern}")


def faults(schema, answer):
    """What the stock jsonschema package finds wrong, with exact decimals and other libraries' formats."""
    schema = json.loads(json.dumps(schema), parse_float=_decimal)
    draft = jsonschema.validators.extend(jsonschema.validators.validator_for(schema), {"pattern": _pattern})
    validator = draft(schema, format_checker=_FORMATS)
    try:
        value = json.loads(answer, parse_float=_decimal)
    except ValueError as error:
        return [str(error)]
    return [error.message for error in validator.iter_errors(value)]
