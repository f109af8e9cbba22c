"""Readers of model checkpoints. Every format gives the same records, and weights stay on disk until used."""

from tritforge.checkpoint.folder import read_checkpoint
from tritforge.checkpoint.records import Checkpoint, Layer
from tritforge.checkpoint.stored import StoredTensor
from tritforge.checkpoint.weights import Dialect, Projection, Ternary

__all__ = [
    "Checkpoint",
    "Dialect",
    "Layer",
    "Projection",
    "StoredTensor",
    "Ternary",
    "read_checkpoint",
]
