"""Readers of model checkpoints. Every format gives the same records, and weights stay on disk until used."""

from tritforge.checkpoint.folder import read_checkpoint
from tritforge.checkpoint.hub import download
from tritforge.checkpoint.records import Checkpoint, Config, Layer, Llama3Scaling
from tritforge.checkpoint.stored import StoredTensor
from tritforge.checkpoint.weights import Dialect, Projection, Ternary

__all__ = [
    "Checkpoint",
    "Config",
    "Dialect",
    "Layer",
    "Llama3Scaling",
    "Projection",
    "StoredTensor",
    "Ternary",
    "download",
    "read_checkpoint",
]
