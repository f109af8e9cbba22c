"""A PDF's pages, read by PDFium in a process of its own.

PDFium is not thread-safe and cannot be interrupted, and a small file can keep it busy or fill the memory.
"""

import ctypes
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import Any, NamedTuple, NoReturn

from tritforge.requests.errors import RequestError
from tritforge.requests.pictures import Picture, capped

MOST_PAGES = 1000
MOST_PICTURED_PAGES = 20
MOST_SECONDS = 60
DAMAGED = "a PDF is damaged or cut short"

_MOST_MEMORY = 2 << 30
_MOST_CHARACTERS = 16 << 20  # several times the longest context
_STAMP_CHARACTERS = 80  # scanners write their name, or a number, on the picture of a page
_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import main; main(int(sys.argv[1]))"


class Page(NamedTuple):
    text: str
    is_scanned: bool  # what it shows is not in its text
    picture: Picture | None


def read_pages(data: bytes, picture_tokens: int) -> list[Page]:
    """The first scanned pages come with pictures of so many tokens, unless that is 0."""
    command = [sys.executable, "-c", _START, str(picture_tokens), *map(str, sys.path)]
    try:
        done = subprocess.run(command, input=data, capture_output=True, timeout=MOST_SECONDS)
    except subprocess.TimeoutExpired:
        _refuse(f"a PDF takes over {MOST_SECONDS} s to read", "split it, or send its text")
    if done.returncode:
        last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        if last.startswith(("ImportError", "ModuleNotFoundError")):
            _refuse(f"PDFium cannot be loaded ({last[:100]})", "install pypdfium2 again")
        _refuse(f"a PDF is damaged, or takes over {_MOST_MEMORY >> 30} GB of memory to read")
    said = json.loads(done.stdout.splitlines()[-1])  # a sitecustomize may print too
    if "cause" in said:
        _refuse(said["cause"], said["remedy"])
    return [
        Page(text, is_scanned, picture and Picture(*picture)) for text, is_scanned, picture in said["pages"]
    ]


def main(picture_tokens: int) -> None:
    if sys.platform == "linux":
        import resource

        # The time is for a reader whose parent was killed.
        for limit, most in ((resource.RLIMIT_DATA, _MOST_MEMORY), (resource.RLIMIT_CPU, 2 * MOST_SECONDS)):
            with suppress(ValueError):  # it is lower already
                resource.setrlimit(limit, (most, most))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    said: dict[str, object]
    try:
        said = {"pages": _pages(sys.stdin.buffer.read(), picture_tokens)}
    except RequestError as error:
        said = {"cause": error.cause, "remedy": error.remedy}
    sys.stdout.write("\n" + json.dumps(said))


def _pages(data: bytes, picture_tokens: int) -> list[Page]:
    import pypdfium2

    pages: list[Page] = []
    try:
        document = pypdfium2.PdfDocument(data)
        document.init_forms()
        if len(document) > MOST_PAGES:
            _refuse(f"a PDF has {len(document):,} pages, over the limit of {MOST_PAGES:,}", "split it")
        for page in document:
            has_room = sum(each.is_scanned for each in pages) < MOST_PICTURED_PAGES
            with closing(page):
                pages.append(_page(page, picture_tokens if has_room else 0))
            if sum(len(each.text) for each in pages) > _MOST_CHARACTERS:
                _refuse(f"a PDF holds over {_MOST_CHARACTERS >> 20} MB of text", "split it")
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
            _refuse("a PDF is encrypted, and needs a password", "save a copy that has none")
        _refuse(DAMAGED)
    return pages


def _page(page: Any, picture_tokens: int) -> Page:
    # PDFium joins a word that was split between lines, and leaves a mark in place of the hyphen.
    text = page.get_textpage().get_text_range().replace("\ufffe", "").replace("\0", "").strip()
    is_scanned = len(text) <= _STAMP_CHARACTERS and (_is_mostly_a_picture(page) if text else _has_marks(page))
    text = "\n".join([text, *dict.fromkeys(_filled_in(page))])  # each button of a group has the group's value
    text = text.replace("\r\n", "\n").replace("\r", "\n").strip()
    if not (is_scanned and picture_tokens):
        return Page(text, is_scanned, None)
    size = capped(page.get_size(), picture_tokens)
    drawn = page.render(scale=min(size[0] / page.get_width(), size[1] / page.get_height())).to_pil()
    return Page(text, True, Picture.of(drawn.convert("RGB").resize(size)))


def _filled_in(page: Any) -> Iterator[str]:
    """A form's values and the text boxes that people type onto a page, which are no part of its text."""
    from pypdfium2 import raw

    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        box = raw.FPDFPage_GetAnnot(page, index)
        is_shown = not raw.FPDFAnnot_GetFlags(box) & (raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW)
        kind = raw.FPDFAnnot_GetSubtype(box) if is_shown else None
        if kind == raw.FPDF_ANNOT_FREETEXT:
            yield _string(raw.FPDFAnnot_GetStringValue, box, b"Contents")
        elif kind == raw.FPDF_ANNOT_WIDGET and (form := page.formenv):
            value = _string(raw.FPDFAnnot_GetFormFieldValue, form, box)
            if value:
                label = _string(raw.FPDFAnnot_GetFormFieldAlternateName, form, box)
                yield f"{label or _string(raw.FPDFAnnot_GetFormFieldName, form, box)}: {value}"
        raw.FPDFPage_CloseAnnot(box)


def _string(get: Callable[..., int], *of: object) -> str:
    """PDFium first tells a string's bytes, and then writes it in UTF-16 with a closing NUL."""
    size = get(*of, None, 0)
    get(*of, units := (ctypes.c_ushort * (size // 2))(), size)
    return bytes(units)[:-2].decode("utf-16-le", errors="replace")


def _has_marks(page: Any) -> bool:
    """A blank page often has spaces on it, or a white background."""
    return len(page.render(scale=512 / max(page.get_size())).to_pil().convert("L").getcolors()) > 1


def _is_mostly_a_picture(page: Any) -> bool:
    from pypdfium2.raw import FPDF_PAGEOBJ_IMAGE

    bounds = (image.get_bounds() for image in page.get_objects([FPDF_PAGEOBJ_IMAGE]))
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in bounds)
    return bool(2 * covered > page.get_width() * page.get_height())


def _refuse(cause: str, remedy: str = "save it again, or send its text") -> NoReturn:
    raise RequestError(cause, remedy=remedy) from None
