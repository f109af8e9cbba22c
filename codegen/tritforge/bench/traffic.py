"""The bytes that generating a token reads, and how fast this machine can read any."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

from tritforge.architectures.dimensions import Matmul
from tritforge.bench.errors import BenchError
from tritforge.bench.subjects import head_of
from tritforge.formats.ggml_types import I2_S
from tritforge.formats.gguf_header import Header
from tritforge.host.commands import run_logged
from tritforge.host.cpu import available_memory, cache_bytes
from tritforge.host.paths import Home
from tritforge.kernels.binding import KernelLibrary

BANDWIDTH_TOOL = "tritforge-bandwidth"

_LEAST_BUFFER = 1 << 30
_BUFFER_OVER_CACHES = 8


@dataclass(frozen=True)
class Contents:
    """What a contestant's file holds."""

    path: str
    file_bytes: int
    parameters: int
    weight_types: list[str]  # several where some rows do not fit a type's blocks
    head_type: str | None
    bytes_per_token: int  # the layers' weights as they lie in memory, and the head; not the KV cache


def contents_of(header: Header, library: KernelLibrary, layout: str | None) -> Contents:
    """`layout` is how our engine repacks I2_S. Other programs are taken to read the file's own bytes."""
    head = head_of(header)
    layers = [tensor for tensor in header.tensors if tensor.name.startswith("blk.")]
    streamed = sum(
        library.packed_size(layout, Matmul(*tensor.shape))
        if layout and tensor.type_id == I2_S
        else tensor.nbytes
        for tensor in layers
    )
    return Contents(
        path=str(header.path),
        file_bytes=header.file_bytes,
        parameters=sum(math.prod(tensor.shape) for tensor in header.tensors),
        weight_types=sorted({tensor.type_name for tensor in layers if len(tensor.shape) > 1}),
        head_type=head.type_name if head else None,
        bytes_per_token=streamed + (head.nbytes if head else 0),
    )


def read_bandwidth(home: Home, threads: int, log: Path) -> float:
    """Bytes a second, by the fastest of several ways of reading. Takes a second or two."""
    size = min(max(_LEAST_BUFFER, _BUFFER_OVER_CACHES * cache_bytes()), available_memory() // 2)
    output = run_logged(
        [home.bin / BANDWIDTH_TOOL, str(threads), str(size >> 20)],
        log,
        "the memory's read bandwidth could not be measured",
        remedy="close other programs, and try again",
        error=BenchError,
    )
    return float(json.loads(output.splitlines()[-1])["bytes_per_second"])
