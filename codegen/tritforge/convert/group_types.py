"""Choosing the type for a checkpoint with several scales in a tensor, which I2_S cannot hold."""

from tritforge.checkpoint.grouping import Grouping, sample_groupings, sampled_layers
from tritforge.checkpoint.records import Checkpoint
from tritforge.checkpoint.weights import Dialect
from tritforge.convert.options import TYPE_IDS
from tritforge.errors import ModelError
from tritforge.formats.ggml_types import I2_S, TYPES
from tritforge.host import advice
from tritforge.host.progress import Reporter


def lossless_type(checkpoint: Checkpoint, quant: str, reporter: Reporter) -> str:
    """The type to write when `quant` is asked for. I2_S, being the default, stands for the one that suits."""
    if checkpoint.dialect is not Dialect.GROUPS:
        return quant
    layers = [checkpoint.layers[index] for index in sampled_layers(len(checkpoint.layers))]
    found = sample_groupings(each.stored for layer in layers for each in layer.projections.values())
    groupings = [grouping for grouping in found if grouping]
    finest, suitable = min(groupings), _suitable(checkpoint, groupings)
    type_id = TYPE_IDS[quant]
    if type_id == I2_S:
        reporter.note(
            f"This model has {finest}. I2_S has one scale for a tensor, so it is converted to {suitable}."
        )
        return suitable
    # Rows that do not divide into the type's blocks get another type anyway.
    divides = checkpoint.config.dimensions.hidden_size % TYPES[type_id][1] == 0
    if divides and not any(grouping.fits(type_id) for grouping in groupings):
        raise ModelError(
            f"{checkpoint.folder} has {finest}, which {quant} cannot hold",
            remedy=f"use {advice.option('-q', suitable)}",
        )
    return quant


def _suitable(checkpoint: Checkpoint, groupings: list[Grouping]) -> str:
    """The smallest that stock llama.cpp reads too. Q2_0 is 6% above PQ2_0 on disk, and equal in memory."""
    config = checkpoint.config
    objection = config.architecture.stock_objection(config.dimensions, tied=checkpoint.tied)
    for quant in ("q1_0",) if objection else ("q1_0", "tq2_0"):
        if all(grouping.fits(TYPE_IDS[quant]) for grouping in groupings):
            return quant
    holding = (q for q in ("q2_0", "q4_0") if any(grouping.fits(TYPE_IDS[q]) for grouping in groupings))
    return next(holding, "f16")
