"""A small PDF."""

import io

from pypdf import PdfWriter
from pypdf.generic import DictionaryObject, NameObject, StreamObject


def pdf(*pages, drawing=b"", in_form=False, password=None):
    def dictionary(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    writer, file = PdfWriter(), io.BytesIO()
    font = dictionary(
        Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica")
    )
    for text in pages:
        page, content = writer.add_blank_page(200, 200), StreamObject()
        content.set_data(
            f"BT /F 12 Tf 10 100 Td ({text}) Tj ET\n".encode() + (b"/X Do" if in_form else drawing)
        )
        page[NameObject("/Resources")] = dictionary(Font=dictionary(F=font))
        if in_form:
            form = StreamObject()
            form.set_data(drawing)
            form.update(
                dictionary(Subtype=NameObject("/Form"), Resources=dictionary(Font=dictionary(F=font)))
            )
            page["/Resources"].update(dictionary(XObject=dictionary(X=writer._add_object(form))))
        page.replace_contents(content)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(file)
    return file.getvalue()
