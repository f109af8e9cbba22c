"""How large a schema may be. llama.cpp takes seconds or fails on larger ones, while other clients wait."""

import math

from tritforge.errors import ModelError

MOST_BYTES = 1 << 20
MOST_VALUES = 50_000  # JSON values of any kind
MOST_SUBSCHEMAS = 10_000  # with each reference expanded
MOST_DEPTH = 100  # of JSON, of subschemas through references, and of a pattern's groups
MOST_ENUM_VALUES = 5_000
MOST_MEMBERS = 2_000  # of one list of properties, of alternatives, or of values that are no strings
MOST_PATH_LENGTH = 2_000  # llama.cpp names each rule after all the keys above it
MOST_OPTIONAL = 200  # properties of one object; llama.cpp chains a rule for each, and stops at 256
MOST_PATTERN_LENGTH = 4_000
MOST_PATTERN_TEXT = 20_000  # of all patterns together
MOST_PATTERNS = 250  # llama.cpp copies its whole grammar for each
MOST_REPEATS = 1_990  # llama.cpp makes a rule for each, and stops at 2,000 with those around them
MOST_PATTERN_PARTS = 30_000  # characters and ranges of all patterns, with their least counts multiplied out
MOST_RULES = 100_000  # the sum of all repetition counts and listed values
MOST_SECONDS = 1.0  # of CPU time, to rewrite a schema or to check an answer


class SchemaError(ModelError):
    """A schema is wrong, or past a limit."""


def past_limit(limit: int, what: str, remedy: str = "make the schema smaller") -> SchemaError:
    return SchemaError(f"the schema is over the limit of {limit:,} {what}", remedy=remedy)


def too_deep() -> SchemaError:
    return past_limit(MOST_DEPTH, "levels of nesting", "make the schema flatter")


def too_intricate() -> SchemaError:
    return SchemaError("the schema takes too long to prepare", remedy="make it simpler")


def check_rewritten(schema: object) -> None:
    """Merging copies what references point to, and numbers become lists."""
    check_size(schema, scale=3)


def too_many_optional() -> SchemaError:
    return past_limit(MOST_OPTIONAL, "optional properties in one object", "require or group some of them")


def check_least(keyword: str, count: int) -> None:
    if count > MOST_REPEATS:
        raise past_limit(MOST_REPEATS, f"for {keyword}", "lower it")


def check_grammar(rules: int, patterns: int) -> None:
    if rules > MOST_RULES:
        raise past_limit(MOST_RULES, "counted repetitions and listed values", "drop some of its bounds")
    if patterns > MOST_PATTERNS:
        raise past_limit(MOST_PATTERNS, "patterns")


def check_size(given: object, *, scale: int = 1) -> None:
    """Refuses what is too large, or is not JSON. It stops at the limit, however much there is beyond it."""
    level, values, size = [given], 0, 0
    for _ in range(scale * MOST_DEPTH + 1):
        below: list[object] = []
        for value in level:
            if isinstance(value, str):
                size += len(value) + 2
                if not value.isascii() and size <= MOST_BYTES:
                    _check_text(value)
            elif isinstance(value, dict | list | tuple):
                values += len(value)
                if values > scale * MOST_VALUES:
                    raise past_limit(MOST_VALUES, "JSON values")
                if isinstance(value, dict):
                    if not all(isinstance(key, str) for key in value):
                        raise _not_json("a key that is not a string")
                    below += value.values()
                below += value
            elif isinstance(value, float) and not math.isfinite(value):
                raise _not_json(str(value))
            elif isinstance(value, int) and value.bit_length() > 1023:
                raise _not_json("a number of more than 307 digits")
            elif value is not None and not isinstance(value, int | float):
                raise _not_json(f"a Python {type(value).__name__}")
        if size > scale * MOST_BYTES:
            raise past_limit(MOST_BYTES, "characters")
        if not (level := below):
            return
    raise too_deep()


def _check_text(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise _not_json("half of a surrogate pair") from None


def _not_json(what: str) -> SchemaError:
    return SchemaError(f"the schema holds {what}", remedy="use only values that JSON can carry")
