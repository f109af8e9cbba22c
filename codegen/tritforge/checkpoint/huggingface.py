"""Reading a Hugging Face folder: config.json and safetensors files with Llama's tensor names."""

from pathlib import Path

import numpy as np

from tritforge.architectures.base import Config, Norm
from tritforge.architectures.dimensions import Matmul
from tritforge.checkpoint import names
from tritforge.checkpoint.config import Storage, read_config
from tritforge.checkpoint.grouping import sampled_layers
from tritforge.checkpoint.pooling import check_pooling
from tritforge.checkpoint.records import Checkpoint, Layer
from tritforge.checkpoint.safetensors import MAX_HEADER_BYTES, read_safetensors
from tritforge.checkpoint.stored import FLOAT_DTYPES, StoredTensor, slabs
from tritforge.checkpoint.weights import Dialect, Projection, float_dialect
from tritforge.errors import ModelError
from tritforge.formats.jsonfile import read_json

_EMBEDDINGS, _HEAD = "model.embed_tokens.weight", "lm_head.weight"

# What torch.compile, DDP, FSDP, activation checkpointing and PEFT add to a module's name.
_WRAPPERS = {
    "_orig_mod",
    "module",
    "_fsdp_wrapped_module",
    "_checkpoint_wrapped_module",
    "base_model",
    "model",
}


def _plain_name(name: str) -> str:
    """As a causal language model of transformers saves it."""
    inner = ".".join(part for part in name.split(".") if part not in _WRAPPERS)
    return inner if inner == _HEAD else f"model.{inner}"


class _Tensors:
    """The stored tensors, each to be taken once. Any left over would be mathematics that we leave out."""

    def __init__(self, config_path: Path, shards: list[Path]) -> None:
        self.config_path = config_path
        self.left: dict[str, StoredTensor] = {}
        for shard in shards:
            for stored_name, tensor in read_safetensors(shard).items():
                name = _plain_name(stored_name)
                if name in self.left:
                    raise ModelError(
                        f"{tensor} is also in {self.left[name].path.name}",
                        remedy="move one model's files elsewhere",
                    )
                if not name.endswith("rotary_emb.inv_freq"):  # a cache, which follows from the config
                    self.left[name] = tensor

    def peek(self, *spellings: str) -> tuple[str, StoredTensor]:
        for name in spellings:
            if name in self.left:
                return name, self.left[name]
        raise ModelError(
            f"{self.config_path} calls for the tensor {spellings[0]}, which no file beside it holds",
            remedy="download the model again",
        )

    def take(
        self, *spellings: str, shape: tuple[int, ...], dtypes: tuple[str, ...] = FLOAT_DTYPES
    ) -> StoredTensor:
        name, tensor = self.peek(*spellings)
        if tensor.dtype not in dtypes:
            raise ModelError(
                f"{tensor} has the type {tensor.dtype[:20]!r}, not {' or '.join(dtypes)}",
                remedy="use the model's original checkpoint",
            )
        if tensor.shape != shape:
            raise ModelError(
                f"{tensor} has the shape {list(tensor.shape)}, but {self.config_path.name} calls for "
                f"{list(shape)}",
                remedy="restore the config that belongs to these weights",
            )
        return self.left.pop(name)


def read_huggingface(folder: Path, *, ternarize: bool) -> Checkpoint:
    files = names.list_files(folder)
    if names.CONFIG not in files:
        raise ModelError(f"{folder} has weights but no {names.CONFIG}", remedy="copy the model's own into it")
    names.refuse_adapter(str(folder), files)
    names.refuse_rotation(str(folder), files)
    read_config(files[names.CONFIG])  # another architecture is a better reason to give than a missing file
    shards = _shards(folder, files)
    tensors = _Tensors(files[names.CONFIG], shards)
    config, storage = read_config(files[names.CONFIG], tensors.left)
    if config.architecture.embeds:
        check_pooling(folder)
        tensors.left.pop(_HEAD, None)  # what is left of the backbone's training has no part in an embedding
    dialect = _dialect(tensors, config, storage, ternarize)
    embeddings, head = _embeddings_and_head(tensors, config, storage.tied)
    layers = tuple(
        _layer(tensors, f"model.layers.{index}.", config, storage, dialect)
        for index in range(config.dimensions.num_hidden_layers)
    )
    final_norm = tensors.take("model.norm.weight", shape=(config.dimensions.hidden_size,))
    for extra in tensors.left.values():
        raise ModelError(
            f"{extra} has no place in the model that {names.CONFIG} describes, and leaving it out would "
            "change the results",
            remedy="restore the config that belongs to these weights, or use a checkpoint without it",
        )
    read = tuple(dict.fromkeys([*shards, *names.checkpoint_files(folder)]))
    for path in read:
        if not path.is_file():
            raise ModelError(f"{path} is a broken link", remedy="download the model again")
    return Checkpoint(folder, config, dialect, embeddings, layers, final_norm, head, read)


def _shards(folder: Path, files: dict[str, Path]) -> list[Path]:
    if names.WEIGHTS in files or names.INDEX not in files:
        return [files[name] for name in names.weight_names(files)]
    index = files[names.INDEX]
    weight_map = read_json(index, MAX_HEADER_BYTES).get("weight_map")
    listed = list(weight_map.values()) if isinstance(weight_map, dict) else []
    if not listed or not all(isinstance(n, str) and n.isprintable() and Path(n).name == n for n in listed):
        raise ModelError(
            f"{index} needs a weight_map that names files of its own folder", remedy="download it again"
        )
    if missing := [name for name in listed if name.lower() not in files]:
        raise ModelError(
            f"{folder / missing[0][:200]} is missing, and {index.name} lists it", remedy="download it"
        )
    return sorted({files[name.lower()] for name in listed})


def _dialect(tensors: _Tensors, config: Config, storage: Storage, ternarize: bool) -> Dialect:
    matrix = config.architecture.matrices(config.dimensions)[0]
    name, first = tensors.peek(f"model.layers.0.{matrix.name}.weight")
    if first.dtype == "U8":
        if storage.rounds_online:
            raise ModelError(
                f"{tensors.config_path} sets quantization_mode = online, which ignores the scales of these "
                "packed weights",
                remedy="set it to offline",
            )
        return Dialect.PACKED
    if f"{name}_scale" in tensors.left and not storage.rounds_online:
        return Dialect.TERNARY_FLOATS  # a packed model that transformers has unpacked and saved
    sample = {
        name: tensors.take(name, shape=matrix.shape)
        for index in sampled_layers(config.dimensions.num_hidden_layers)
        for matrix in config.architecture.matrices(config.dimensions)
        for name in [f"model.layers.{index}.{matrix.name}.weight"]
    }
    tensors.left |= sample
    return float_dialect(list(sample.values()), latent=storage.trained_ternary or ternarize)


def _embeddings_and_head(tensors: _Tensors, config: Config, tied: bool) -> tuple[StoredTensor, StoredTensor]:
    shape = (config.dimensions.vocab_size, config.dimensions.hidden_size)
    embeddings = tensors.take(_EMBEDDINGS, *([_HEAD] if tied else []), shape=shape)
    if tied and _HEAD not in tensors.left:
        return embeddings, embeddings
    head = tensors.take(_HEAD, shape=shape)
    # Some tied models store a second copy. One that differs was trained apart, and transformers keeps it.
    read = StoredTensor.raw if head.dtype == embeddings.dtype else StoredTensor.floats
    is_copy = tied and all(
        np.array_equal(read(head, *rows), read(embeddings, *rows)) for rows in slabs(*shape)
    )
    return embeddings, embeddings if is_copy else head


def _layer(tensors: _Tensors, prefix: str, config: Config, storage: Storage, dialect: Dialect) -> Layer:
    def gain(norm: Norm) -> StoredTensor:
        spellings = (f"{prefix}{name}.weight" for name in (norm.name, *norm.other_names))
        return tensors.take(*spellings, shape=(norm.size,))

    return Layer(
        {norm.name: gain(norm) for norm in config.architecture.norms(config.dimensions)},
        {
            matrix.name: _projection(tensors, prefix + matrix.name, matrix.shape, storage, dialect)
            for matrix in config.architecture.matrices(config.dimensions)
        },
    )


def _projection(
    tensors: _Tensors, name: str, shape: Matmul, storage: Storage, dialect: Dialect
) -> Projection:
    weight_name, scale_name = f"{name}.weight", f"{name}.weight_scale"
    if dialect is Dialect.PACKED:
        if shape.m % 4:
            raise ModelError(
                f"{tensors.config_path} gives {name} {shape.m} rows, but packed rows come in fours",
                remedy="use the model's unpacked checkpoint",
            )
        stored = tensors.take(weight_name, shape=(shape.m // 4, shape.k), dtypes=("U8",))
    else:
        stored = tensors.take(weight_name, shape=shape)
    if storage.rounds_online:
        tensors.left.pop(scale_name, None)  # stale: the scale comes from the weights
    scaled = dialect is Dialect.PACKED or (dialect is Dialect.TERNARY_FLOATS and scale_name in tensors.left)
    scale = tensors.take(scale_name, shape=(1,)) if scaled else None
    return Projection(shape, dialect, stored, scale, storage.scale_divides)
