"""Whether a GGUF file still holds what was written.

Our files carry their size and a CRC-32 of all their other bytes. Tools such as llama-quantize copy that key
into files of another size, for which it says nothing.
"""

import mmap
import zlib
from pathlib import Path

import numpy as np

from tritforge.convert.options import CHECKSUM_KEY
from tritforge.formats import i2s
from tritforge.formats.ggml_types import I2_S
from tritforge.formats.gguf_header import Header
from tritforge.host.files import file_crc

_SIZE_DIGITS = 12
PLACEHOLDER = "0" * (_SIZE_DIGITS + 8)
# As the header stores the key, the type of a string, and the value's length.
_LEAD = CHECKSUM_KEY.encode() + (8).to_bytes(4, "little") + len(PLACEHOLDER).to_bytes(8, "little")


def seal(path: Path) -> None:
    """Replace the placeholder in a finished file."""
    at, checksum = _measure(path)
    with path.open("r+b") as file:
        file.seek(at)
        file.write(checksum.encode())


def has_changed(header: Header) -> bool:
    """False also where the file has no checksum of its own."""
    recorded = header.metadata.get(CHECKSUM_KEY)
    if not isinstance(recorded, str) or len(recorded.encode(errors="replace")) != len(PLACEHOLDER):
        return False
    return recorded.startswith(_size(header.path)) and recorded != _measure(header.path)[1]


def is_sealed(header: Header) -> bool:
    return CHECKSUM_KEY in header.metadata and header.metadata[CHECKSUM_KEY] == _measure(header.path)[1]


def impossible_weights(header: Header) -> str | None:
    """The first ternary tensor that no trained model has, in words. This needs no checksum."""
    for tensor in header.tensors:
        if tensor.type_id == I2_S:
            stored = np.fromfile(tensor.path, np.uint8, tensor.nbytes, offset=tensor.offset)
            if fault := i2s.find_fault(stored):
                return f"{ascii(tensor.name)[1:-1][:80]} holds {fault}"
    return None


def _size(path: Path) -> str:
    return f"{path.stat().st_size:0{_SIZE_DIGITS}x}"


def _measure(path: Path) -> tuple[int, str]:
    """Where the checksum stands, and what it should be."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        at = data.find(_LEAD) + len(_LEAD)
        before = zlib.crc32(data[:at])
    return at, f"{_size(path)}{file_crc(path, at + len(PLACEHOLDER), before):08x}"
