"""The safetensors format: the length of a JSON header, that header, then the tensors' bytes."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tritforge.checkpoint.stored import DTYPES, StoredTensor
from tritforge.errors import ModelError
from tritforge.formats.jsonfile import parse_json, refuse_lfs_pointer
from tritforge.host.files import replacing

MAX_HEADER_BYTES = 32 << 20  # a tensor takes about 120


def read_safetensors(path: Path) -> dict[str, StoredTensor]:
    """List the tensors, and check that the file holds all of their bytes."""
    text, file_size = _read_header(path)
    entries = parse_json(text, path)
    entries.pop("__metadata__", None)
    start = 8 + len(text)
    tensors = {}
    spans = []
    for name, entry in entries.items():
        label = ascii(name)[1:-1][:200]
        match entry:
            case {"dtype": str(dtype), "shape": list(shape), "data_offsets": [int(begin), int(end)]} if len(
                shape
            ) <= 8 and all(type(n) is int and 0 <= n < 1 << 62 for n in (*shape, begin, end)):
                pass
            case _:
                raise _damaged(path, f"the entry of {label} is malformed")
        if dtype in DTYPES and end - begin != _size(dtype, shape):
            raise _damaged(path, f"the shape and the size of {label} disagree")
        if start + end > file_size:
            raise _damaged(path, f"it is truncated at {file_size:,} bytes, before the end of {label}")
        tensors[name] = StoredTensor(path, label, dtype, tuple(shape) or (1,), start + begin)
        spans.append((begin, end))
    spans.sort()
    if [begin for begin, _ in spans] != [0, *(end for _, end in spans)][:-1]:
        raise _damaged(path, "its tensors overlap or leave gaps")
    return tensors


def _read_header(path: Path) -> tuple[bytes, int]:
    if not path.is_file():
        raise ModelError(f"{path} is missing, or is a broken link", remedy="download the model again")
    try:
        file_size = path.stat().st_size
        with path.open("rb") as file:
            refuse_lfs_pointer(path, file.peek(64))
            length = int.from_bytes(file.read(8), "little")
            if length > MAX_HEADER_BYTES:
                raise _damaged(path, f"its header is over the limit of {MAX_HEADER_BYTES >> 20} MB")
            if 8 + length > file_size:
                raise _damaged(path, "it is truncated inside its header")
            return file.read(length), file_size
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}", remedy="check its permissions") from error


def _damaged(path: Path, why: str) -> ModelError:
    return ModelError(f"{path} is damaged: {why}", remedy="delete it and download it again")


def _size(dtype: str, shape: Sequence[int]) -> int:
    return math.prod(shape) * np.dtype(DTYPES[dtype]).itemsize


class NewTensor(NamedTuple):
    """A tensor to write. `chunks` is called when its turn comes."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    chunks: Callable[[], Iterable[NDArray[Any]]]

    @property
    def nbytes(self) -> int:
        return _size(self.dtype, self.shape)


def write_safetensors(
    path: Path, tensors: Sequence[NewTensor], wrote: Callable[[int], None] = lambda nbytes: None
) -> None:
    entries: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for tensor in tensors:
        begin, end = end, end + tensor.nbytes
        entries[tensor.name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [begin, end]}
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for tensor in tensors:
            for chunk in tensor.chunks():
                wrote(file.write(np.ascontiguousarray(chunk).data))
