"""Where in a chat's text a later prompt is likely to part from it. The engine knows where the turns begin."""

from collections.abc import Sequence

from tritforge.requests.request import Request
from tritforge.runtime.engine import Json

_MOST_TEXTS = 8
_QUOTED = 256  # characters by which the engine finds a place
_DOCUMENT = 1024  # characters that are worth a state of their own


def prefix_marks(request: Request) -> list[Json]:
    """For the engine's field of that name."""
    messages = request.messages or ()
    questions = [message for message in messages if message["role"] == "user"]
    shared = request.shared or (_documents(_texts(questions[-1])) if questions else ())
    marks: list[Json] = [{"after": text.strip()[-_QUOTED:]} for text in shared[-_MOST_TEXTS:] if text.strip()]
    if marks and request.rest_is_used_once:
        marks[-1] = {"after": shared[-1][-_QUOTED:], "last": True}
    elif questions and request.rest_is_used_once:
        marks = [{"before": "".join(_texts(questions[-1])).strip()[:_QUOTED], "last": True}]
    if request.tools and messages and messages[0]["role"] in ("system", "developer"):  # which may follow them
        marks += [{"before": text.strip()[:_QUOTED]} for text in _texts(messages[0])[:1] if text.strip()]
    return marks


def _texts(message: Json) -> list[str]:
    content = message.get("content")
    parts = content if isinstance(content, list) else [{"text": content}]
    return [part["text"] for part in parts if isinstance(part, dict) and isinstance(part.get("text"), str)]


def _documents(texts: Sequence[str]) -> list[str]:
    """A question usually follows its document, as a part of its own or as the last paragraph."""
    before_question = texts[:-1] or [text.rstrip().rpartition("\n\n")[0] for text in texts]
    return [text for text in before_question if len(text) >= _DOCUMENT]
