"""Bonsai 2's rotation: matrices that read their input after fixed signs and a Hadamard transform."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from tritforge.architectures.base import Config, Kind
from tritforge.architectures.dimensions import LIMITS
from tritforge.architectures.gguf_keys import Keys, read_keys
from tritforge.architectures.operations import Floats
from tritforge.architectures.qwen35 import HybridDimensions
from tritforge.formats.gguf_header import Header

PREFIX = "prism.hadamard"
MOST_BLOCK = LIMITS["hidden_size"]
_EMBEDDINGS, _HEAD = "token_embd.weight", "output.weight"
_FIXED = {"transform": "normalized-sylvester-walsh-hadamard", "axis": "input-last-dimension"}


@dataclass(frozen=True)
class Rotation:
    block: int
    signs: dict[int, list[int]]  # by the input's width; without any, all are +1
    names: tuple[str, ...]  # of the matrices, in the file
    of_embeddings: bool
    tied: bool  # the rotated embeddings are the head too
    groups_values: bool  # a delta net's output is put in the order of its key heads first

    @classmethod
    def everywhere(
        cls, config: Config, block: int, draw_signs: Callable[[int], Sequence[int]], *, tied: bool
    ) -> "Rotation":
        """As published: on every low-bit matrix, the embeddings and the head."""
        sizes = config.dimensions
        widths = {} if tied else {_HEAD: sizes.hidden_size}
        for layer in range(sizes.num_hidden_layers):
            for tensor in config.architecture.tensors(sizes, layer):
                if tensor.kind is Kind.MATRIX:
                    widths[f"blk.{layer}.{tensor.gguf_name}"] = tensor.shape[-1]
        signs = {width: list(map(int, draw_signs(width))) for width in sorted(set(widths.values()))}
        return cls(block, signs, tuple(widths), True, tied, isinstance(sizes, HybridDimensions))

    @classmethod
    def read(cls, header: Header) -> "Rotation | None":
        keys = read_keys(header, PREFIX)
        if not keys.has("version"):
            return None
        if keys.get("version", int) not in (1, 2):
            raise keys.unsupported("version", "update tritforge, or use another file of this model")
        for key, value in _FIXED.items():
            keys.choice(key, (value,))
        block = keys.size("block_size", MOST_BLOCK)
        if block & block - 1:
            raise keys.wrong("block_size", "a power of two")
        signs = {}
        if keys.choice("sign_mode", ("explicit", "identity")) == "explicit":
            widths, values = keys.get("sign_widths", list), keys.get("sign_values", list)
            if not all(type(width) is int and width > 0 for width in widths):
                raise keys.wrong("sign_widths", "a list of widths")
            if len(values) != sum(widths) or not set(values) <= {1, -1}:
                raise keys.wrong("sign_values", f"{sum(widths)} times 1 or -1")
            signs = {n: values[end - n : end] for n, end in zip(widths, accumulate(widths), strict=True)}
        names, inverse = keys.get("weight_names", list), keys.get("inverse_weight_names", list, [])
        for tensor in header.tensors:
            width = tensor.shape[-1]
            if tensor.name in names + inverse and (width % block or (signs and width not in signs)):
                key = "block_size" if width % block else "sign_widths"
                raise keys.wrong(key, f"fit for rows of {width} weights")
        flags = (keys.get(key, bool, False) for key in ("tied_output", "gdn_v_grouped"))
        return cls(block, signs, tuple(names), _EMBEDDINGS in inverse, *flags)

    def gguf_keys(self) -> Keys:
        """To go under PREFIX."""
        keys: Keys = {"version": 1 + self.tied, "block_size": self.block, **_FIXED}
        keys |= {"sign_mode": "explicit" if self.signs else "identity", "weight_names": list(self.names)}
        optional: Keys = {
            "sign_widths": list(self.signs),
            "sign_values": [sign for signs in self.signs.values() for sign in signs],
            "inverse_weight_names": [_EMBEDDINGS] * self.of_embeddings,
            "tied_output": self.tied,
            "gdn_v_grouped": self.groups_values,
        }
        return keys | {key: value for key, value in optional.items() if value}

    def input_of(self, name: str, config: Config, x: Floats) -> Floats:
        """What the file's matrix of this name reads, for (tokens, features)."""
        if name not in self.names and not (self.tied and name == _EMBEDDINGS):
            return x
        sizes = config.dimensions
        if self.groups_values and name.endswith(".ssm_out.weight") and isinstance(sizes, HybridDimensions):
            heads = x.reshape(len(x), -1, sizes.linear_num_key_heads, sizes.linear_value_head_dim)
            x = heads.swapaxes(1, 2).reshape(x.shape)
        return _hadamard(self._signed(x), self.block)

    def embeddings(self, rows: Floats) -> Floats:
        """What rows that were looked up stand for."""
        return self._signed(_hadamard(rows, self.block)) if self.of_embeddings else rows

    def _signed(self, x: Floats) -> Floats:
        return x * np.array(self.signs[x.shape[1]], np.float32) if self.signs else x


def _hadamard(x: Floats, block: int) -> Floats:
    """Sylvester's, on each block of a row, scaled to keep its length."""
    mixed = x
    for level in range(block.bit_length() - 1):
        pairs = mixed.reshape(-1, 2, 1 << level)
        mixed = np.stack([pairs[:, 0] + pairs[:, 1], pairs[:, 0] - pairs[:, 1]], axis=1)
    return np.asarray(mixed.reshape(x.shape) * block**-0.5)
