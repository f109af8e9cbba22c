"""JSON schemas: rewritten so that llama.cpp can enforce them, and used to check each finished answer."""

import json
from typing import Any

from tritforge.errors import ModelError

__all__ = ["Schema", "SchemaError", "tool_parameters"]


class SchemaError(ModelError):
    """A schema is wrong, or past a limit."""


class Schema:
    """A schema that an answer must match."""

    def __init__(self, given: object) -> None:
        from jsonschema import Draft202012Validator
        from referencing import Registry

        self.for_engine = tool_parameters(given)
        self._validator = Draft202012Validator(self.for_engine, registry=Registry())

    def fault(self, text: str) -> str | None:
        """Says why a finished answer is not JSON or breaks the schema."""
        try:
            value = json.loads(text)
        except ValueError as error:
            return f"the answer is not JSON ({error})"
        broken = next(self._validator.iter_errors(value), None)
        return f"the answer breaks the schema at {broken.json_path}: {broken.message}" if broken else None


def tool_parameters(given: object) -> dict[str, Any]:
    """A tool's parameters, in a form that llama.cpp takes."""
    if given is True:
        return {}
    if not isinstance(given, dict):
        raise SchemaError("the schema is not a JSON object", remedy="correct the schema")
    return given
