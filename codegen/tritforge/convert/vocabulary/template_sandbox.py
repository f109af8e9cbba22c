"""Renders a chat template as transformers does. A request comes as JSON, and the answer leaves as JSON.

Jinja's sandbox limits what a template may touch, but neither its time nor its memory. So this is a program
of its own, and it imports nothing of tritforge, to start quickly.
"""

import json
import sys
from contextlib import suppress
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

MAX_MEMORY_BYTES = 1 << 30
MAX_PROMPT_LENGTH = 1 << 20


class _Generation(Extension):
    """{% generation %} marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def answer(source: str, contexts: list[dict[str, Any]]) -> dict[str, Any]:
    """Either a `fault`, or the `names` that the template reads and a `text` or `fault` for each context."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals |= {"raise_exception": _raise, "strftime_now": datetime.now().strftime}
    try:
        tree = environment.parse(source)
        names = sorted({name.name for name in tree.find_all(nodes.Name) if name.ctx == "load"})
        template = environment.from_string(tree)
    except TemplateSyntaxError as error:
        return {"fault": f"has a syntax error on line {error.lineno} ({_reason(error)})"}
    except Exception as error:  # such as Python's own limits on nesting
        return {"fault": f"cannot be compiled ({_reason(error)})"}

    def rendered(context: dict[str, Any]) -> dict[str, str]:
        try:
            text = template.render(context)
            if len(text.encode()) > MAX_PROMPT_LENGTH:
                raise TemplateError(f"it writes more than {MAX_PROMPT_LENGTH:,} bytes")
        except Exception as error:  # whatever the template's own expressions raise
            return {"fault": f"fails on a sample conversation ({_reason(error)})"}
        return {"text": text}

    return {"names": names, "results": [rendered(context) for context in contexts]}


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes HTML and sorts keys."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


def _reason(error: Exception) -> str:
    printable = "".join(c if c.isprintable() else " " for c in str(error)[:200])
    return " ".join(printable.split()).rstrip(".") or type(error).__name__


if __name__ == "__main__":
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):  # it is lower already, or the system has no such limit
            resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    json.dump(answer(**json.load(sys.stdin)), sys.stdout)
