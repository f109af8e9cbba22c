"""The chat page's files. They need no key and no model."""

from mimetypes import MimeTypes
from pathlib import Path

from starlette.responses import FileResponse, PlainTextResponse, Response

_INDEX = "index.html"
_HASHED = "_app/immutable/"  # a file there gets another name when it changes
# Its threads need the first two. No other site may put it in a frame, and so type into it unseen.
_ISOLATION = {
    "cross-origin-embedder-policy": "require-corp",
    "cross-origin-opener-policy": "same-origin",
    "content-security-policy": "frame-ancestors 'self'",
}
_NO_PAGE = """\
This tritforge server is running without its chat page. Its API is at /v1.

To get the page, serve a model that chats with `tritforge serve --ui`. The first time, that builds the page,
which needs Node.js and a few minutes. A platform wheel has the page built already.
"""


class Page:
    def __init__(self, folder: Path | None) -> None:
        # A request can only choose among these, so no path of a client's reaches the file system.
        self._files = (
            {file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()}
            if folder
            else {}
        )
        self._types = MimeTypes()  # Python's own, since Windows' registry may call a script plain text

    def response(self, path: str) -> Response | None:
        """None if the path is not the page's."""
        name = path or _INDEX
        if not (file := self._files.get(name)):
            return PlainTextResponse(_NO_PAGE, 404) if name == _INDEX else None
        headers = {"cache-control": "max-age=31536000, immutable" if name.startswith(_HASHED) else "no-cache"}
        if name == _INDEX:
            headers |= _ISOLATION
        kind = self._types.guess_type(name)[0] or "application/octet-stream"
        return FileResponse(file, headers=headers, media_type=kind)
