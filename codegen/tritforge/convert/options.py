"""The types that can be asked for, and the metadata keys that record the choice."""

from tritforge.formats.ggml_types import F16, I2_S, Q4_0, Q8_0, TQ2_0
from tritforge.formats.gguf_header import Header
from tritforge.shapes.tiles import LAYOUTS

TYPE_IDS = {"i2_s": I2_S, "tl1": I2_S, "tl2": I2_S, "tq2_0": TQ2_0, "f16": F16, "q8_0": Q8_0, "q4_0": Q4_0}
QUANT_TYPES = tuple(TYPE_IDS)
EMBD_TYPES = ("f16", "q8_0", "q4_0")
NAMED_KERNELS = ("tl1", "tl2")

KERNEL_KEY = "tritforge.kernel"
SOURCE_KEY = "tritforge.source"
RECIPE_KEY = "tritforge.recipe"
CHECKSUM_KEY = "tritforge.checksum"
FORMAT_VERSION_KEY = "tritforge.format_version"

FORMAT_VERSION = 1
"""Raise this when an older engine would misread the files."""

CONVERTER_VERSION = 2
"""Raise this when the same source gives a different file, so that existing files are converted again."""


def layout_of(header: Header, quant: str | None) -> str | None:
    """The kernels that run a file: those asked for, or else those that it names. None for llama.cpp's own."""
    if not header.has_i2s:
        return None
    return quant if quant in LAYOUTS else str(header.metadata.get(KERNEL_KEY, "i2_s"))
