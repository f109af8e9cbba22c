"""Pictures and PDFs as people save them, and what the engine is sent of them."""

import base64
import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image, ImageOps

from documents import BLUE, GREEN, RED, WHITE, flag, pdf, saved, with_boxes
from planned import planned
from tritforge.requests import documents, media, pdf_pages
from tritforge.requests.errors import RequestError, TooLongError
from tritforge.requests.pictures import Picture
from tritforge.runtime.encoder import Encoder
from tritforge.shapes.catalog import find_listed, load_shipped

FLAG = [RED, GREEN, BLUE, WHITE]
SEEING = replace(planned(), encoder=Encoder(Path("mmproj.gguf")))


@pytest.fixture(autouse=True)
def nothing_is_known():
    documents._known.clear()


def pixels(picture):
    image = Image.open(io.BytesIO(base64.b64decode(picture.png)))
    assert (image.format, image.mode, image.info) == ("PNG", "RGB", {})
    return image


def seen(data, tokens=1024):
    (picture,) = documents.read_file(data, tokens).pieces
    return pixels(picture)


def assert_corners(image, expected):
    found = [image.getpixel((image.width * x // 4, image.height * y // 4)) for y in (1, 3) for x in (1, 3)]
    assert sum(found, ()) == pytest.approx(sum(expected, ()), abs=8)


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        *[("RGB", kind, {}) for kind in ("PNG", "JPEG", "WEBP", "GIF")],
        *[(mode, "PNG", {}) for mode in ("P", "RGBA")],
        ("CMYK", "JPEG", {}),
        ("RGB", "JPEG", {"progressive": True}),
        ("RGB", "JPEG", {"exif": b"Exif\0\0II*\0\xff\xff\xff\x7f"}),
        *[
            ("RGB", kind, {"save_all": True, "append_images": [flag().rotate(180)]})
            for kind in ("GIF", "WEBP", "PNG", "MPO")
        ],
    ],
)
@pytest.mark.filterwarnings("error")
def test_every_format_gives_the_same_picture(mode, kind, options):
    image = seen(saved(flag().convert(mode), kind, **options))
    assert image.size == (128, 64)
    assert_corners(image, FLAG)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_turned_as_its_exif_says(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = saved(flag(512, 256), kind, exif=exif)
    upright, image = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).resize((4, 4), 0), seen(data, 32)
    assert image.size == ((256, 128) if orientation < 5 else (128, 256))
    assert_corners(image, [upright.getpixel((x, y)) for y in (0, 3) for x in (0, 3)])


def test_what_is_transparent_becomes_white_unless_the_rest_is_white_too():
    shown = Image.frombytes("L", (2, 1), b"\xff\0").resize((64, 64), 0)
    for ink, paper in ((RED, WHITE), ((0, 0, 0), WHITE), (WHITE, (0, 0, 0))):
        image = Image.new("RGB", (64, 64), ink)
        image.putalpha(shown)
        for kind in ("PNG", "WEBP", "GIF"):
            assert_corners(seen(saved(image, kind)), [ink, paper] * 2)
    assert_corners(seen(saved(flag(), transparency=GREEN)), [RED, WHITE, BLUE, WHITE])


def test_16_bits_of_grey_are_scaled_and_not_clipped():
    grey = Image.frombytes("I;16", (2, 2), struct.pack("<4H", 0, 257 * 64, 257 * 128, 65535)).resize(
        (64, 64), 0
    )
    assert_corners(seen(saved(grey)), [(value,) * 3 for value in (0, 64, 128, 255)])
    assert_corners(seen(saved(grey, transparency=257 * 64)), [(value,) * 3 for value in (0, 255, 128, 255)])


@pytest.mark.parametrize(
    ("size", "sent"),
    [
        ((4032, 3024), (1152, 864)),
        ((1024, 1024),) * 2,
        ((1041, 1024), (1024, 992)),
        ((3, 50000), (32, 32768)),
        ((1, 1),) * 2,
    ],
)
def test_a_picture_is_capped_once(size, sent):
    (picture,) = documents.read_file(saved(flag(*size), "JPEG"), 1024).pieces
    assert pixels(picture).size == sent and picture.tokens <= 1024
    assert documents.read_file(base64.b64decode(picture.png), 1024).pieces == [picture]  # as a saved chat is


def claiming(width, height):
    data = saved(flag())
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        *[(saved(flag(), kind)[:-40], "damaged or cut short") for kind in ("PNG", "JPEG", "WEBP", "GIF")],
        (claiming(10_000, 10_000), "10000 x 10000 pixels, over the limit"),
        (claiming(2**31 - 1, 2**31 - 1), "over the limit"),
        *[(saved(flag(), kind), f"stored as {kind}; save it as PNG") for kind in ("BMP", "TIFF")],
        (b"\0\0\0\x18ftypheic\0\0\0\0", "stored as HEIC"),
        (pdf("a")[:60], "PDF is damaged"),
        (pdf("a", password="secret"), "encrypted, and needs a password"),
        (pdf(" "), "only blank pages"),
        (pdf(*[""] * 1001), "1,001 pages, over the limit of 1,000"),
        (pdf(*[flag(8, 8)] * 21), "21 scanned pages, over the limit of 20"),
        ("Grüße".encode("latin-1"), "not UTF-8 text, a picture or a PDF"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("error")
def test_a_file_that_cannot_be_read_is_told_why(data, cause):
    with pytest.raises(RequestError, match=cause):
        documents.read_file(data, 16)


@pytest.mark.parametrize("text", ["It begins with %PDF-1.7", "GIF89a is a format", "BMW makes cars"])
def test_a_text_that_speaks_of_formats_stays_text(text):
    assert documents.read_file(text.encode(), 0).pieces == [text]


def test_a_text_that_quotes_a_pdf_stays_text():
    plain = pdf("a").decode("latin-1").encode("ascii", "replace")
    assert documents.read_file(b"\xef\xbb\xbf\n" + plain, 0).pieces == ["a"]
    (text,) = documents.read_file(b"Why does this not open?\n" + plain, 0).pieces
    assert text.startswith("Why")


def test_a_pdf_opens_after_other_bytes_or_with_no_password_and_in_many_threads():
    files = [b"\xff" * 1019 + pdf("a"), pdf("b", password=""), pdf("c", "", "d")]
    with ThreadPoolExecutor() as pool:
        read = pool.map(lambda data: documents.read_file(data, 1024).pieces, files)
    assert list(read) == [["a"], ["b"], ["c\n\nd"]]


def test_a_page_without_text_is_a_picture_for_a_model_that_sees():
    data = pdf("one", flag(), "", (flag(), "Scanned"), "five")
    first, scan, stamped, last = documents.read_file(data, 128).pieces
    assert (first, last, pixels(scan).size) == ("one", "Scanned\n\nfive", (512, 256))
    assert_corners(pixels(scan), FLAG)
    assert isinstance(stamped, Picture)
    blind = documents.read_file(data, 0)
    assert (
        blind.pieces == ["one\n\nScanned\n\nfive"]
        and "(2, 4), which this model does not see" in blind.left_out
    )


def test_what_was_filled_into_a_pdf_follows_its_page():
    field = {"Subtype": "/Widget", "FT": "/Tx"}
    boxes = [
        field | {"T": "f1", "TU": "Tenant", "V": "Zoë 李"},
        field | {"T": "rent", "V": "900\ra month"},
        field | {"T": "empty"},
        field | {"T": "hidden", "V": "x", "F": 2},
        field | {"FT": "/Btn", "T": "pets"},
        {"Subtype": "/FreeText", "Contents": "Typed by hand. " * 6},
        {"Subtype": "/Link"},
    ]
    filled = f"Tenant: Zoë 李\nrent: 900\na month\npets: Off\n{boxes[5]['Contents'].strip()}"
    assert documents.read_file(with_boxes(pdf("one", "two"), *boxes), 0).pieces == [f"one\n{filled}\n\ntwo"]
    scan, text = documents.read_file(with_boxes(pdf(flag()), *boxes), 16).pieces
    assert isinstance(scan, Picture) and text == filled


def test_scanned_pages_past_the_limit_are_named():
    contents = documents.read_file(pdf("text", *[flag(8, 8)] * 22), 4)
    assert len(contents.pieces) == 21 and "(22, 23), past the limit of 20" in contents.left_out


@pytest.mark.parametrize(
    "data", [saved(flag()), pdf(flag()), pdf((flag(), "Scanned"))], ids=["png", "scan", "stamp"]
)
def test_a_model_that_does_not_see_names_one_that_does(data):
    with pytest.raises(RequestError, match="has no encoder") as refusal:
        documents.read_file(data, 0)
    assert documents.SEEING_MODEL in refusal.value.remedy
    assert find_listed(load_shipped(), documents.SEEING_MODEL).mmproj


def test_slides_give_their_words_to_any_model_and_stamped_scans_do_not():
    slides = documents.read_file(pdf((flag(), "Our plan"), (flag(), "Sell more")), 0)
    assert slides.pieces == ["Our plan\n\nSell more"] and "(1, 2)" in slides.left_out
    for stamps in (["Page iv", "Page 9", "Page 10"], ["Exhibit A", *["Scanned"] * 3]):
        with pytest.raises(RequestError, match="holds no text"):
            documents.read_file(pdf(*[(flag(), stamp) for stamp in stamps]), 0)


def test_a_slow_pdf_is_given_up_and_read_again_only_after_a_while(monkeypatch):
    data = pdf("slow")
    for seconds in (0, 60):
        monkeypatch.setattr(pdf_pages, "MOST_SECONDS", seconds)
        with pytest.raises(RequestError, match="takes over 0 s"):
            documents.read_file(data, 0)
    monkeypatch.setattr(documents, "_REFUSAL_SECONDS", -1)
    assert documents.read_file(data, 0).pieces == ["slow"]


def image(url):
    return {"type": "image_url", "image_url": {"url": url}}


def test_base64_is_taken_as_clients_write_it():
    data = saved(Image.effect_mandelbrot((32, 32), (-2, -1, 1, 1), 99))
    plain, reader = base64.b64encode(data).decode(), media.MediaReader(SEEING, set)
    forms = [
        f"data:image/jpeg;base64,{plain}",
        f"DATA:application/octet-stream;charset=utf-8;base64,{plain}",
        base64.encodebytes(data).decode(),
        base64.urlsafe_b64encode(data).decode().rstrip("="),
    ]
    parts = [
        *map(image, forms),
        {"type": "image_url", "image_url": forms[0]},
        {"type": "file", "file": {"file_data": plain}},
    ]
    assert all(reader.parts(part) == reader.parts(image(plain)) for part in parts)


@pytest.mark.parametrize("link", ["http://127.0.0.1:9/a.png", "HTTPS://127.0.0.1:9/a,b", "file://a.png"])
def test_no_link_reaches_the_engine(link):
    reader = media.MediaReader(SEEING, lambda: {"audio", "video"})
    parts = [
        image(link),
        {"type": "file", "file": {"file_data": link}},
        {"type": "input_audio", "input_audio": {"data": link}},
        {"type": "video_url", "video_url": {"url": link}},
    ]
    for part in parts:
        with pytest.raises(RequestError, match="given by its URL"):
            reader.parts(part)
    for body in ({"documents": [{"image": [link]}]}, {"input": [{"content": [image(link)]}]}):
        with pytest.raises(RequestError, match="given by its URL"):
            media.refuse_links(body)
    media.refuse_links({"input": link, "documents": [{"text": link, "image": "data:image/png;base64,AA"}]})


def test_more_pictures_than_fit_are_not_all_decoded(monkeypatch):
    part = image(base64.b64encode(saved(flag(512, 512))).decode())
    reader = media.MediaReader(replace(SEEING, context=256), set)
    reader.parts(part)
    with pytest.raises(TooLongError, match="at least 512 tokens"):
        reader.parts(part)
    monkeypatch.setattr(media, "_MOST_PICTURE_BYTES", 100)
    with pytest.raises(TooLongError, match="send fewer pictures"):
        media.MediaReader(SEEING, set).parts(part)
