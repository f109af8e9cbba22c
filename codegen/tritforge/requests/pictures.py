"""A picture as people save it, made into the upright, opaque and capped PNG that the engine is sent."""

import base64
import io
import math
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from tritforge.requests.errors import RequestError
from tritforge.runtime.engine import Json

if TYPE_CHECKING:
    from PIL.Image import Image

MOST_PIXELS = 50_000_000
MOST_JPEG_PIXELS = 210_000_000  # the largest photos of phones, which are decoded at an eighth of their width
TOKEN_SIDE = 32  # pixels: Qwen's encoders merge four patches of 16

_KINDS = {
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "JPEG": rb"\xff\xd8\xff",
    "WebP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a.{0,64}[\x00-\x08\x80-\xff]",  # a text may begin with these letters
    "HEIC": rb"\0...ftyp(hei|mif1|msf1)",
    "AVIF": rb"\0...ftypavi",
    "TIFF": rb"II\*\0|MM\0\*",
    "BMP": rb"BM....\0\0\0\0",
}
_SAVE_AGAIN = "save it as PNG, JPEG, WebP or GIF"
_ORIENTATION = 0x0112
_TURNS = {  # what undoes each of EXIF's orientations
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
_NEARLY_WHITE = 224


class Picture(NamedTuple):
    png: str  # in base64
    tokens: int

    @classmethod
    def of(cls, image: "Image") -> "Picture":
        image.info.clear()  # or its profile and its transparent colour would be written
        image.save(file := io.BytesIO(), "PNG", compress_level=1)
        return cls(base64.b64encode(file.getvalue()).decode(), _tokens(image.size))

    @property
    def part(self) -> Json:
        return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{self.png}"}}


def kind_of(data: bytes) -> str | None:
    """By its first bytes, since names and media types are often wrong. Not every kind can be read."""
    return next((kind for kind, start in _KINDS.items() if re.match(start, data, re.DOTALL)), None)


def read_picture(data: bytes, most_tokens: int) -> Picture:
    """An animation gives its first frame."""
    from PIL import GifImagePlugin, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

    # Not Image.open, whose own limit on pixels is the whole process's.
    readers: dict[str, Callable[[io.BytesIO], Image]] = {
        "PNG": PngImagePlugin.PngImageFile,
        "JPEG": JpegImagePlugin.JpegImageFile,
        "WebP": WebPImagePlugin.WebPImageFile,
        "GIF": GifImagePlugin.GifImageFile,
    }
    if (kind := kind_of(data)) is None:
        _refuse("an image is no PNG, JPEG, WebP or GIF")
    if kind not in readers:
        _refuse(f"a picture is stored as {kind}")
    warnings.filterwarnings("ignore", module=r"PIL\.TiffImagePlugin")  # of damaged EXIF, which we do without
    try:
        return Picture.of(_plain(readers[kind](io.BytesIO(data)), most_tokens))
    except RequestError:
        raise
    except Exception:  # a damaged file can raise nearly anything
        _refuse(f"a {kind} picture is damaged or cut short", "save or download it again")


def capped(size: tuple[float, float], most_tokens: int) -> tuple[int, int]:
    """The largest size of about this shape, in whole tokens, so that the engine need not scale it again."""
    short, long = sorted(size)
    across = max(1, math.floor(math.sqrt(most_tokens * short / long)))
    along = min(most_tokens // across, round(across * long / short))
    columns, rows = (along, across) if size[0] > size[1] else (across, along)
    return columns * TOKEN_SIDE, rows * TOKEN_SIDE


def _tokens(size: tuple[int, int]) -> int:
    return math.prod(max(1, round(side / TOKEN_SIDE)) for side in size)


def _plain(image: "Image", most_tokens: int) -> "Image":
    from PIL.Image import Resampling, Transpose

    (width, height), size = image.size, image.size
    is_scaled_early = image.format == "JPEG" and not image.info.get("progressive")
    if width * height > (most := MOST_JPEG_PIXELS if is_scaled_early else MOST_PIXELS):
        _refuse(f"a picture has {width} x {height} pixels, over the limit of {most:,}", "scale it down")
    if _tokens(size) > most_tokens:
        size = capped(size, most_tokens)
        image.draft(None, size)
    image.load()
    turn = None
    with suppress(Exception):  # damaged EXIF leaves the pixels sound
        turn = _TURNS.get(image.getexif().get(_ORIENTATION, 1))
    image = _opaque(_in_8_bits(image).resize(size, Resampling.BICUBIC))
    return image.transpose(Transpose[turn]) if turn else image


def _in_8_bits(image: "Image") -> "Image":
    if image.mode.startswith("I"):  # 16 bits of grey, which `convert` would clip and not scale
        grey = image.point(lambda value: value / 257 + 0.5).convert("L")
        if image.has_transparency_data:
            shown = [255 if value != image.info["transparency"] else 0 for value in range(1 << 16)]
            grey.putalpha(image.convert("I").point(shown, "L"))
        image = grey
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _opaque(image: "Image") -> "Image":
    """On white, as a page shows it, unless it is so light that nothing of it would be left."""
    from PIL.Image import alpha_composite, new

    if image.mode != "RGBA":
        return image
    on_white = alpha_composite(new("RGBA", image.size, "white"), image).convert("RGB")
    if any(on_white.convert("L").histogram()[:_NEARLY_WHITE]) or not image.getbbox():
        return on_white
    return alpha_composite(new("RGBA", image.size, "black"), image).convert("RGB")


def _refuse(cause: str, remedy: str = _SAVE_AGAIN) -> NoReturn:
    raise RequestError(cause, remedy=remedy) from None
