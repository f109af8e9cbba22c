"""What can be wrong with a request, or with its answer."""

from typing import NoReturn

from tritforge.errors import EngineError, ModelError


class RequestError(ModelError, EngineError):
    """A request is wrong, or asks for what this model would not do. Nothing was evaluated."""


class TooLongError(EngineError):
    """The input does not fit the context. Nothing was evaluated."""

    def __init__(self, tokens: int, context: int, *, remedy: str, at_least: bool = False) -> None:
        count = f"at least {tokens}" if at_least else tokens
        super().__init__(f"the input takes {count} tokens and the context holds {context}", remedy=remedy)
        self.tokens, self.context, self.at_least = tokens, context, at_least


class AnswerError(EngineError):
    """The model's answer does not have the form that the request asked for."""


def unsupported(what: str, remedy: str = "leave it out") -> NoReturn:
    raise RequestError(f"{what} is not supported", remedy=remedy)


def expected(name: str, what: str, found: object) -> NoReturn:
    kind = repr(found) if found is None or isinstance(found, int | float) else type(found).__name__
    raise RequestError(f"'{name}' cannot be {kind[:40]}", remedy=f"give {what}")
