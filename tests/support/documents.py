"""Small pictures and PDFs, as files."""

import io

from PIL import Image
from pypdf import PdfReader, PdfWriter
from pypdf.generic import (
    ArrayObject,
    DictionaryObject,
    NameObject,
    NumberObject,
    RectangleObject,
    StreamObject,
    TextStringObject,
)

RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)


def flag(width=128, height=64):
    """Red at the top left, green at the top right, and blue and white below them."""
    corners = Image.frombytes("RGB", (2, 2), bytes([*RED, *GREEN, *BLUE, *WHITE]))
    return corners.resize((width, height), Image.Resampling.NEAREST)


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def pdf(*pages, drawing=b"", password=None):
    """A page is a text; or a picture, as from a scanner; or a picture with a text on it."""

    def dictionary(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    writer, file = PdfWriter(), io.BytesIO()
    font = dictionary(
        Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica")
    )
    for given in pages:
        scan, text = (
            given if isinstance(given, tuple) else (None, given) if isinstance(given, str) else (given, "")
        )
        page, content = writer.add_blank_page(*(scan.size if scan else (200, 200))), StreamObject()
        content.set_data(f"BT /F 12 Tf 10 10 Td ({text}) Tj ET\n".encode() + drawing)
        page[NameObject("/Resources")] = dictionary(Font=dictionary(F=font))
        page.replace_contents(content)
        if scan:
            page.merge_page(PdfReader(io.BytesIO(saved(scan, "PDF"))).pages[0], over=False)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(file)
    return file.getvalue()


def with_boxes(data, *boxes):
    """Annotations on the first page. A value that begins with a slash is a name, and a Widget is a field."""

    def entry(value):
        if isinstance(value, int):
            return NumberObject(value)
        return NameObject(value) if value.startswith("/") else TextStringObject(value)

    writer, fields = PdfWriter(clone_from=io.BytesIO(data)), ArrayObject()
    for box in boxes:
        entries = {NameObject(f"/{key}"): entry(value) for key, value in box.items()}
        entries[NameObject("/Rect")] = RectangleObject([60, 60, 120, 80])
        added = writer.add_annotation(0, DictionaryObject(entries))
        if box["Subtype"] == "/Widget":
            fields.append(added.indirect_reference)
    writer.root_object[NameObject("/AcroForm")] = DictionaryObject({NameObject("/Fields"): fields})
    writer.write(file := io.BytesIO())
    return file.getvalue()
