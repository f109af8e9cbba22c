"""Every architecture, by each of its names. A module of this package adds some by listing ARCHITECTURES."""

import pkgutil
from importlib import import_module

from tritforge import architectures
from tritforge.architectures.base import Architecture
from tritforge.architectures.llama import LLAMA
from tritforge.formats.gguf_header import Header

_ALL: list[Architecture] = [
    architecture
    for module in pkgutil.iter_modules(architectures.__path__, f"{architectures.__name__}.")
    if module.name != __name__
    for architecture in getattr(import_module(module.name), "ARCHITECTURES", ())
]

LISTABLE_BY_CLASS = {name: architecture for architecture in _ALL for name in architecture.class_names}
BY_CLASS = {
    name: architecture for name, architecture in LISTABLE_BY_CLASS.items() if architecture.convertible
}
BY_MODEL_TYPE = {architecture.model_type: architecture for architecture in _ALL if architecture.model_type}
# An embedding model shares its backbone's name, and is told by its tensors.
BY_GGUF_NAME = {name: each for each in _ALL if not each.embeds for name in each.gguf_names}


def gguf_architecture(header: Header) -> Architecture:
    """llama.cpp runs many more than we have modules for. Those are tuned as if they were Llama."""
    named = BY_GGUF_NAME.get(header.architecture, LLAMA)
    variant = named.in_gguf(header.metadata, named.gguf_dimensions(header))
    return variant.holding([tensor.name for tensor in header.tensors])
