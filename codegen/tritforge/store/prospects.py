"""What a listed model would be like on this machine, before any download."""

import math
from dataclasses import dataclass

from tritforge.formats.ggml_types import I2_S, LAYOUT_OF_TYPE
from tritforge.formats.gguf_header import Header
from tritforge.formats.layouts import RIVALS
from tritforge.host.cpu import available_memory
from tritforge.host.paths import KERNEL_LIBRARY, PREBUILT, Home
from tritforge.host.progress import Reporter
from tritforge.host.threads import default_threads
from tritforge.kernels.installed import installed_isa
from tritforge.kernels.shipped import ShippedKernels
from tritforge.kernels.speeds import Speeds, ensure_speeds
from tritforge.runtime.footprint import BUFFERS, cache_of, least_weight_bytes, repacked_bytes
from tritforge.runtime.sizing import THINKING_TOKENS
from tritforge.shapes.catalog import load_shipped
from tritforge.shapes.shape_file import ListedModel
from tritforge.store.layout_choice import best_layout
from tritforge.store.listed_sizes import download_bytes, expected_header

ANSWER_TOKENS = 4096
"""The context that is counted for a model that does not think."""

_PRODUCTS_SHARE = 0.9  # of a token's time; the rest is norms, attention and sampling


@dataclass(frozen=True)
class Prospect:
    download_bytes: int
    memory_bytes: int  # in its smallest layout, with the programs and room for one answer
    fits: bool  # the memory that is free now
    can: list[str]
    tokens_per_second: float | None  # an estimate for generation with an empty context


def machine_speeds(home: Home, reporter: Reporter, again: bool = False) -> Speeds | None:
    """On the kernels that are built or shipped. Nothing is compiled for this."""
    isa, library = installed_isa(home), home.bin / KERNEL_LIBRARY
    if isa is None and (shipped := ShippedKernels.find(home, load_shipped(), None, reporter)):
        isa, library = shipped.isa.name, PREBUILT / f"{shipped.isa.name}-{KERNEL_LIBRARY}"
    threads = default_threads(home).generation
    return ensure_speeds(home, library if isa else None, isa, threads, reporter, again)


def prospect_of(model: ListedModel, speeds: Speeds | None) -> Prospect:
    header, embeds = expected_header(model), model.architecture.embeds
    can = {
        "think": model.settings.get("thinks"),
        "tools": model.settings.get("tools"),
        "see": model.mmproj,
        "embed": embeds,
    }
    tokens = THINKING_TOKENS if can["think"] else ANSWER_TOKENS
    memory = least_weight_bytes(header) + BUFFERS + cache_of(header).nbytes(tokens)
    return Prospect(
        download_bytes=download_bytes(model),
        memory_bytes=memory,
        fits=memory <= available_memory(),
        can=[name for name, able in can.items() if able],
        tokens_per_second=1 / _token_seconds(header, speeds, tokens) if speeds and not embeds else None,
    )


def _token_seconds(header: Header, speeds: Speeds, context: int) -> float:
    """A low-bit matrix takes as long for each weight as in the race, and all else as long as to read."""
    prefix = header.architecture
    experts, used = (header.metadata.get(f"{prefix}.expert_{key}", 1) for key in ("count", "used_count"))
    chosen = {own: best_layout(header, rivals, speeds, context) for rivals in RIVALS for own in rivals}
    seconds = 2 * cache_of(header).state_bytes / speeds.read_bytes  # it is read and written
    for tensor in header.tensors:
        if tensor.name == "token_embd.weight" and not header.is_tied:
            continue
        own = "i2_s" if tensor.type_id == I2_S else LAYOUT_OF_TYPE.get(tensor.type_id, "")
        layout, share = chosen.get(own, own), used / experts if "_exps." in tensor.name else 1
        if layout and layout in speeds.weights:
            seconds += share * math.prod(tensor.shape) / speeds.weights[layout]
        else:
            seconds += share * repacked_bytes(tensor.type_id, tensor.nbytes, layout) / speeds.read_bytes
    return float(seconds / _PRODUCTS_SHARE)


def speed_in_words(tokens_per_second: float | None) -> str:
    return "" if tokens_per_second is None else f"~{tokens_per_second:.{int(tokens_per_second < 9.95)}f}"
