"""Reading a GGUF file's header, quickly and within bounds.

The gguf package cannot do this job: it rejects I2_S tensors, and takes seconds over a large vocabulary.
"""

import math
import mmap
import re
import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

from tritforge.errors import ModelError
from tritforge.formats.ggml_types import I2_S, PQ2_0, encodings
from tritforge.formats.jsonfile import refuse_lfs_pointer

# The largest published headers hold about 15 MB, 100 keys, 2,000 tensors and 600,000 strings.
MAX_HEADER_BYTES = 256 << 20
MAX_KEYS = 1 << 16
MAX_TENSORS = 1 << 17
MAX_STRINGS = 1 << 24

STRING, ARRAY = 8, 9
_SPLIT_NAME = re.compile(r"(.*)-\d{5}-of-(\d{5})(\.gguf)", re.IGNORECASE)
_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}


@dataclass(frozen=True)
class Array:
    """A metadata array, left on disk until `values` is called."""

    path: Path
    offset: int
    element_type: int
    length: int

    def __len__(self) -> int:
        return self.length

    def values(self) -> list[Any]:
        with _cursor(self.path) as cursor:
            cursor.position = self.offset
            if self.element_type == STRING:
                return [cursor.string() for _ in range(self.length)]
            return list(cursor.unpack(f"{self.length}{_SCALARS[self.element_type]}"))


@dataclass(frozen=True)
class TensorInfo:
    path: Path  # of the part that holds it, in a split model
    name: str
    shape: tuple[int, ...]  # in NumPy's order: (rows, columns)
    type_id: int  # PQ2_0's own, also in the older files that store it under Q2_0's
    offset: int  # from the start of the file
    nbytes: int
    type_name: str  # forks reuse ids, so this also takes the tensor's size into account


@dataclass(frozen=True)
class Header:
    path: Path
    metadata: dict[str, Any]
    value_types: dict[str, int]
    tensors: tuple[TensorInfo, ...]

    @property
    def files(self) -> list[Path]:
        """More than one for a split model."""
        return list(dict.fromkeys([self.path, *(tensor.path for tensor in self.tensors)]))

    @property
    def file_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.files)

    @property
    def architecture(self) -> str:
        return str(self.metadata.get("general.architecture", ""))

    @property
    def has_chat_template(self) -> bool:
        return "tokenizer.chat_template" in self.metadata

    @property
    def is_tied(self) -> bool:
        return all(tensor.name != "output.weight" for tensor in self.tensors)

    @property
    def has_i2s(self) -> bool:
        return any(tensor.type_id == I2_S for tensor in self.tensors)


def read_header(path: Path) -> Header:
    """A model's header. Any part of a split model gives the first one's, with the tensors of all."""
    named = _read_part(path)
    count = named.metadata.get("split.count", 1)
    if count in (0, 1):
        return named
    name = _SPLIT_NAME.fullmatch(path.name)
    if not name or int(name[2]) != count:
        raise ModelError(
            f"{path} is one part of a split model, and the others are found by its name",
            remedy="give the parts their names back, such as NAME-00001-of-00002.gguf",
        )
    parts = []
    for number in range(1, int(name[2]) + 1):
        file = path.with_name(f"{name[1]}-{number:05}-of-{name[2]}{name[3]}")
        if not file.is_file():
            raise ModelError(f"{file} is missing", remedy="download every part of this split model")
        parts.append(named if file == path else _read_part(file))
    return replace(parts[0], tensors=tuple(tensor for part in parts for tensor in part.tensors))


def _read_part(path: Path) -> Header:
    """Parse the header, and check that the file holds every tensor that it lists."""
    with _cursor(path) as cursor:
        cursor.signature()
        tensor_count = cursor.count("Q", MAX_TENSORS, "tensors")
        metadata: dict[str, Any] = {}
        value_types: dict[str, int] = {}
        for _ in range(cursor.count("Q", MAX_KEYS, "metadata keys")):
            key = cursor.string()
            if key in metadata:
                cursor.damaged(f"the key {key[:80]!r} appears twice")
            (value_types[key],) = cursor.unpack("I")
            metadata[key] = cursor.value(value_types[key])
        entries = [cursor.tensor_entry() for _ in range(tensor_count)]
        tensors = _locate(cursor, entries, metadata.get("general.alignment", 32))
    return Header(path, metadata, value_types, tuple(tensors))


_Entry = tuple[str, tuple[int, ...], int, int]


class _Cursor:
    def __init__(self, path: Path, data: mmap.mmap | bytes) -> None:
        self.path = path
        self.data = data
        self.position = 0
        self.strings_left = MAX_STRINGS

    def damaged(self, why: str) -> NoReturn:
        raise ModelError(
            f"{self.path} is damaged: {why}", remedy="delete it, then download or convert it again"
        )

    def skip(self, size: int) -> int:
        start, self.position = self.position, self.position + size
        if self.position > len(self.data):
            self.damaged("it is truncated inside its header")
        if self.position > MAX_HEADER_BYTES:
            self.damaged(f"its header is over the limit of {MAX_HEADER_BYTES >> 20} MB")
        return start

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack_from("<" + layout, self.data, self.skip(struct.calcsize("<" + layout)))

    def count(self, layout: str, limit: int, what: str) -> int:
        count: int = self.unpack(layout)[0]
        if count > limit:
            self.damaged(f"it claims {count} {what}, and the limit is {limit}")
        return count

    def signature(self) -> None:
        refuse_lfs_pointer(self.path, self.data[:64])
        if self.data[:4] != b"GGUF":
            raise ModelError(
                f"{self.path} is not a GGUF file", remedy="give a .gguf file, or download it again"
            )
        _, version = self.unpack("4sI")
        if version not in (2, 3):
            raise ModelError(
                f"{self.path} has GGUF version {version}, and only little-endian versions 2 and 3 can be "
                "read",
                remedy="convert the model again from its checkpoint",
            )

    def string(self) -> str:
        start = self.skip(self.unpack("Q")[0])
        return self.data[start : self.position].decode(errors="surrogateescape")

    def value(self, value_type: int) -> Any:
        if value_type == STRING:
            return self.string()
        if value_type != ARRAY:
            return self.unpack(self.scalar_layout(value_type))[0]
        element_type, length = self.unpack("IQ")
        array = Array(self.path, self.position, element_type, length)
        if element_type == STRING:
            self.skip_strings(length)
        else:
            self.skip(length * struct.calcsize(self.scalar_layout(element_type)))
        return array

    def scalar_layout(self, value_type: int) -> str:
        if value_type not in _SCALARS:
            self.damaged(f"a metadata value has the unusable type {value_type}")
        return _SCALARS[value_type]

    def skip_strings(self, count: int) -> None:
        """The one hot loop: a vocabulary and its merges are half a million strings."""
        self.strings_left -= count
        if self.strings_left < 0:
            self.damaged(f"it claims more than {MAX_STRINGS} strings")
        length_at, data, end = struct.Struct("<Q").unpack_from, self.data, self.position
        try:
            for _ in range(count):
                end += 8 + length_at(data, end)[0]
        except (struct.error, OverflowError):
            self.damaged("it is truncated inside its header")
        self.skip(end - self.position)

    def tensor_entry(self) -> _Entry:
        name = self.string()
        shape = self.unpack(f"{self.count('I', 4, 'dimensions for a tensor')}Q")[::-1]
        type_id, offset = self.unpack("IQ")
        return name, shape or (1,), type_id, offset


@contextmanager
def _cursor(path: Path) -> Iterator[_Cursor]:
    if not path.is_file():
        raise ModelError(
            f"{path} does not exist or is not a file", remedy="check the path, or set the model up"
        )
    try:
        if path.stat().st_size == 0:  # which mmap refuses
            yield _Cursor(path, b"")
            return
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield _Cursor(path, data)
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}", remedy="check its permissions") from error


def _locate(cursor: _Cursor, entries: list[_Entry], alignment: object) -> list[TensorInfo]:
    """Tensors lie end to end, so the room before the next one tells which encoding an id stands for."""
    if not isinstance(alignment, int) or alignment < 1 or alignment & (alignment - 1):
        cursor.damaged("general.alignment is not a power of two")
    if len({entry[0] for entry in entries}) != len(entries):
        cursor.damaged("two tensors have the same name")
    if entries and entries[0][3]:
        cursor.damaged("its first tensor does not follow the header")
    start = cursor.position + -cursor.position % alignment
    offsets = [start + entry[3] for entry in entries]
    file_size = len(cursor.data)
    rooms = [end - offset for offset, end in zip(offsets, [*offsets[1:], file_size], strict=False)]
    sizes = [
        encodings(type_id, math.prod(shape[:-1]), shape[-1]) or {f"type {type_id}": max(room, 0)}
        for (_, shape, type_id, _), room in zip(entries, rooms, strict=True)
    ]
    # An id has one meaning in a file: a small tensor fits several, and a truncated one may fit a wrong one.
    fitted = Counter(
        (entry[2], type_name)
        for entry, known, room in zip(entries, sizes, rooms, strict=True)
        for type_name, size in known.items()
        if size <= room < size + alignment
    )
    tensors: list[TensorInfo] = []
    for (name, shape, type_id, _), known, offset, room in zip(entries, sizes, offsets, rooms, strict=True):
        type_name = max(known, key=lambda meaning: fitted[type_id, meaning])
        nbytes = known[type_name]
        if offset + nbytes > file_size:
            cursor.damaged(f"it is truncated at {file_size:,} bytes, before the end of {name[:80]!r}")
        is_last = len(tensors) + 1 == len(entries)  # only that may have bytes behind it
        if not (is_last or nbytes <= room < nbytes + alignment):
            cursor.damaged(f"{name[:80]!r} takes {room:,} bytes where {type_name} needs {nbytes:,}")
        read_as = PQ2_0 if type_name == "PQ2_0" else type_id
        tensors.append(TensorInfo(cursor.path, name, shape, read_as, offset, nbytes, type_name))
    return tensors
