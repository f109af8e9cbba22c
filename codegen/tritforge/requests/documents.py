"""The text of a file that a message carries."""

import base64
import codecs
import hashlib
import io
import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from itertools import chain
from typing import Any, NoReturn

from tritforge.requests.errors import RequestError

MOST_PDF_SECONDS = 30
MOST_PAGE_BYTES = 2 << 20

_HEADER_BYTES = 1024  # within which a PDF must begin
_DAMAGED = "a PDF is damaged or needs a password"
_MOST_KNOWN = 256
_known: OrderedDict[bytes, tuple[str, str]] = OrderedDict()
_known_lock = threading.Lock()


def document_text(file: object) -> str:
    """From the `file` of a part in OpenAI's chats."""
    match file:
        case {"file_data": str(data), **rest}:
            text = _text(data.rpartition(",")[2])  # with or without the start of a data URL
            return titled(rest.get("filename"), text)
    raise RequestError("a document that is given by its URL or id cannot be read", remedy="send its contents")


def titled(title: object, text: str) -> str:
    return f"{title}\n\n{text}\n\n" if title else f"{text}\n\n"


def _text(encoded: str) -> str:
    try:
        data = base64.b64decode(encoded)
        if (start := data.find(b"%PDF-", 0, _HEADER_BYTES)) >= 0:
            text, fault = _known_pdf(data[start:])
            if not fault:
                return text
            if fault != _DAMAGED or not data[:start].strip():  # else it may be a text that speaks of PDFs
                _refuse(fault)
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if is_wide else "utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except ValueError:
        _refuse("a document is neither a PDF nor Unicode text in base64")


def _known_pdf(data: bytes) -> tuple[str, str]:
    """Its text, or why it has none. A conversation brings its documents with every turn."""
    digest = hashlib.sha256(data).digest()
    with _known_lock:
        if digest in _known:
            _known.move_to_end(digest)
            return _known[digest]
    try:
        result = _pdf_text(data), ""
    except RequestError as error:
        result = "", error.cause
    with _known_lock:
        _known[digest] = result
        if len(_known) > _MOST_KNOWN:
            _known.popitem(last=False)
    return result


def _pdf_text(data: bytes) -> str:
    import pypdf

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # its warnings quote the file
    deadline = time.thread_time() + MOST_PDF_SECONDS

    def check_time(*_: object) -> None:
        if time.thread_time() > deadline:
            _refuse(f"a PDF takes over {MOST_PDF_SECONDS} s to read")

    pages = []
    seen: set[int] = set()
    try:
        for page in pypdf.PdfReader(io.BytesIO(data)).pages:
            # pypdf parses a whole stream before it visits any of it, in many times the stream's memory.
            for stream in chain([page.get_contents()], _forms(page, seen)):
                check_time()
                if stream is not None and len(stream.get_data()) > MOST_PAGE_BYTES:
                    _refuse(f"a page of a PDF holds over {MOST_PAGE_BYTES >> 20} MB of text and drawing")
            pages.append(page.extract_text(visitor_operand_before=check_time))
            check_time()  # within a form, pypdf swallows what the visitor raises
    except RequestError:
        raise
    except Exception:  # a damaged file can raise nearly anything
        _refuse(_DAMAGED)
    return "\n\n".join(pages).strip() or _refuse("a PDF holds no text, as after scanning")


def _forms(holder: Any, seen: set[int]) -> Iterator[Any]:
    """The drawings that a page can include, each of which is a stream like the page's own."""
    objects = _entry(_entry(holder, "/Resources"), "/XObject")
    for name in objects if isinstance(objects, dict) else ():
        form = _entry(objects, name)
        if _entry(form, "/Subtype") not in (None, "/Image") and id(form) not in seen:
            seen.add(id(form))
            yield form
            yield from _forms(form, seen)


def _entry(holder: object, name: str) -> Any:
    return holder[name] if isinstance(holder, dict) and name in holder else None  # `get` follows no reference


def _refuse(cause: str) -> NoReturn:
    raise RequestError(cause, remedy="send its text")
