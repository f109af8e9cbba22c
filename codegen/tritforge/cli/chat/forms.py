"""`--schema` and `--choices`, which hold every answer to a form."""

from argparse import ArgumentParser, ArgumentTypeError

from tritforge.cli import engine_flags, options
from tritforge.errors import ModelError
from tritforge.formats.jsonfile import parse_json

_MOST_SCHEMA_BYTES = 1 << 20


def _choices(word: str) -> list[str]:
    found = [choice.strip() for choice in engine_flags.text(word).split(",")]
    if not all(found) or not all(map(str.isprintable, found)):
        raise ArgumentTypeError(f"expected answers with commas between them, such as yes,no; found {word!r}")
    return found


def schema_file(word: str) -> dict[str, object]:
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


def add_forms(parser: ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--schema", type=schema_file, metavar="FILE", help="answer with JSON of this JSON schema"
    )
    group.add_argument("--choices", type=_choices, metavar="A,B,...", help="answer with one of these")
