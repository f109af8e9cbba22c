"""What build/bin holds of llama.cpp, as its stamp tells. Every run asks, so this imports no build tool."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tritforge.engine.source import PIN
from tritforge.host.cpu import cpu_signature
from tritforge.host.files import digest, file_sha256
from tritforge.host.paths import KERNEL_ABI, NATIVE, THIRDPARTY, Home
from tritforge.host.stamps import Stamp

SERVER, COMPLETION = "llama-server", "llama-completion"
FIRST_TOOLS = (SERVER,)
ALL_TOOLS = (
    *FIRST_TOOLS,
    COMPLETION,
    "ggml-rpc-server",
    "llama-bench",
    "llama-perplexity",
    "llama-tokenize",
    "llama-quantize",
    "tritforge-bandwidth",
    "tritforge-logits",
)

_SOURCES = (".c", ".cpp", ".h", ".inc", ".patch", ".cmake")


@dataclass(frozen=True)
class Built:
    """What build/bin holds. It is written last, so it is absent while the folder is incomplete."""

    sources: str
    cpu: str
    settings: str
    cmake_args: list[str]
    tools: list[str]
    compilers: list[list[str]]  # none for a wheel's engine
    flags: dict[str, str]
    files: list[str]

    @property
    def is_current(self) -> bool:
        return (self.sources, self.cpu) == (sources_digest(), cpu_signature())


def gpu_library(home: Home) -> Path | None:
    """The GPU's back end, if it is built from today's sources."""
    stamp = Stamp.GPU.read(home.bin)
    library = home.bin / "gpu" / stamp.get("library", "")
    return library if stamp.get("sources") == sources_digest() and library.is_file() else None


def is_usable(home: Home, tools: Sequence[str]) -> bool:
    """Whether these tools are built from today's sources for this CPU, with whatever options."""
    built = read_stamp(home)
    return (
        built is not None
        and built.is_current
        and set(tools) <= set(built.tools)
        and all((home.bin / name).exists() for name in built.files)
    )


def built_tools(home: Home) -> list[str]:
    """What the last build made, which may be outdated."""
    built = read_stamp(home)
    return [tool for tool in (built.tools if built else ()) if tool in ALL_TOOLS]


def read_stamp(home: Home) -> Built | None:
    try:
        return Built(**Stamp.ENGINE.read(home.bin))
    except TypeError:
        return None


@cache
def sources_digest() -> str:
    files = [NATIVE / "CMakeLists.txt", KERNEL_ABI]
    for folder in (THIRDPARTY / "patches", NATIVE):
        files += sorted(file for file in folder.rglob("*") if file.suffix in _SOURCES)
    return digest(PIN.sha256, [(file.name, file_sha256(file)) for file in files])
