"""Packing and unpacking the weights of each row of weight_formats.py."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tritforge.formats.layouts import GROUP_RIVALS
from tritforge.formats.weight_formats import FORMATS, SCALE_BYTES, WeightFormat

Bytes = NDArray[np.uint8]


class Encoding(WeightFormat):
    def pack(self, codes: NDArray[np.int8], scales: NDArray[np.float16]) -> Bytes:
        """Rows of weights codes * scales. One bit has no code for 0, so there only a scale of 0 gives it."""
        blocks = codes.reshape(-1, self.block_weights)
        digits = (blocks >= 0 if self.binary else blocks + 1).view(np.uint8)
        parts, start = [], 0
        for run in self.runs:
            stop = start + run.repeats * run.digits * run.width
            planes = digits[:, start:stop].reshape(-1, run.repeats, run.digits, run.width)
            parts.append(self._join(planes).reshape(len(blocks), -1))
            start = stop
        scale_bytes = np.ascontiguousarray(scales, "<f2").reshape(len(blocks), 1).view(np.uint8)
        parts.insert(0 if self.scale_first else len(parts), scale_bytes)
        return np.hstack(parts).reshape(len(codes), -1)

    def unpack(self, data: Bytes, k: int) -> tuple[NDArray[np.int8], NDArray[np.float16]]:
        """The inverse of `pack`, for whole rows of k weights. Files of two bits a weight may also hold 2."""
        blocks = data.reshape(-1, self.block_bytes)
        parts, start = [], SCALE_BYTES if self.scale_first else 0
        for run in self.runs:
            stop = start + run.repeats * run.width
            packed = blocks[:, start:stop].reshape(-1, run.repeats, run.width)
            planes = np.stack([self._digit(packed, n) for n in range(run.digits)], axis=2)
            parts.append(planes.reshape(len(blocks), -1))
            start = stop
        digits = np.hstack(parts).view(np.int8).reshape(-1, k)
        codes: NDArray[np.int8] = (digits + digits if self.binary else digits) - 1
        return codes, self.scales(data).reshape(len(codes), -1)

    def decode(self, data: Bytes, k: int) -> NDArray[np.float32]:
        codes, scales = self.unpack(data, k)
        weights = np.multiply(codes.reshape(-1, self.block_weights), scales.reshape(-1, 1), dtype=np.float32)
        return weights.reshape(codes.shape)

    def scales(self, data: Bytes) -> NDArray[np.float16]:
        """One for each of these whole blocks."""
        blocks = data.reshape(-1, self.block_bytes)
        return np.ascontiguousarray(blocks[:, :2] if self.scale_first else blocks[:, -2:]).view("<f2")[:, 0]

    def _join(self, planes: Bytes) -> Bytes:
        count = planes.shape[2]
        if self.base != 3:
            return np.asarray(sum(planes[:, :, n] * np.uint8(self.base**n) for n in range(count)), np.uint8)
        # Stored as a fraction of 256, rounded up, so that a multiplication brings each digit to the top.
        number = np.asarray(sum(planes[:, :, n] * np.uint8(3 ** (4 - n)) for n in range(count)), np.uint16)
        return ((number * 256 + 242) // 243).astype(np.uint8)

    def _digit(self, packed: Bytes, n: int) -> Bytes:
        if self.base == 3:
            return ((packed * np.uint8(3**n)).astype(np.uint16) * 3 >> 8).astype(np.uint8)
        return (packed >> np.uint8(n * self.base // 2)) & np.uint8(self.base - 1)


ENCODINGS = {name: Encoding(**vars(row)) for name, row in FORMATS.items()}
BY_TYPE_ID = {encoding.type_id: encoding for encoding in ENCODINGS.values()}

KERNEL_ENCODINGS = ENCODINGS | {
    name: replace(encoding, name=name, layout=layout)
    for encoding in ENCODINGS.values()
    for layout in GROUP_RIVALS
    if encoding.layout in GROUP_RIVALS and layout != encoding.layout
    for name in [f"{encoding.name}_in_{layout}"]
}
"""By the kernel library's names: each type in its own layout, and each ternary one in the other too."""
