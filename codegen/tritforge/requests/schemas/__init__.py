"""JSON schemas: rewritten so that llama.cpp can enforce them, and used to check each finished answer.

The modules that do the work are imported on first use, since most runs have no schema.
"""

from typing import Any

from tritforge.requests.schemas.limits import SchemaError, too_deep

__all__ = ["Schema", "SchemaError", "tool_parameters"]


class Schema:
    """A schema that answers must match. Any thread may use it."""

    def __init__(self, given: object) -> None:
        from tritforge.requests.schemas import checking, document, rewriting

        try:
            self._checker = checking.Checker(document.Document(given))
            self.for_engine: dict[str, Any] = rewriting.for_engine(self._checker)
        except RecursionError:
            raise too_deep() from None

    def fault(self, text: str) -> str | None:
        """Why a finished answer is not JSON or breaks the schema, in one line. None if it is sound."""
        return self._checker.fault(text)


def tool_parameters(
    given: object, defined: dict[str, str] | None = None, *, lists_arguments: bool = False
) -> dict[str, Any]:
    """A tool's parameters as llama.cpp needs them, which is `given` itself if they need no change.

    llama.cpp confuses the definitions of two tools if they share a name. To keep them apart, pass one new
    dict as `defined` for all the tools of a request. With `lists_arguments`, the properties of a union's
    members become the root's own.
    """
    from tritforge.requests.schemas import document, tools

    try:
        return tools.mended(
            document.Document(given, is_lenient=True), {} if defined is None else defined, lists_arguments
        )
    except RecursionError:
        raise too_deep() from None
