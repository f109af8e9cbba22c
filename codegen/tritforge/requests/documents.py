"""The text of a file that a message carries."""

import base64
import codecs
import io
import logging
import time
from functools import lru_cache
from typing import NoReturn

from tritforge.requests.errors import RequestError

MOST_PDF_SECONDS = 30


def document_text(file: object) -> str:
    """From the `file` of a part in OpenAI's chats."""
    match file:
        case {"file_data": str(data), **rest}:
            text = _text(data.rpartition(",")[2])  # with or without the start of a data URL
            return titled(rest.get("filename"), text)
    raise RequestError("a document that is given by its URL or id cannot be read", remedy="send its contents")


def titled(title: object, text: str) -> str:
    return f"{title}\n\n{text}\n\n" if title else f"{text}\n\n"


@lru_cache(maxsize=8)  # a conversation brings its documents with every turn
def _text(encoded: str) -> str:
    try:
        data = base64.b64decode(encoded)
        if data.lstrip().startswith(b"%PDF-"):
            return _pdf_text(data)
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if is_wide else "utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except ValueError:
        _refuse("a document is neither a PDF nor Unicode text in base64")


def _pdf_text(data: bytes) -> str:
    import pypdf

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # its warnings quote the file
    pages, deadline = [], time.thread_time() + MOST_PDF_SECONDS
    try:
        for page in pypdf.PdfReader(io.BytesIO(data)).pages:
            pages.append(page.extract_text())
            if time.thread_time() > deadline:
                break
    except Exception:  # a damaged file can raise nearly anything
        _refuse("a PDF is damaged or encrypted")
    if time.thread_time() > deadline:
        _refuse(f"a PDF takes over {MOST_PDF_SECONDS} s to read")
    return "\n\n".join(pages).strip() or _refuse("a PDF holds no text, as after scanning")


def _refuse(cause: str) -> NoReturn:
    raise RequestError(cause, remedy="send its text")
