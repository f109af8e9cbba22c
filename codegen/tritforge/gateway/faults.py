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
    def __init__(self, status: int, message: str, **more: object) -> None:
        super().__init__(message)
        self.status = status
        self.said: Json = {"code": status, "message": message}
        """In llama.cpp's form, which is OpenAI's."""
        self.said |= {"type": _TYPES.get(status, "invalid_request_error")} | more

    @classmethod
    def from_engine(cls, said: Json) -> "HttpError":
        more = {key: value for key, value in said.items() if key not in ("code", "message")}
        return cls(said["code"], RefusedError(said).cause, **more)

    @classmethod
    def of(cls, error: "TritforgeError | HttpError") -> "HttpError":
        if isinstance(error, HttpError):
            return error
        message = f"{error.cause}; {error.remedy}"  # without the path of a log
        if isinstance(error, TooLongError):
            return cls(400, message, type=TOO_LONG, n_prompt_tokens=error.tokens, n_ctx=error.context)
        if isinstance(error, AnswerError):
            return cls(422, message)
        return cls(400 if isinstance(error, RequestError) else 503, message)
