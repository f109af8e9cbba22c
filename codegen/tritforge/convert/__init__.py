"""From whatever a user points at to a GGUF file that runs. Importing this does not import gguf."""

from tritforge.convert.conversion import convert_file, ensure_gguf
from tritforge.convert.model import Model, open_model
from tritforge.convert.options import EMBD_TYPES, QUANT_TYPES
from tritforge.convert.runnable import check_runnable

__all__ = [
    "EMBD_TYPES",
    "QUANT_TYPES",
    "Model",
    "check_runnable",
    "convert_file",
    "ensure_gguf",
    "open_model",
]
