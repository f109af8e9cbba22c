"""Reading a llama2.c checkpoint: a few integers, then float32 arrays that each span all layers."""

import math
import struct
from dataclasses import asdict
from pathlib import Path

from tritforge.architectures.base import Config
from tritforge.architectures.dimensions import LIMITS, MAX_CONTEXT, Dimensions
from tritforge.architectures.llama import LLAMA
from tritforge.architectures.rope import Rope
from tritforge.checkpoint import names
from tritforge.checkpoint.grouping import sampled_layers
from tritforge.checkpoint.records import Checkpoint, Layer
from tritforge.checkpoint.stored import StoredTensor
from tritforge.checkpoint.weights import Projection, float_dialect
from tritforge.errors import ModelError

_MAGIC = b"24ka"
_LEGACY_HEADER, _VERSIONED_HEADER = 28, 256
_NORMS = ("input_layernorm", "post_attention_layernorm")
_ATTENTION = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj")
_FFN = ("mlp.gate_proj", "mlp.down_proj", "mlp.up_proj")
_LEGACY_ORDER = ("embeddings", _NORMS[0], *_ATTENTION, _NORMS[1], *_FFN, "final_norm", "rope_tables")
_VERSIONED_ORDER = (*_NORMS, "final_norm", "embeddings", *_ATTENTION, *_FFN)


def read_llama2c(path: Path, *, ternarize: bool) -> Checkpoint:
    config, tied, legacy = _read_header(path)
    dimensions = config.dimensions
    arrays = _locate_arrays(path, config, tied, legacy)
    sample = [
        arrays[name][at] for at in sampled_layers(dimensions.num_hidden_layers) for name in _ATTENTION + _FFN
    ]
    dialect = float_dialect(sample, latent=ternarize)

    def layer(index: int) -> Layer:
        projections = {
            name: Projection(
                shape,
                dialect,
                arrays[name][index],
                stored_pair_head_dim=dimensions.head_dim if in_pairs else 0,
            )
            for name, _, shape, in_pairs in LLAMA.matrices(dimensions)
        }
        return Layer({name: arrays[name][index] for name in _NORMS}, projections)

    tokenizer = _find_tokenizer(path, dimensions.vocab_size)
    return Checkpoint(
        folder=path.parent,
        config=config,
        dialect=dialect,
        embeddings=arrays["embeddings"][0],
        layers=tuple(layer(index) for index in range(dimensions.num_hidden_layers)),
        final_norm=arrays["final_norm"][0],
        head=arrays["embeddings" if tied else "head"][0],
        files=(path, tokenizer),
        llama2c_tokenizer=tokenizer,
    )


def _read_header(path: Path) -> tuple[Config, bool, bool]:
    """The config, whether the head is the embeddings, and whether the layout is the legacy one."""
    try:
        with path.open("rb") as file:
            header = file.read(_VERSIONED_HEADER).ljust(_VERSIONED_HEADER, b"\0")
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}", remedy="check the path") from error
    if header.startswith((b"PK\3\4", b"\x80\x02\x8a")):
        raise names.pickled_weights(str(path.parent), path.name)
    legacy = not header.startswith(_MAGIC)
    if not legacy and (version := struct.unpack_from("<i", header, 4)[0]) != 1:
        raise ModelError(
            f"{path} is a llama2.c export of version {version}, and only the float versions 0 and 1 can be "
            "read",
            remedy="export it again with --version 0",
        )
    fields = struct.unpack_from("<7i?", header, 0 if legacy else 8)
    hidden, inner, layers, heads, kv_heads, vocabulary, context, shared_flag = fields
    head_dim = hidden // max(heads, 1)
    dimensions = Dimensions(hidden, inner, layers, heads, kv_heads, head_dim, abs(vocabulary))
    in_range = all(1 <= size <= LIMITS[key] for key, size in asdict(dimensions).items())
    if not in_range or not 1 <= context <= MAX_CONTEXT or hidden % (2 * heads) or heads % kv_heads:
        raise ModelError(
            f"{path} is not a llama2.c checkpoint: its header holds impossible dimensions",
            remedy="export it again",
        )
    config = Config(LLAMA, dimensions, context, 1e-5, Rope(head_dim))
    return config, vocabulary > 0 if legacy else shared_flag, legacy


def _locate_arrays(path: Path, config: Config, tied: bool, legacy: bool) -> dict[str, list[StoredTensor]]:
    dimensions = config.dimensions
    hidden, table = (dimensions.hidden_size,), (dimensions.vocab_size, dimensions.hidden_size)
    per_layer = {
        **dict.fromkeys(_NORMS, hidden),
        **{matrix.name: matrix.shape for matrix in LLAMA.matrices(dimensions)},
    }
    rope_tables = (config.context_length, dimensions.head_dim)
    shapes = per_layer | {
        "embeddings": table,
        "head": table,
        "final_norm": hidden,
        "rope_tables": rope_tables,
    }
    offset = _LEGACY_HEADER if legacy else _VERSIONED_HEADER
    arrays: dict[str, list[StoredTensor]] = {}
    for name in (*(_LEGACY_ORDER if legacy else _VERSIONED_ORDER), *([] if tied else ["head"])):
        for _ in range(dimensions.num_hidden_layers if name in per_layer else 1):
            arrays.setdefault(name, []).append(StoredTensor(path, name, "F32", tuple(shapes[name]), offset))
            offset += 4 * math.prod(shapes[name])
    if (size := path.stat().st_size) != offset:
        raise ModelError(
            f"{path} is {'truncated' if size < offset else 'damaged'}: it has {size:,} bytes and its "
            f"llama2.c header calls for {offset:,}",
            remedy="download or export it again",
        )
    return arrays


def _find_tokenizer(checkpoint: Path, vocab_size: int) -> Path:
    """llama2.c names a custom vocabulary after its size."""
    files = names.list_files(checkpoint.parent)
    for name in (f"tok{vocab_size}.bin", "tokenizer.bin"):
        if name in files and files[name].is_file():
            return files[name]
    raise ModelError(
        f"{checkpoint} has no tokenizer.bin beside it", remedy="copy the one it was trained with there"
    )
