"""Whether a GGUF file still holds what was written.

Our files carry their size and a CRC-32 of all their other bytes. Tools such as llama-quantize copy that key
into files of another size, for which it says nothing.
"""

import math
import mmap
import zlib
from pathlib import Path

import numpy as np

from tritforge.checkpoint.holes import has_ragged_zeros
from tritforge.checkpoint.receipt import is_as_published
from tritforge.checkpoint.stored import StoredTensor, slabs
from tritforge.convert.options import CHECKSUM_KEY
from tritforge.convert.recipe import remedy_for_damage
from tritforge.errors import ModelError
from tritforge.formats import groups, i2s
from tritforge.formats.ggml_types import I2_S
from tritforge.formats.gguf_header import Header
from tritforge.host.files import file_crc

_STRETCH = 4096  # zero bytes in a type with groups, as the engine refuses them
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


class ChangedFileError(ModelError):
    """The file may still run: people do edit a GGUF file's metadata in place."""


def check_sound(header: Header) -> None:
    """Raise if the file is damaged, or may be. Reads all of it."""
    if is_sealed(header):
        return
    refuse_impossible_weights(header)
    if _has_own_checksum(header):
        raise ChangedFileError(
            f"{header.path} has changed since it was written",
            remedy=f"unless you edited it, {remedy_for_damage(header)}",
        )


def refuse_impossible_weights(header: Header) -> None:
    if (fault := _impossible_weights(header)) and not all(map(is_as_published, header.files)):
        raise ModelError(f"{header.path} is damaged: {fault}", remedy=remedy_for_damage(header))


def is_sealed(header: Header) -> bool:
    return _has_own_checksum(header) and header.metadata[CHECKSUM_KEY] == _measure(header.path)[1]


def _has_own_checksum(header: Header) -> bool:
    return str(header.metadata.get(CHECKSUM_KEY)).startswith(_size(header.path))


def _impossible_weights(header: Header) -> str | None:
    """The first matrix that no trained model has, in words. This needs no checksum."""
    for tensor in header.tensors:
        name, fault = ascii(tensor.name)[1:-1][:80], None
        if tensor.type_id == I2_S:
            fault = i2s.find_fault(np.fromfile(tensor.path, np.uint8, tensor.nbytes, offset=tensor.offset))
        elif len(tensor.shape) > 1 and tensor.nbytes:
            rows = math.prod(tensor.shape[:-1])
            stored = StoredTensor(tensor.path, name, "U8", (rows, tensor.nbytes // rows), tensor.offset)
            encoding = groups.BY_TYPE_ID.get(tensor.type_id)
            if has_ragged_zeros(stored) or (encoding and _has_stretch_of_zeros(stored)):
                fault = "a run of zero bytes"
            elif encoding and not all(
                np.isfinite(encoding.scales(stored.raw(*span))).all() for span in slabs(*stored.shape)
            ):
                fault = "a scale that is NaN or infinite"
        if fault:
            return f"{name} holds {fault}"
    return None


def _has_stretch_of_zeros(stored: StoredTensor) -> bool:
    """A writer may pad the end of a vocabulary with them."""
    rows, row_bytes = stored.shape
    trained = rows if stored.name.startswith("blk.") else rows - rows // 16
    return any(i2s.has_hole(stored.raw(*span), _STRETCH) for span in slabs(trained, row_bytes))


def _size(path: Path) -> str:
    return f"{path.stat().st_size:0{_SIZE_DIGITS}x}"


def _measure(path: Path) -> tuple[int, str]:
    """Where the checksum stands, and what it should be."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        at = data.find(_LEAD) + len(_LEAD)
        before = zlib.crc32(data[:at])
    return at, f"{_size(path)}{file_crc(path, at + len(PLACEHOLDER), before):08x}"
