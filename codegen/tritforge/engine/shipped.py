"""The engine that a platform wheel brings."""

from collections.abc import Sequence

from tritforge.engine.build import publish
from tritforge.engine.installed import Built, is_usable, read_stamp, sources_digest
from tritforge.host.cpu import cpu_signature
from tritforge.host.paths import PREBUILT, Home
from tritforge.host.stamps import Stamp

_SETTINGS = "shipped"


def has(tools: Sequence[str]) -> bool:
    return set(tools) <= set(Stamp.PREBUILT.read(PREBUILT).get("tools", ()))


def install(home: Home) -> bool:
    """Copy it into build/bin, where tuned kernels can lie beside it. Return whether it was not there."""
    listing, built = Stamp.PREBUILT.read(PREBUILT), read_stamp(home)
    if built and built.settings == _SETTINGS and is_usable(home, listing["tools"]):
        return False
    wanted = Built(
        sources_digest(), cpu_signature(), _SETTINGS, [], listing["tools"], compilers=[], flags={}, files=[]
    )
    publish([PREBUILT / name for name in listing["files"]], home, wanted)
    return True
