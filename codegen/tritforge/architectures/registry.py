"""Every architecture, by each of its names. A module of this package adds some by listing ARCHITECTURES."""

import pkgutil
from importlib import import_module

from tritforge import architectures
from tritforge.architectures.base import Architecture

_ALL: list[Architecture] = [
    architecture
    for module in pkgutil.iter_modules(architectures.__path__, f"{architectures.__name__}.")
    if module.name != __name__
    for architecture in getattr(import_module(module.name), "ARCHITECTURES", ())
]

BY_CLASS = {name: architecture for architecture in _ALL for name in architecture.class_names}
BY_GGUF_NAME = {name: architecture for architecture in _ALL for name in architecture.gguf_names}
BY_MODEL_TYPE = {architecture.model_type: architecture for architecture in _ALL if architecture.model_type}
