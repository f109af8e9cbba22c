"""`--schema` and `--choices`, which hold every answer to a form."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator

from tritforge.cli import engine_arguments, options
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import Header
from tritforge.formats.jsonfile import parse_json
from tritforge.runtime.answers import one_of

_MOST_SCHEMA_BYTES = 1 << 20
_NEVER_ENFORCED = {
    *(
        "contains",
        "dependentRequired",
        "dependentSchemas",
        "if",
        "maxProperties",
        "minProperties",
        "multipleOf",
    ),
    *("not", "patternProperties", "propertyNames", "uniqueItems"),
}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}


def unenforced(schema: object) -> Iterator[str]:
    """The keywords that llama.cpp's grammars pass over in silence."""
    if isinstance(schema, list):
        for member in schema:
            yield from unenforced(member)
    elif isinstance(schema, dict):
        yield from _NEVER_ENFORCED & schema.keys()
        yield from _BOUNDS & schema.keys() if schema.get("type") != "integer" else ()
        pattern = str(schema.get("pattern", "^$"))
        yield from ["pattern without ^ and $"] * (pattern[:1] + pattern[-1:] != "^$")
        for key, value in schema.items():
            if key in ("properties", "$defs", "definitions") and isinstance(value, dict):
                yield from unenforced(list(value.values()))
            elif key not in ("const", "default", "enum", "examples"):
                yield from unenforced(value)


def _choices(word: str) -> list[str]:
    found = [choice.strip() for choice in engine_arguments.text(word).split(",")]
    if not all(found) or not all(map(str.isprintable, found)):
        raise ArgumentTypeError(f"expected answers with commas between them, such as yes,no; found {word!r}")
    return found


def _schema(word: str) -> dict[str, object]:
    try:
        with (path := options.path(word)).open("rb") as file:
            data = file.read(_MOST_SCHEMA_BYTES + 1)
        if len(data) > _MOST_SCHEMA_BYTES:
            raise ArgumentTypeError(f"{path} is over the limit of {_MOST_SCHEMA_BYTES >> 20} MB")
        return parse_json(data, path)
    except OSError as error:
        raise ArgumentTypeError(f"cannot read {word[:80]} ({error.strerror})") from None
    except ModelError as error:
        raise ArgumentTypeError(error.cause) from None


def add_constraints(parser: ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--schema", type=_schema, metavar="FILE", help="answer with JSON of this JSON schema")
    group.add_argument("--choices", type=_choices, metavar="A,B,...", help="answer with one of these")


def request_fields(args: Namespace, model: Header, chat: bool) -> tuple[dict[str, object], bool]:
    """Those that constrain an answer, and whether it then comes as a JSON string."""
    if args.choices and chat and "think" in str(model.metadata.get("tokenizer.chat_template", "")):
        return {"json_schema": {"enum": args.choices}}, True  # a grammar would leave no room for reasoning
    if args.choices:
        return {"grammar": one_of(args.choices)}, False
    return ({} if args.schema is None else {"json_schema": args.schema}), False
