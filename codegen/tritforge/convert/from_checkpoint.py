"""Planning the GGUF file of a checkpoint."""

from collections.abc import Iterator
from typing import TypeVar

import gguf
import numpy as np
from numpy.typing import NDArray

from tritforge.architectures.base import Config
from tritforge.architectures.operations import Floats
from tritforge.checkpoint.records import Checkpoint, Layer
from tritforge.checkpoint.stored import StoredTensor, slabs
from tritforge.checkpoint.weights import Dialect, Projection, Ternary
from tritforge.convert import vocabulary
from tritforge.convert.encode import Encoder
from tritforge.convert.gguf_file import Chunks, PlannedFile, PlannedTensor
from tritforge.convert.options import FORMAT_VERSION, FORMAT_VERSION_KEY, TYPE_IDS
from tritforge.convert.stock import check_stock_can_run
from tritforge.errors import ModelError
from tritforge.formats.ggml_types import F16, I2_S, Q8_0, TQ2_0
from tritforge.host import advice
from tritforge.host.progress import Reporter

Element = TypeVar("Element", bound=np.generic)


def plan(checkpoint: Checkpoint, quant: str, embd_type: str | None, reporter: Reporter) -> PlannedFile:
    config, type_id = checkpoint.config, TYPE_IDS[quant]
    if type_id in (I2_S, TQ2_0) and not checkpoint.is_ternary:
        raise ModelError(
            f"{checkpoint.folder} was not trained ternary, and rounding it to {quant} would ruin it",
            remedy=f"use {advice.option('-q', 'q8_0')} or {advice.option('-q', 'f16')}, or, if these are the "
            f"latent weights of ternary training, {advice.option('--ternarize')}",
        )
    if type_id == TQ2_0:
        check_stock_can_run(checkpoint.folder, config.architecture, config.dimensions, tied=checkpoint.tied)
    if checkpoint.dialect is Dialect.LATENT:
        reporter.note("Rounding latent weights by absmean. A packed release, if there is one, is more exact.")
    writer = gguf.GGUFWriter(None, config.architecture.name)
    writer.add_name(checkpoint.folder.resolve().name.encode(errors="replace").decode())
    writer.add_uint32(FORMAT_VERSION_KEY, FORMAT_VERSION)
    _write_config(writer, config)
    vocabulary.write_vocabulary(writer, _read_vocabulary(checkpoint))
    default_table_type = F16 if type_id == F16 or config.dimensions.hidden_size % 32 else Q8_0
    table_type = TYPE_IDS[embd_type] if embd_type else default_table_type
    encoder = Encoder(checkpoint.folder, reporter)
    return PlannedFile(writer, list(_tensors(checkpoint, type_id, table_type, encoder)))


def _read_vocabulary(checkpoint: Checkpoint) -> vocabulary.Vocabulary:
    rows = checkpoint.config.dimensions.vocab_size
    if checkpoint.llama2c_tokenizer:
        return vocabulary.read_llama2c_vocabulary(checkpoint.llama2c_tokenizer, rows)
    return vocabulary.read_vocabulary(checkpoint.folder, rows)


def _write_config(writer: gguf.GGUFWriter, config: Config) -> None:
    dimensions = config.dimensions
    writer.add_vocab_size(dimensions.vocab_size)
    writer.add_context_length(config.context_length)
    writer.add_embedding_length(dimensions.hidden_size)
    writer.add_feed_forward_length(dimensions.intermediate_size)
    writer.add_block_count(dimensions.num_hidden_layers)
    writer.add_head_count(dimensions.num_attention_heads)
    writer.add_head_count_kv(dimensions.num_key_value_heads)
    writer.add_key_length(dimensions.head_dim)
    writer.add_value_length(dimensions.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(dimensions.head_dim)
    writer.add_rope_freq_base(config.rope.theta)
    if config.rope.linear_factor != 1:
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(config.rope.linear_factor)
    for key, text in config.architecture.gguf_texts().items():
        writer.add_string(f"{config.architecture.name}.{key}", text)


def _tensors(
    checkpoint: Checkpoint, type_id: int, table_type: int, encoder: Encoder
) -> Iterator[PlannedTensor]:
    def table(name: str, stored: StoredTensor) -> PlannedTensor:
        shape = (stored.shape[0], stored.shape[1])
        return encoder.floats(
            name, shape, table_type, lambda: (stored.floats(*rows) for rows in slabs(*shape))
        )

    config = checkpoint.config
    yield table("token_embd.weight", checkpoint.embeddings)
    if not checkpoint.tied:
        yield table("output.weight", checkpoint.head)
    yield encoder.vector("output_norm.weight", config.dimensions.hidden_size, checkpoint.final_norm.floats)
    if config.rope.llama3:
        divisors = config.rope.divisors().astype(np.float32)
        yield encoder.vector("rope_freqs.weight", len(divisors), lambda: divisors)
    for index, layer in enumerate(checkpoint.layers):
        yield from _layer_tensors(f"blk.{index}", layer, config, type_id, encoder)


def _layer_tensors(
    prefix: str, layer: Layer, config: Config, type_id: int, encoder: Encoder
) -> Iterator[PlannedTensor]:
    for norm in config.architecture.norms(config.dimensions):
        yield encoder.vector(f"{prefix}.{norm.gguf_name}.weight", norm.size, layer.norms[norm.name].floats)
    for matrix in config.architecture.matrices(config.dimensions):
        pair_head_dim = config.dimensions.head_dim if matrix.in_rotary_pairs else 0
        name = f"{prefix}.{matrix.gguf_name}.weight"
        yield _projection(name, layer.projections[matrix.name], pair_head_dim, type_id, encoder)


def _projection(
    name: str, source: Projection, pair_head_dim: int, type_id: int, encoder: Encoder
) -> PlannedTensor:
    def ternary() -> Ternary:
        values, scale = source.ternary()
        return Ternary(_in_pairs(values, pair_head_dim), scale)

    def floats() -> Floats:
        return _in_pairs(source.floats(), pair_head_dim)

    def float_slabs() -> Chunks:
        weights = floats()
        return (weights[start:stop] for start, stop in slabs(*source.shape))

    if type_id == I2_S:
        return encoder.i2s(name, source.shape, ternary)
    if source.dialect is Dialect.FLOAT:
        return encoder.floats(name, source.shape, type_id, float_slabs)
    # Stock types have a scale for each block, so they also hold models with several scales in a tensor.
    return encoder.ternary(
        name, source.shape, type_id, floats if source.dialect is Dialect.TERNARY_FLOATS else ternary
    )


def _in_pairs(rows: NDArray[Element], head_dim: int) -> NDArray[Element]:
    """Checkpoints rotate a head's halves against each other; llama.cpp's `llama` rotates adjacent rows."""
    if not head_dim:
        return rows
    return rows.reshape(-1, 2, head_dim // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
