"""OpenAI's custom tools, which take free text. To the model, each is a function with one argument."""

import json
from contextlib import suppress

from tritforge.gateway.dialects.base import object_in
from tritforge.runtime.engine import Json

_PARAMETERS = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


def as_function(tool: Json) -> Json:
    """The model is shown the tool's grammar, and is not held to it."""
    description, form = str(tool.get("description") or ""), object_in(tool, "format")
    if (grammar := object_in(form, "grammar") or form).get("definition"):
        description += (
            f"\n\nThe input must match this {grammar.get('syntax')} grammar:\n{grammar['definition']}"
        )
    return {"name": tool.get("name"), "description": description.strip(), "parameters": _PARAMETERS}


def arguments_of(text: str) -> str:
    return json.dumps({"input": text}, ensure_ascii=False)


def input_of(arguments: str) -> str:
    """It is empty for a call that was cut short, of which no part must run."""
    with suppress(ValueError, KeyError):
        return str(json.loads(arguments, strict=False)["input"])
    return ""
