"""Why a request gets no answer, before a dialect puts it in its own form."""

from tritforge.errors import TritforgeError
from tritforge.requests.errors import AnswerError, RequestError, TooLongError
from tritforge.runtime.engine import Json, RefusedError

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    422: "invalid_answer_error",
    500: "server_error",
    503: "unavailable_error",
}
TOO_LONG = "exceed_context_size_error"


class HttpError(Exception):
    def __init__(self, status: int, cause: str, *, remedy: str = "", **more: object) -> None:
        super().__init__(message := f"{cause}; {remedy}" if remedy else cause)
        self.status, self.cause, self.remedy = status, cause, remedy
        self.said: Json = {"code": status, "message": message}
        """In llama.cpp's form, which is OpenAI's."""
        self.said |= {"type": _TYPES.get(status, "invalid_request_error")} | more

    @classmethod
    def from_engine(cls, said: Json) -> "HttpError":
        more = {key: value for key, value in said.items() if key not in ("code", "message")}
        return cls(said["code"], RefusedError.of(said).cause, **more)

    @classmethod
    def of(cls, error: "TritforgeError | HttpError") -> "HttpError":
        if isinstance(error, HttpError):
            return error
        cause, remedy = error.cause, error.remedy  # without the path of a log
        if isinstance(error, TooLongError):
            sizes = {"n_prompt_tokens": error.tokens, "n_ctx": error.context, "at_least": error.at_least}
            return cls(400, cause, remedy=remedy, type=TOO_LONG, **sizes)
        if isinstance(error, AnswerError):
            return cls(422, cause, remedy=remedy)
        return cls(400 if isinstance(error, RequestError) else 503, cause, remedy=remedy)
