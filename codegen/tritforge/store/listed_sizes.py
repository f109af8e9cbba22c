"""How large a listed model's files are, worked out from its dimensions."""

import math

from tritforge.architectures.base import Kind, Tensor
from tritforge.formats.ggml_types import F32, ID_OF_NAME, Q8_0, size_of
from tritforge.shapes.published import LOW_BIT
from tritforge.shapes.shape_file import ListedModel


def tensor_bytes(model: ListedModel, weights: str) -> int:
    """Of its file with the layers' matrices in this type. The tokenizer adds some megabytes."""
    sizes, low_bit = model.dimensions, ID_OF_NAME[weights]
    gates = low_bit if model.published.gates == LOW_BIT else ID_OF_NAME[model.published.gates or "f32"]

    def stored(tensor: Tensor) -> int:
        type_id = {Kind.MATRIX: low_bit, Kind.EXPERTS: low_bit, Kind.GATE: gates}.get(tensor.kind, F32)
        return size_of(type_id, math.prod(tensor.shape[:-1]), tensor.shape[-1])

    numbers = range(sizes.num_hidden_layers)
    layers = sum(stored(tensor) for layer in numbers for tensor in model.architecture.tensors(sizes, layer))
    has_head = not (model.tied or model.architecture.embeds)
    tables = [model.published.embedding, *[model.published.head] * has_head]
    types = [Q8_0 if name is None else low_bit if name == LOW_BIT else ID_OF_NAME[name] for name in tables]
    return layers + sum(size_of(type_id, sizes.vocab_size, sizes.hidden_size) for type_id in types)
