"""Planning the GGUF file of a checkpoint."""

from collections.abc import Iterator
from typing import TypeVar

import gguf
import numpy as np
from numpy.typing import NDArray

from tritforge.architectures.base import FINAL_NORM
from tritforge.architectures.gguf_keys import write_keys
from tritforge.architectures.operations import Floats
from tritforge.checkpoint.grouping import find_grouping
from tritforge.checkpoint.records import Checkpoint
from tritforge.checkpoint.stored import StoredTensor, slabs
from tritforge.checkpoint.weights import Dialect, Projection, Ternary
from tritforge.convert import vocabulary
from tritforge.convert.encode import Encoder
from tritforge.convert.gguf_file import Chunks, PlannedFile, PlannedTensor
from tritforge.convert.lossless import plan_matrix
from tritforge.convert.options import FORMAT_VERSION, FORMAT_VERSION_KEY, TYPE_IDS
from tritforge.convert.sampling import write_sampling
from tritforge.convert.stock import check_stock_can_run
from tritforge.errors import ModelError
from tritforge.formats.ggml_types import BF16, F16, F32, I2_S, Q8_0, TQ2_0, TYPES
from tritforge.formats.weight_formats import FORMATS
from tritforge.host import advice
from tritforge.host.progress import Reporter

Element = TypeVar("Element", bound=np.generic)


def plan(checkpoint: Checkpoint, quant: str, embd_type: str | None, reporter: Reporter) -> PlannedFile:
    config, type_id = checkpoint.config, TYPE_IDS[quant]
    if (type_id == I2_S or quant in FORMATS) and not checkpoint.is_ternary:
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
    write_keys(writer, config.architecture.name, config.architecture.gguf_keys(config))
    vocabulary.write_vocabulary(writer, _read_vocabulary(checkpoint))
    if not checkpoint.llama2c_tokenizer:
        write_sampling(writer, checkpoint.folder)
    tensors = _tensors(checkpoint, type_id, embd_type, Encoder(checkpoint.folder, reporter))
    if checkpoint.dialect is not Dialect.GROUPS:
        return PlannedFile(writer, list(tensors))
    with reporter.step("Finding the groups of every matrix"):
        planned = PlannedFile(writer, list(tensors))
    head = planned.tensors[0 if checkpoint.tied else 1]
    if embd_type is None and head.type_id in (F32, F16, BF16) and type_id != F16:
        reporter.note(
            f"The head is not low-bit, and is kept as {TYPES[head.type_id][0]}. With "
            f"{advice.option('--embd-type', 'q8_0')} it is rounded, and the model is smaller and faster."
        )
    return planned


def _read_vocabulary(checkpoint: Checkpoint) -> vocabulary.Vocabulary:
    rows = checkpoint.config.dimensions.vocab_size
    if checkpoint.llama2c_tokenizer:
        return vocabulary.read_llama2c_vocabulary(checkpoint.llama2c_tokenizer, rows)
    return vocabulary.read_vocabulary(checkpoint.folder, rows, embeds=checkpoint.config.architecture.embeds)


def _tensors(
    checkpoint: Checkpoint, type_id: int, embd_type: str | None, encoder: Encoder
) -> Iterator[PlannedTensor]:
    config = checkpoint.config
    architecture, sizes = config.architecture, config.dimensions

    def table(name: str, stored: StoredTensor) -> PlannedTensor:
        # An embedding model only looks rows up, so a smaller table would not make it faster.
        usual = F16 if type_id == F16 or sizes.hidden_size % 32 or architecture.embeds else Q8_0
        if checkpoint.dialect is Dialect.GROUPS and (not embd_type or find_grouping(stored.float_slabs())):
            wanted = TYPE_IDS[embd_type] if embd_type else type_id
            return plan_matrix(name, stored, stored.float_slabs, wanted, encoder)
        shape = (stored.shape[0], stored.shape[1])
        return encoder.floats(name, shape, TYPE_IDS[embd_type] if embd_type else usual, stored.float_slabs)

    def gain(name: str, stored: StoredTensor, offset: float) -> PlannedTensor:
        return encoder.vector(name, stored.shape[0], lambda: stored.floats() + np.float32(offset))

    yield table("token_embd.weight", checkpoint.embeddings)
    if not checkpoint.tied:
        yield table("output.weight", checkpoint.head)
    yield gain("output_norm.weight", checkpoint.final_norm, architecture.gain_offset(FINAL_NORM))
    if config.rope.has_divisors:
        divisors = config.rope.divisors().astype(np.float32)
        yield encoder.vector("rope_freqs.weight", len(divisors), lambda: divisors)
    for index, layer in enumerate(checkpoint.layers):
        for norm in architecture.norms(sizes, index):
            name = f"blk.{index}.{norm.gguf_name}.weight"
            yield gain(name, layer.norms[norm.name], architecture.gain_offset(norm.name))
        for matrix in architecture.matrices(sizes, index):
            pair_head_dim = sizes.head_dim if matrix.in_rotary_pairs else 0
            name = f"blk.{index}.{matrix.gguf_name}.weight"
            yield _projection(name, layer.projections[matrix.name], pair_head_dim, type_id, encoder)


def _projection(
    name: str, source: Projection, pair_head_dim: int, type_id: int, encoder: Encoder
) -> PlannedTensor:
    def ternary() -> Ternary:
        values, scale = source.ternary()
        return Ternary(in_pairs(values, pair_head_dim), scale)

    def floats() -> Floats:
        return in_pairs(source.floats(), pair_head_dim)

    def float_slabs() -> Chunks:
        weights = floats()
        return (weights[start:stop] for start, stop in slabs(*source.shape))

    if type_id == I2_S:
        return encoder.i2s(name, source.shape, ternary)
    if source.dialect is Dialect.FLOAT:
        return encoder.floats(name, source.shape, type_id, float_slabs)
    if source.dialect is Dialect.GROUPS:
        return plan_matrix(name, source.stored, float_slabs, type_id, encoder)
    # These types have a scale for each block, so they also hold several scales that the sample missed.
    return encoder.ternary(
        name, source.shape, type_id, floats if source.dialect is Dialect.TERNARY_FLOATS else ternary
    )


def in_pairs(rows: NDArray[Element], head_dim: int) -> NDArray[Element]:
    """Checkpoints rotate a head's halves against each other; llama.cpp's `llama` rotates adjacent rows."""
    if not head_dim:
        return rows
    return rows.reshape(-1, 2, head_dim // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
