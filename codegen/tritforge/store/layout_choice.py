"""Which layout a file's ternary weights get on this machine. They give the same bits in each."""

import math

from tritforge.convert.options import NAMED_KERNELS, layout_of
from tritforge.errors import BuildError
from tritforge.formats.ggml_types import I2_S, LAYOUT_OF_TYPE
from tritforge.formats.gguf_header import Header
from tritforge.formats.layouts import RIVALS, Rivals
from tritforge.host.cpu import available_memory
from tritforge.host.paths import KERNEL_LIBRARY, Home
from tritforge.host.progress import Reporter
from tritforge.host.threads import default_threads
from tritforge.kernels.installed import installed_isa
from tritforge.kernels.speeds import Speeds, ensure_speeds, recall_speeds
from tritforge.runtime.footprint import BUFFERS, cache_of, weight_bytes
from tritforge.runtime.sizing import THINKING_TOKENS
from tritforge.runtime.traits import trained_tokens
from tritforge.store.last_model import Selection

_LEAST_WEIGHTS = 1 << 27  # fewer stay in the caches, and are fast in any layout


def rivals_of(header: Header, selection: Selection) -> Rivals | None:
    """None leaves no choice: the model is 1-bit, float or tiny, or was set up with -q tl1 or -q tl2."""
    layout = layout_of(header, selection.kernel)
    low_bit = (t for t in header.tensors if t.type_id == I2_S or t.type_id in LAYOUT_OF_TYPE)
    if layout in NAMED_KERNELS or sum(math.prod(tensor.shape) for tensor in low_bit) < _LEAST_WEIGHTS:
        return None
    return next((rivals for rivals in RIVALS if layout in rivals), None)


def choose_kernel(
    home: Home,
    header: Header,
    selection: Selection,
    reporter: Reporter,
    *,
    isa: str,
    threads: int | None = None,
    context: int | None = None,
    conversations: int = 1,
) -> str | None:
    """None is the file's own. The kernels in build/bin are raced once for each number of threads."""
    if not (rivals := rivals_of(header, selection)):
        return selection.kernel
    threads = threads or default_threads(home).generation
    try:
        speeds = ensure_speeds(home, home.bin / KERNEL_LIBRARY, isa, threads, reporter)
    except BuildError as error:  # the race decides only the speed
        reporter.warn(f"{error.cause}, so the layouts were not compared")
        speeds = None
    return best_layout(header, rivals, speeds, context, conversations)


def known_kernel(home: Home, header: Header, selection: Selection) -> str | None:
    """That of a chat, as far as it is known without a race."""
    if not (rivals := rivals_of(header, selection)):
        return selection.kernel
    return best_layout(header, rivals, known_speeds(home))


def known_speeds(home: Home) -> Speeds | None:
    isa = installed_isa(home)
    return recall_speeds(home, isa, default_threads(home).generation) if isa else None


def best_layout(
    header: Header, rivals: Rivals, speeds: Speeds | None, context: int | None = None, conversations: int = 1
) -> str | None:
    """The race's winner, unless only the compact layout leaves room for the context."""
    if not context:
        context = trained_tokens(header) if context == 0 else min(THINKING_TOKENS, trained_tokens(header))
    needed = weight_bytes(header, rivals.wide) + BUFFERS + conversations * cache_of(header).nbytes(context)
    if needed > available_memory():
        return rivals.compact
    return speeds.winner(rivals) if speeds else layout_of(header, None)
