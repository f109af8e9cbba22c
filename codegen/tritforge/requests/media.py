"""The pictures, files and sounds of one request. Each must be in the request itself: nothing is fetched."""

import base64
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, NoReturn

from tritforge.requests import documents
from tritforge.requests.errors import RequestError, TooLongError, unsupported
from tritforge.requests.pictures import Picture, kind_of
from tritforge.runtime.engine import Json
from tritforge.runtime.run import Run

_OTHER_MEDIA = {"input_audio": "audio", "input_video": "video", "video_url": "video"}
_MEDIA_FIELDS = ("image", "image_url", *_OTHER_MEDIA)  # "image" is in a text to rerank
_LINK = re.compile(r"http|(?!data:)[a-z][a-z0-9+.-]{0,30}:", re.IGNORECASE)  # llama.cpp fetches any "http..."
_DATA_URL = re.compile(r"\Adata:[^,]{0,200},", re.IGNORECASE)
_MOST_PICTURE_BYTES = 84 << 20  # the engine reads requests of up to 100 MB


class MediaReader:
    def __init__(self, run: Run, senses: Callable[[], Collection[str]]) -> None:
        """`senses` are the kinds of media that the engine says it takes."""
        self._run, self._senses, self._tokens, self._bytes = run, senses, 0, 0

    def parts(self, part: Any) -> list[Any]:
        """What the engine is sent for a part of a message."""
        match part:
            case {"type": "file", "file": {"file_data": str(data), **file}}:
                contents = documents.read_file(_decoded(data, "a document"), self._cap)
                return self._parts_of(contents, file.get("filename"))
            case {"type": "file"}:
                _refuse_link("a document")
            case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
                return self._parts_of(documents.read_image(_decoded(url, "an image"), self._cap), None)
            case {"type": "image_url"}:
                raise RequestError("an image has no 'url'", remedy="give its contents there, as a data: URL")
            case {"type": "unreadable"}:
                unsupported(str(part.get("what"))[:100], "send its contents as text or an image")
            case {"type": str(kind)} if kind in _OTHER_MEDIA:
                if _OTHER_MEDIA[kind] not in self._senses():
                    unsupported(f"{_OTHER_MEDIA[kind]} input", "send text or pictures")
                refuse_links(part)
        return [part]

    def prompt(self, prompt: Any) -> Any:
        """In llama.cpp's own form, a prompt can bring media too."""
        match prompt:
            case [dict() | str(), *_]:
                return [self.prompt(each) if isinstance(each, dict) else each for each in prompt]
            case {"multimodal_data": [*files]} if all(isinstance(file, str) for file in files):
                return prompt | {"multimodal_data": list(map(self._of_prompt, files))}
            case {"multimodal_data": _}:
                unsupported("this 'multimodal_data'", "give a list of files in base64")
        return prompt

    @property
    def _cap(self) -> int:
        return self._run.picture_tokens

    def _of_prompt(self, encoded: str) -> str:
        if self._run.encoder:  # which the engine loads only for a chat
            unsupported("'multimodal_data'", "send the picture in a chat, or serve with -- --mmproj FILE")
        data = _decoded(encoded, "an image")
        if not kind_of(data) and "audio" in self._senses():
            return encoded
        (picture,) = documents.read_image(data, self._cap).pieces
        assert isinstance(picture, Picture)
        return self._counted(picture).png

    def _parts_of(self, contents: documents.Contents, title: object) -> list[Json]:
        pieces = list(contents.pieces)
        if title and isinstance(first := pieces[0], str):
            pieces[0] = f"{title}\n\n{first}"
        elif title:
            pieces.insert(0, str(title))
        if contents.left_out:
            pieces.append(documents.left_out_note(contents.left_out))
        return [
            {"type": "text", "text": f"{piece}\n\n"} if isinstance(piece, str) else self._counted(piece).part
            for piece in pieces
        ]

    def _counted(self, picture: Picture) -> Picture:
        """A small request can hold more pictures than could be decoded in good time."""
        self._tokens, self._bytes = self._tokens + picture.tokens, self._bytes + len(picture.png)
        if self._bytes > _MOST_PICTURE_BYTES:  # as a full context, so that clients drop their older turns
            raise TooLongError(self._tokens, self._tokens - 1, remedy="send fewer pictures", at_least=True)
        if self._tokens > self._run.room * self._run.parallel:
            remedy = "send fewer pictures, or give the model a longer context"
            raise TooLongError(self._tokens, self._run.room, remedy=remedy, at_least=True)
        return picture


def has_pictures(body: Json, is_chat: bool) -> bool:
    """Of a request to the engine."""
    contents = (message.get("content") for message in (body["messages"] if is_chat else ()))
    parts = (part for content in contents if isinstance(content, list) for part in content)
    return any(isinstance(part, dict) and part.get("type") == "image_url" for part in parts)


def refuse_links(body: object) -> None:
    """For what goes to the engine as it is, which would fetch a URL or open a file in any of these fields."""
    waiting = [(body, False)]
    while waiting:
        value, is_media = waiting.pop()
        if isinstance(value, dict):
            waiting += [(each, is_media or name in _MEDIA_FIELDS) for name, each in value.items()]
        elif isinstance(value, list):
            waiting += [(each, is_media) for each in value if not isinstance(each, int | float)]
        elif is_media and isinstance(value, str) and _LINK.match(value):
            _refuse_link("an image, a sound or a video")


def _decoded(text: str, what: str) -> bytes:
    """With or without the start of a data URL."""
    encoded = _DATA_URL.sub("", text, 1)
    if _LINK.match(encoded):
        _refuse_link(what)
    with suppress(ValueError):
        plain = "".join(encoded.split()).rstrip("=")
        return base64.b64decode(plain + "=" * (-len(plain) % 4), altchars="-_", validate=True)
    raise RequestError(f"{what} is not in base64", remedy="send its contents, as a data: URL")


def _refuse_link(what: str) -> NoReturn:
    raise RequestError(
        f"{what} that is given by its URL or id cannot be read", remedy="send its contents, as a data: URL"
    )
