"""A GGUF file's weights for the NumPy pass, decoded some rows at a time and by none of the engine's code."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

import gguf
import numpy as np
from numpy.typing import NDArray

from tritforge.architectures.base import FINAL_NORM, Config, Kind, Tensor
from tritforge.architectures.gguf_keys import read_keys
from tritforge.architectures.operations import Floats
from tritforge.architectures.registry import BY_GGUF_NAME, gguf_architecture
from tritforge.architectures.rotation import Rotation
from tritforge.checkpoint.stored import StoredTensor, slabs
from tritforge.convert.recipe import remedy_for_damage
from tritforge.convert.runnable import check_decodable
from tritforge.errors import ModelError
from tritforge.formats import i2s
from tritforge.formats.ggml_types import I2_S, I2_S_TAIL
from tritforge.formats.gguf_header import Header, TensorInfo
from tritforge.formats.groups import BY_TYPE_ID
from tritforge.verify.engine import LEAST_CONTEXT
from tritforge.verify.weights import EMBEDDINGS, HEAD

_DIVISORS = ("rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight")
_OTHER_MODEL = "use llama-perplexity to check this model"


def tensors_in(header: Header, config: Config) -> dict[str, Tensor]:
    """All that the pass reads, by its own names for them, with their whole names in the file."""
    sizes = config.dimensions
    table = Tensor(EMBEDDINGS, "token_embd.weight", (sizes.vocab_size, sizes.hidden_size), Kind.MATRIX)
    tensors = {
        EMBEDDINGS: table,
        HEAD: table if header.is_tied else table._replace(gguf_name="output.weight"),
        FINAL_NORM: Tensor(FINAL_NORM, "output_norm.weight", (sizes.hidden_size,), Kind.NORM),
    }
    for index in range(sizes.num_hidden_layers):
        for tensor in config.architecture.tensors(sizes, index):
            tensors[f"{index}.{tensor.name}"] = tensor._replace(gguf_name=f"blk.{index}.{tensor.gguf_name}")
    return tensors


def first_missing(header: Header, tensors: dict[str, Tensor]) -> str | None:
    shapes = {info.name: info.shape for info in header.tensors}
    for tensor in tensors.values():
        if shapes.get(tensor.gguf_name) != tensor.shape:
            return f"{tensor.gguf_name.removesuffix('.weight')} of {'x'.join(map(str, tensor.shape))}"
    return None


class FileWeights:
    def __init__(self, header: Header) -> None:
        if header.architecture not in BY_GGUF_NAME:
            raise ModelError(
                f"{header.path} has the architecture {header.architecture[:40]!r}, and the NumPy pass knows "
                f"only {', '.join(BY_GGUF_NAME)}",
                remedy=_OTHER_MODEL,
            )
        check_decodable(header)
        self._header, self._stored = header, {info.name: info for info in header.tensors}
        self.config = gguf_architecture(header).read_gguf(header)
        self.trained_on_int8 = header.has_i2s
        self._rotation = Rotation.read(header)
        self._tensors = tensors_in(header, self.config)
        self._check_tensors()
        self.config = replace(self.config, rope=replace(self.config.rope, listed_divisors=self._divisors()))

    def embeddings(self, ids: list[int]) -> Floats:
        rows = np.concatenate([self._rows(self._info(EMBEDDINGS), token, token + 1) for token in ids])
        return self._rotation.embeddings(rows) if self._rotation else rows

    def floats(self, name: str) -> Floats:
        return self._whole(self._info(name))

    def slabs(self, name: str, expert: int = 0) -> Iterator[Floats]:
        info, head = self._info(name), self.config.dimensions.head_dim
        rows, columns = info.shape[-2:]
        if not self._tensors[name].in_rotary_pairs:
            for start, stop in slabs(rows, columns):
                yield self._rows(info, expert * rows + start, expert * rows + stop)
            return
        for start, stop in slabs(rows // head, head * columns):
            pairs = self._rows(info, start * head, stop * head)
            yield pairs.reshape(-1, head // 2, 2, columns).swapaxes(1, 2).reshape(pairs.shape)

    def input_of(self, name: str, x: Floats) -> Floats:
        return self._rotation.input_of(self._info(name).name, self.config, x) if self._rotation else x

    def _info(self, name: str) -> TensorInfo:
        return self._stored[self._tensors[name].gguf_name]

    def _check_tensors(self) -> None:
        """A tensor that is left over would be mathematics that the pass leaves out. A draft block is none."""
        path, keys = self._header.path, read_keys(self._header)
        if keys.unchecked("attention.causal", True) is not True:
            raise keys.unsupported("attention.causal", _OTHER_MODEL)
        if missing := first_missing(self._header, self._tensors):
            raise ModelError(f"{path} has no {missing}, which the NumPy pass needs", remedy=_OTHER_MODEL)
        used = {*_DIVISORS, *(tensor.gguf_name for tensor in self._tensors.values())}
        for name in self._stored:
            layer = re.match(r"blk\.(\d{1,9})\.", name)
            if name not in used and not (layer and int(layer[1]) >= self.config.dimensions.num_hidden_layers):
                raise ModelError(
                    f"{path} has the tensor {name[:80]!r}, which the NumPy pass does not know",
                    remedy=_OTHER_MODEL,
                )

    def _divisors(self) -> tuple[float, ...]:
        plain, short, long = map(self._stored.get, _DIVISORS)
        original = read_keys(self._header).unchecked("rope.scaling.original_context_length")
        is_long = (original if type(original) is int else self.config.context_length) < LEAST_CONTEXT
        info = plain or (long if is_long else short)
        if info and info.shape != (self.config.rope.head_dim // 2,):
            raise self._damaged(info, "the wrong number of values")
        return tuple(self._whole(info).tolist()) if info else ()

    def _whole(self, info: TensorInfo) -> Floats:
        return self._rows(info, 0, math.prod(info.shape[:-1])).reshape(info.shape)

    def _rows(self, info: TensorInfo, start: int, stop: int) -> Floats:
        stored, columns = (
            StoredTensor(info.path, info.name, "U8", (info.nbytes,), info.offset),
            info.shape[-1],
        )
        with np.errstate(invalid="ignore", over="ignore"):
            if info.type_id == I2_S:
                rows = _i2s_weights(stored, start * columns, stop * columns)
            else:
                row_bytes = info.nbytes // math.prod(info.shape[:-1])
                raw = stored.raw(start * row_bytes, stop * row_bytes).reshape(-1, row_bytes)
                encoding = BY_TYPE_ID.get(info.type_id)
                rows = encoding.decode(raw, columns) if encoding else _stock_weights(raw, info)
        if not np.isfinite(rows).all():
            raise self._damaged(info, "NaN or infinity")
        return rows.reshape(-1, columns)

    def _damaged(self, info: TensorInfo, fault: str) -> ModelError:
        return ModelError(f"{info.name} in {info.path} holds {fault}", remedy=remedy_for_damage(self._header))


def _i2s_weights(stored: StoredTensor, start: int, stop: int) -> Floats:
    """By their places in the flattened matrix, since its blocks may straddle rows."""
    first, end = start - start % i2s.BLOCK, stop + -stop % i2s.BLOCK
    values = i2s.unpack(stored.raw(first // 4, end // 4), 1, end - first)[0, start - first : stop - first]
    return np.multiply(values, np.float32(i2s.scale_of(stored.raw(-I2_S_TAIL))), dtype=np.float32)


def _stock_weights(raw: NDArray[np.uint8], info: TensorInfo) -> Floats:
    try:
        return gguf.dequantize(raw, gguf.GGMLQuantizationType[info.type_name])
    except (KeyError, NotImplementedError):
        raise ModelError(
            f"{info.name} in {info.path} is {info.type_name}, which cannot be decoded here",
            remedy="verify another file of this model",
        ) from None
