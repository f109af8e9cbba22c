"""The bytes that generating a token reads, and how fast this machine can read any."""

import json
import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tritforge.architectures.dimensions import Matmul
from tritforge.architectures.gguf_keys import read_size
from tritforge.architectures.input_norms import has_input_norms
from tritforge.bench.errors import BenchError
from tritforge.errors import ModelError
from tritforge.formats.ggml_types import I2_S, KERNEL_GROUP, LAYOUT_OF_TYPE
from tritforge.formats.gguf_header import Header, TensorInfo
from tritforge.host.commands import run_logged
from tritforge.host.cpu import available_memory, cache_bytes
from tritforge.host.paths import Home, program
from tritforge.kernels.binding import KernelLibrary
from tritforge.shapes.tiles import ALL_LAYOUTS

BANDWIDTH_TOOL = "tritforge-bandwidth"

_LEAST_BUFFER = 1 << 30
_BUFFER_OVER_CACHES = 8
_MOST_SIZE = 1 << 20
_NEVER_LOW_BIT = ("ssm_alpha.weight", "ssm_beta.weight", "ssm_conv1d.weight", "ffn_gate_inp.weight")


@dataclass(frozen=True)
class Contents:
    """What a contestant's file holds."""

    path: str
    file_bytes: int
    parameters: int
    weight_types: list[str]  # several where some rows do not fit a type's blocks
    head_type: str | None
    bytes_per_token: int  # the weights that it meets, as they lie in memory, and any recurrent state


def head_of(header: Header) -> TensorInfo | None:
    """The output head, which is the table of embeddings where the two are tied."""
    tensors = {tensor.name: tensor for tensor in header.tensors}
    return tensors.get("output.weight") or tensors.get("token_embd.weight")


def contents_of(header: Header, library: KernelLibrary | None, quant: str = "i2_s") -> Contents:
    """With a library, as our engine repacks the file. Other programs are taken to read its own bytes.

    The KV cache is not counted, as it grows with the text.
    """

    size = partial(_number, header)

    def read(tensor: TensorInfo) -> int:
        layout = quant if tensor.type_id == I2_S else None
        if tensor.shape[-1] % KERNEL_GROUP == 0:
            layout = LAYOUT_OF_TYPE.get(tensor.type_id, layout)
        nbytes = tensor.nbytes
        if library and layout in ALL_LAYOUTS and len(tensor.shape) > 1:
            nbytes = math.prod(tensor.shape[:-2]) * library.packed_size(layout, Matmul(*tensor.shape[-2:]))
        if "_exps." in tensor.name and size("expert_count"):
            return nbytes * size("expert_used_count") // size("expert_count")
        return nbytes

    blocks = size("block_count")  # the last may only draft
    drafts = {str(block) for block in range(max(0, blocks - size("nextn_predict_layers")), blocks)}
    layers = [t for t in header.tensors if t.name.startswith("blk.") and t.name.split(".")[1] not in drafts]
    matrices = [t for t in layers if len(t.shape) > 1 and not t.name.endswith(_NEVER_LOW_BIT)]
    # Each delta net keeps a matrix for each head, and all but one of its convolution's inputs.
    state = sum(
        4 * (size("ssm.inner_size") * size("ssm.state_size") + math.prod(t.shape) - t.shape[0])
        for t in layers
        if t.name.endswith(".ssm_conv1d.weight")
    )
    head = None if has_input_norms([tensor.name for tensor in layers]) else head_of(header)
    return Contents(
        path=str(header.path),
        file_bytes=header.file_bytes,
        parameters=sum(math.prod(tensor.shape) for tensor in header.tensors),
        weight_types=sorted({tensor.type_name for tensor in matrices}),
        head_type=head.type_name if head else None,
        bytes_per_token=sum(map(read, layers)) + state + (read(head) if head else 0),
    )


def _number(header: Header, key: str) -> int:
    """One of the architecture's sizes, or 0."""
    try:
        return read_size(header, key, _MOST_SIZE)
    except ModelError:
        return 0


def read_bandwidth(home: Home, threads: int, log: Path) -> float:
    """Bytes a second, by the fastest of several ways of reading. Takes a second or two."""
    size = min(max(_LEAST_BUFFER, _BUFFER_OVER_CACHES * cache_bytes()), available_memory() // 2)
    output = run_logged(
        [program(home.bin, BANDWIDTH_TOOL), str(threads), str(size >> 20)],
        log,
        "the memory's read bandwidth could not be measured",
        remedy="close other programs, and try again",
        error=BenchError,
    )
    return float(json.loads(output.splitlines()[-1])["bytes_per_second"])
