"""What the kernel library in build/bin was made from. Every run asks, so this imports no NumPy or Jinja."""

import sys

from tritforge.host.cpu import cpu_signature
from tritforge.host.files import digest, file_sha256
from tritforge.host.paths import KERNEL_LIBRARY, TEMPLATES, Home
from tritforge.host.stamps import Stamp

# A fused multiply-add would round activations differently from training.
FLAGS: tuple[str, ...] = ("-std=c11", "-O3", "-ffp-contract=off", "-fno-math-errno", "-Wall", "-Wextra")
if sys.platform != "win32":
    FLAGS += ("-fPIC", "-fvisibility=hidden")


def installed_isa(home: Home) -> str | None:
    """None unless build/bin has a checked library from today's templates for this CPU, with any tiles."""
    return _valid_stamp(home).get("isa")


def installed_recipe(home: Home) -> str | None:
    return _valid_stamp(home).get("recipe")


def stamp_library(home: Home, isa: str, recipe: str) -> None:
    Stamp.KERNELS.write(home.bin, {"basis": _basis(home), "recipe": recipe, "isa": isa})


def templates_digest() -> str:
    return digest(FLAGS, [file_sha256(file) for file in sorted(TEMPLATES.rglob("*")) if file.is_file()])


def _basis(home: Home) -> str:
    """Covers the library's own bytes, so a stamp never vouches for a file that it was not written for."""
    library = home.bin / KERNEL_LIBRARY
    return digest(cpu_signature(), templates_digest(), library.is_file() and file_sha256(library))


def _valid_stamp(home: Home) -> dict[str, str]:
    stamp = Stamp.KERNELS.read(home.bin)
    return stamp if stamp.get("basis") == _basis(home) else {}
