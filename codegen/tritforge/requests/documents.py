"""What a model gets of a file: a text, a picture or a PDF."""

import codecs
import hashlib
import re
import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from tritforge.requests import pdf_pages
from tritforge.requests.errors import RequestError
from tritforge.requests.pictures import Picture, kind_of, read_picture

SEEING_MODEL = "Ternary-Bonsai-2-2B"
USE_A_SEEING_MODEL = f"use a model that sees, such as {SEEING_MODEL}"

_HEADER_BYTES = 1024  # within which a PDF must begin
_MOST_KNOWN, _MOST_KNOWN_BYTES = 256, 128 << 20
_REFUSAL_SECONDS = 300  # a file may have been refused only because the machine was busy


class Contents(NamedTuple):
    pieces: Sequence[str | Picture]
    left_out: str | None = None  # what they lack, and why

    @property
    def nbytes(self) -> int:
        return sum(len(piece if isinstance(piece, str) else piece.png) for piece in self.pieces)


class _Refusal(NamedTuple):
    cause: str
    remedy: str
    when: float


_known: OrderedDict[tuple[bytes, int], Contents | _Refusal] = OrderedDict()
_known_lock = threading.Lock()


def titled(title: object, text: str) -> str:
    return f"{title}\n\n{text}\n\n" if title else f"{text}\n\n"


def left_out_note(cause: str) -> str:
    return f"[Left out: {cause}.]"


def is_picture_or_pdf(data: bytes) -> bool:
    return bool(kind_of(data)) or b"%PDF-" in data[:_HEADER_BYTES]


def begins_picture_or_pdf(data: bytes) -> bool:
    return bool(kind_of(data) or re.match(rb"%PDF-\d\.\d[\r\n]", data))


def read_file(data: bytes, picture_tokens: int) -> Contents:
    """`picture_tokens` caps each picture, and is 0 for a model that does not see."""
    if kind_of(data):
        return read_image(data, picture_tokens)
    text, start = _text(data), data.find(b"%PDF-", 0, _HEADER_BYTES)
    begins_as_pdf = start >= 0 and not data[:start].removeprefix(codecs.BOM_UTF8).strip()
    if text is not None and not begins_as_pdf:  # even if it quotes a whole PDF, as a diff may
        return Contents([text])
    if start >= 0:
        try:
            return _read_once(data[start:], picture_tokens, is_pdf=True)
        except RequestError as error:
            if begins_as_pdf or error.cause != pdf_pages.DAMAGED:
                raise
    raise RequestError(
        "a file is not UTF-8 text, a picture or a PDF", remedy="save it as UTF-8 text, or as a PDF"
    )


def _text(data: bytes) -> str | None:
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := data.decode("utf-16" if is_wide else "utf-8-sig")):
            return text.replace("\r\n", "\n").replace("\r", "\n")
    return None


def read_image(data: bytes, picture_tokens: int) -> Contents:
    if not picture_tokens:
        raise RequestError(
            "this model has no encoder of pictures, so image input is not supported",
            remedy=USE_A_SEEING_MODEL,
        )
    return _read_once(data, picture_tokens, is_pdf=False)


def _read_once(data: bytes, picture_tokens: int, is_pdf: bool) -> Contents:
    """A conversation brings its files with every turn, so refusals are remembered too, for a while."""
    key = hashlib.sha256(data).digest() + bytes([is_pdf]), picture_tokens
    with _known_lock:
        result = _known.get(key)
    if result is None or (isinstance(result, _Refusal) and time.monotonic() - result.when > _REFUSAL_SECONDS):
        try:
            result = _pdf(data, picture_tokens) if is_pdf else Contents([read_picture(data, picture_tokens)])
        except RequestError as error:
            result = _Refusal(error.cause, error.remedy, time.monotonic())
    with _known_lock:
        _known[key] = result
        _known.move_to_end(key)
        while len(_known) > _MOST_KNOWN or _known_bytes() > _MOST_KNOWN_BYTES:
            _known.popitem(last=False)
    if isinstance(result, _Refusal):
        raise RequestError(result.cause, remedy=result.remedy)
    return result


def _known_bytes() -> int:
    return sum(each.nbytes for each in _known.values() if isinstance(each, Contents))


def _has_text(pages: Sequence[pdf_pages.Page]) -> bool:
    """Slides have a few words on a picture, as stamped scans do, but stamps differ only in numbers."""
    wordings = {re.sub(r"\b[ivxlc]+\b|[\d\W]", "", page.text.lower()) for page in pages} - {""}
    are_slides = len(wordings) > max(1, len(pages) / 2)
    return are_slides or any(page.text and not page.is_scanned for page in pages)


def _pdf(data: bytes, picture_tokens: int) -> Contents:
    pages, most = pdf_pages.read_pages(data, picture_tokens), pdf_pages.MOST_PICTURED_PAGES
    unseen = [number for number, page in enumerate(pages, 1) if page.is_scanned and not page.picture]
    if not _has_text(pages):
        if unseen and picture_tokens:
            raise RequestError(
                f"a PDF has {most + len(unseen)} scanned pages, over the limit of {most}", remedy="split it"
            )
        if unseen:
            raise RequestError(
                "a PDF holds no text, as after scanning, and this model has no encoder of pictures",
                remedy=f"{USE_A_SEEING_MODEL}, or run OCR on it",
            )
        if not any(page.picture for page in pages):
            raise RequestError("a PDF has only blank pages", remedy="save it again, or send its text")

    pieces: list[str | Picture] = []
    for piece in (piece for page in pages for piece in (page.picture, page.text) if piece):
        if isinstance(piece, str) and pieces and isinstance(pieces[-1], str):
            piece = f"{pieces.pop()}\n\n{piece}"
        pieces.append(piece)
    if not unseen:
        return Contents(pieces)
    listed = ", ".join(map(str, unseen[:10])) + (f" and {len(unseen) - 10} more" if unseen[10:] else "")
    why = f"past the limit of {most} pictures" if picture_tokens else "which this model does not see"
    return Contents(pieces, f"the pictures that fill some of the PDF's pages ({listed}), {why}")
