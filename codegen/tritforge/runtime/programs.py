"""Whether build/bin can run a model as things are. This reads files, and starts nothing."""

from collections.abc import Sequence

from tritforge.engine.installed import is_usable
from tritforge.formats.gguf_header import Header
from tritforge.host.cpu import available_memory
from tritforge.host.paths import Home
from tritforge.kernels.installed import installed_isa
from tritforge.runtime.footprint import least_weight_bytes


def ready_isa(home: Home, tools: Sequence[str]) -> str | None:
    """The kernels' instruction set, or None if they or one of these tools must be built first."""
    return installed_isa(home) if is_usable(home, tools) else None


def fits_in_memory(header: Header) -> bool:
    """A model that does not may be meant for workers."""
    return least_weight_bytes(header) < available_memory()
