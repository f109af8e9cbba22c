"""Files on this machine as parts of a message, for the command line and Python. The gateway opens none."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from tritforge.host.progress import Reporter
from tritforge.requests import documents
from tritforge.requests.errors import RequestError
from tritforge.requests.pictures import Picture
from tritforge.runtime.engine import Json

MOST_FILE_BYTES = 128 << 20
MOST_TEXT_BYTES = 16 << 20  # several times the longest context

Item = str | Picture


class Attachment(NamedTuple):
    """It is read once, since it may be a pipe."""

    path: Path | None
    data: bytes

    @classmethod
    def read(cls, path: Path) -> "Attachment":
        with path.open("rb") as file:
            return cls(path, file.read(MOST_FILE_BYTES + 1))

    def contents(self, picture_tokens: int) -> documents.Contents:
        if len(self.data) > MOST_FILE_BYTES:
            raise RequestError(
                f"{self.path or 'a file'} is over the limit of {MOST_FILE_BYTES >> 20} MB", remedy="split it"
            )
        if len(self.data) > MOST_TEXT_BYTES and not documents.is_picture_or_pdf(self.data):
            raise RequestError(
                f"{self.path or 'a text'} is over {MOST_TEXT_BYTES >> 20} MB, which no context holds",
                remedy="split it",
            )
        try:
            return documents.read_file(self.data, picture_tokens)
        except RequestError as error:
            cause = f"cannot read {self.path}: {error.cause}" if self.path else error.cause
            raise RequestError(cause, remedy=error.remedy) from None


def pieces_of(files: Sequence[Attachment | str], picture_tokens: int, reporter: Reporter) -> list[Item]:
    """Files are named where there are several, so that a question can tell them apart."""
    pieces: list[Item] = []
    has_several = sum(isinstance(file, Attachment) for file in files) > 1
    for file in files:
        if isinstance(file, str):
            pieces.append(file)
            continue
        contents = file.contents(picture_tokens)
        own = list(contents.pieces)
        if has_several and file.path:
            name = f"{file.path.name}:"
            own[:1] = [f"{name}\n{own[0]}"] if isinstance(own[0], str) else [name, own[0]]
        if contents.left_out:
            reporter.warn(f"left out of {file.path or 'a file'}: {contents.left_out}")
            own.append(documents.left_out_note(contents.left_out))
        pieces += own
    return pieces


def content_of(pieces: Iterable[Item | None]) -> str | list[Json]:
    """Of a message. Texts that are neighbours become paragraphs of one, and only pictures make it a list."""
    parts: list[Json] = []
    for piece in pieces:
        if isinstance(piece, Picture):
            parts.append(piece.part)
        elif piece and piece.strip():
            before = [parts.pop()["text"]] if parts and "text" in parts[-1] else []
            parts.append({"type": "text", "text": "\n\n".join([*before, piece.strip("\n")])})
    return parts if any("image_url" in part for part in parts) else "".join(part["text"] for part in parts)
