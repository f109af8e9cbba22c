"""What the engine is told about the prefix store: whether to use it, where, how large, and for which bits."""

import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tritforge.errors import EngineError
from tritforge.formats.ggml_types import I2_S, ID_OF_NAME, LAYOUT_OF_TYPE
from tritforge.formats.gguf_header import Header
from tritforge.host.cpu import available_memory
from tritforge.host.file_states import state_of
from tritforge.host.files import digest
from tritforge.host.outputs import Output
from tritforge.host.paths import Home, long_path
from tritforge.host.stamps import Stamp
from tritforge.runtime.cache_types import cache_in
from tritforge.runtime.footprint import BUFFERS, weight_bytes
from tritforge.runtime.run import Run
from tritforge.runtime.traits import draft_tensors, embeds, is_low_bit, trained_tokens

LIMIT_VARIABLE = "TRITFORGE_PREFIX_STORE_GB"

_GB = 10**9
_DISK_GB, _MOST_DISK_GB, _MEMORY_GB = 10, 10**6, 2
_SHORT_TOKENS, _FEWEST_SHORT_PROMPTS = 256, 4  # the engine writes no shorter prompt to the disk
_WIDE_TYPES = ("f32", "f16", "bf16", "q8_0", "q4_0", "q4_k", "q6_k")  # that our kernels multiply
_EXACT_TYPES = {I2_S, *LAYOUT_OF_TYPE, *(ID_OF_NAME[name] for name in _WIDE_TYPES)}
_ENGINES_OWN = re.compile(r"LLAMA_(?!API_KEY$)|GGML_")


def prefix_folder(home: Home, model: Path) -> Path:
    return home.output(Output.PREFIXES) / digest(model.resolve())


def disk_limit() -> int:
    """In bytes, for all of a home's models together."""
    text = os.environ.get(LIMIT_VARIABLE, "").strip()
    with suppress(ValueError):
        if math.isfinite(gigabytes := float(text or _DISK_GB)) and gigabytes >= 0:
            return round(min(gigabytes, _MOST_DISK_GB) * _GB)
    raise EngineError(
        f"{LIMIT_VARIABLE} is {text[:40]!r}, which is not a size",
        remedy="give a number of gigabytes, such as 20, or 0 to keep no prompts on the disk",
    )


def stored_bytes(folder: Path) -> int:
    total = 0
    for file in folder.rglob("*"):
        with suppress(OSError):  # a running model has just evicted it
            total += file.stat().st_size if file.is_file() else 0
    return total


def is_exact(run: Run) -> bool:
    """Whether a token gets the same bits in any batch. The engine checks the settings of its cache."""
    uses_our_kernels = os.environ.get("TRITFORGE_STOCK_KERNELS", "") in ("", "0")
    return uses_our_kernels and not (run.gpu or run.workers) and _has_exact_layers(run.model)


def prefix_variables(bin_dir: Path, run: Run) -> Mapping[str, str]:
    """Call it just before the engine loads the files. An empty identity switches the store off."""
    if run.prefixes is None or not is_exact(run) or embeds(run.model):
        return {"TRITFORGE_PREFIX_IDENTITY": ""}
    disk, memory, spare = disk_limit(), _memory_limit(run), 0
    if disk:
        if memory >= 2 * (short := _room_for_short_prompts(run)):
            memory, spare = short, memory - short
        with suppress(OSError):  # a home that cannot be written can still run
            run.prefixes.parent.mkdir(mode=0o700, exist_ok=True)
    return {
        "TRITFORGE_PREFIX_IDENTITY": _identity(bin_dir, run),
        "TRITFORGE_PREFIX_FILES": "\n".join(map(str, [run.model.path, *run.adapters])),
        "TRITFORGE_PREFIX_FOLDER": str(long_path(run.prefixes)),
        "TRITFORGE_PREFIX_DISK": str(disk),
        "TRITFORGE_PREFIX_MEMORY": str(memory),
        "TRITFORGE_PREFIX_SPARE": str(spare),  # for scored prompts, and long ones that the disk refuses
    }


def _has_exact_layers(model: Header) -> bool:
    guessing = draft_tensors(model)  # whose bits do not matter
    layers = (t for t in model.tensors if t.name.startswith("blk.") and t.name not in guessing)
    return is_low_bit(model) and all(tensor.type_id in _EXACT_TYPES for tensor in layers)


def _identity(bin_dir: Path, run: Run) -> str:
    """All that may change a bit, but for the cache's type and the adapters' scales, which the engine adds.

    Any of llama.cpp's flags and variables counts, since a needless difference costs only time.
    """
    engine = {
        key: value for key, value in Stamp.ENGINE.read(bin_dir).items() if key not in ("tools", "files")
    }
    variables = {name: value for name, value in os.environ.items() if _ENGINES_OWN.match(name)}
    try:
        files = state_of([*run.model.files, *run.adapters])
    except OSError:  # the engine will say which is missing
        return ""
    kernels = Stamp.KERNELS.read(bin_dir).get("basis")
    longest = max(run.room, trained_tokens(run.model))  # from which the rotation's scaling is reckoned
    return digest(files, engine, kernels, run.kernel, longest, list(run.extra), variables)


def _memory_limit(run: Run) -> int:
    """Half of what full contexts would leave free, and at least the room that was planned for checkpoints."""
    cache = cache_in(run.cache_type, run.model)
    left = (
        available_memory()
        - weight_bytes(run.model, run.kernel)
        - BUFFERS
        - run.parallel * cache.nbytes(run.room)
    )
    planned = run.parallel * (run.checkpoints or 0) * cache.checkpoint_bytes
    return max(0, min(_MEMORY_GB * _GB, max(left // 2, planned + planned // 8)))


def _room_for_short_prompts(run: Run) -> int:
    """They are quick to compute again, so few are kept. Eviction needs an eighth to spare."""
    cache = cache_in(run.cache_type, run.model)
    each = _SHORT_TOKENS * cache.token_bytes + max(2, run.checkpoints or 0) * cache.checkpoint_bytes
    return max(_FEWEST_SHORT_PROMPTS, run.parallel) * each * 9 // 8
