"""The types that can be asked for, and the metadata keys that record the choice."""

import math
from collections import Counter

from tritforge.architectures.dimensions import Matmul
from tritforge.formats.ggml_types import I2_S, ID_OF_NAME, KERNEL_GROUP, LAYOUT_OF_TYPE
from tritforge.formats.gguf_header import Header
from tritforge.formats.layouts import GROUP_RIVALS
from tritforge.formats.weight_formats import FORMATS
from tritforge.shapes.tiles import LAYOUTS

FLOAT_MODEL_TYPES = ("f16", "q8_0", "q4_0")
TYPE_IDS = dict.fromkeys(LAYOUTS, I2_S) | {name: ID_OF_NAME[name] for name in (*FORMATS, *FLOAT_MODEL_TYPES)}
QUANT_TYPES = tuple(TYPE_IDS)
EMBD_TYPES = ("f16", "q8_0", "q4_0")
NAMED_KERNELS = LAYOUTS[1:]  # a file that names none runs on the first
KERNELS = (*LAYOUTS, *GROUP_RIVALS)  # that can be asked for

KERNEL_KEY = "tritforge.kernel"
SOURCE_KEY = "tritforge.source"
RECIPE_KEY = "tritforge.recipe"
CHECKSUM_KEY = "tritforge.checksum"
FORMAT_VERSION_KEY = "tritforge.format_version"

FORMAT_VERSION = 1
"""Raise this when an older engine would misread the files."""

CONVERTER_VERSION = 3
"""Raise this when the same source gives a different file, so that existing files are converted again."""


def layout_of(header: Header, kernel: str | None) -> str | None:
    """The kernels that run most of a file, or None for llama.cpp's own. `kernel` counts if it suits it."""
    if not header.has_i2s:
        return next(iter(group_matmuls(header, kernel)), None)
    return kernel if kernel in LAYOUTS else str(header.metadata.get(KERNEL_KEY, "i2_s"))


def group_matmuls(header: Header, kernel: str | None = None) -> dict[str, tuple[Matmul, ...]]:
    """The layers' matrices (of experts, one) that each group layout runs, the busiest layout first."""
    weights: Counter[str] = Counter()
    shapes: dict[str, dict[Matmul, None]] = {}
    for tensor in header.tensors:
        layout, shape = LAYOUT_OF_TYPE.get(tensor.type_id), tensor.shape
        if layout in GROUP_RIVALS and kernel in GROUP_RIVALS:
            layout = kernel
        if layout and tensor.name.startswith("blk.") and len(shape) > 1 and shape[-1] % KERNEL_GROUP == 0:
            weights[layout] += math.prod(shape)
            shapes.setdefault(layout, {})[Matmul(*shape[-2:])] = None
    return {layout: tuple(shapes[layout]) for layout, _ in weights.most_common()}
