"""Conversations in files, as JSON lists of messages in OpenAI's form. Every field of a message is kept."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

from tritforge.errors import EngineError
from tritforge.host.files import file_sha256, replacing
from tritforge.runtime.engine import Json

_MOST_BYTES = 256 << 20  # about a hundred photos
_ROLES = ("system", "developer", "user", "assistant", "tool")


class SavedChats:
    """The files of one chat. It replaces unasked only what it has itself read or written."""

    def __init__(self) -> None:
        self._known: dict[Path, str] = {}  # each file's hash

    def load(self, path: Path) -> list[Json]:
        messages = _read(path)
        self._known[path.resolve()] = file_sha256(path)
        return messages

    def save(self, path: Path, messages: Sequence[Json]) -> None:
        if not messages:
            raise EngineError("there is nothing to save", remedy="ask something first, or use /load")
        data = (json.dumps(messages, indent=2, ensure_ascii=False) + "\n").encode()
        if len(data) > _MOST_BYTES:
            raise EngineError(
                f"the chat is over {_MOST_BYTES >> 20} MB, and could not be loaded again",
                remedy="save sooner, and go on after /clear",
            )
        target = path.resolve()  # a link stays a link
        if target.exists():
            self._check_replacing(path, target)
        with replacing(target) as partial:
            partial.touch()
            if target.exists():
                shutil.copymode(target, partial)
            partial.write_bytes(data)
            self._known[target] = file_sha256(partial)

    def _check_replacing(self, path: Path, target: Path) -> None:
        try:
            _read(path)
        except EngineError:
            raise EngineError(
                f"{path} is not a saved chat, and would be overwritten", remedy="give another name"
            ) from None
        known, self._known[target] = self._known.get(target), file_sha256(target)
        if known != self._known[target]:
            cause = f"{path} has changed since this chat used it" if known else f"{path} exists"
            raise EngineError(cause, remedy="give the same command again to replace it")


def _read(path: Path) -> list[Json]:
    def fault(cause: str, remedy: str) -> EngineError:
        return EngineError(f"{path} is not a saved chat: {cause}", remedy=remedy)

    if path.stat().st_size > _MOST_BYTES or not path.is_file():
        raise fault(f"it is no file of under {_MOST_BYTES >> 20} MB", "give another")
    try:
        messages = json.loads(path.read_bytes())
        json.dumps(messages, ensure_ascii=False, allow_nan=False).encode()  # as it will be sent and saved
    except (ValueError, RecursionError) as error:
        raise fault(f"it is not valid JSON ({error})", "correct it there") from None
    if not isinstance(messages, list):
        raise fault("it holds no list of messages", "give a file that /save wrote")
    for number, message in enumerate(messages, 1):
        if not _is_message(message):
            raise fault(
                f"message {number} lacks a role or text",
                f"give each one of the roles {', '.join(_ROLES)}, and text or pictures as its content",
            )
    return [message | {"role": message["role"].lower()} for message in messages]


def _is_message(message: object) -> bool:
    match message:
        case {"role": str(role), "content": str()} | {"role": str(role), "tool_calls": [_, *_]}:
            return role.lower() in _ROLES
        case {"role": str(role), "content": [*parts]}:
            return all(map(_is_part, parts)) and role.lower() in _ROLES
    return False


def _is_part(part: object) -> bool:
    match part:
        case {"text": str()} | {"type": "image_url", "image_url": {"url": str()}}:
            return True
    return False
