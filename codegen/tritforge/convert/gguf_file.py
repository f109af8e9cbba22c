"""A GGUF file that is planned in full, then written a few rows at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import gguf
import numpy as np
from numpy.typing import NDArray

from tritforge.convert import checksum
from tritforge.convert.options import (
    CHECKSUM_KEY,
    KERNEL_KEY,
    NAMED_KERNELS,
    RECIPE_KEY,
    SOURCE_KEY,
    TYPE_IDS,
)
from tritforge.convert.recipe import Recipe
from tritforge.formats.ggml_types import F16, I2_S, Q4_0, Q8_0
from tritforge.formats.weight_formats import FORMATS
from tritforge.host.progress import Advance

Chunks = Iterable[NDArray[Any]]

# As in the published files, where I2_S shares its number with Q1_0.
_FILE_TYPES = {F16: 1, Q4_0: 2, Q8_0: 7, I2_S: 40} | {row.type_id: row.file_type for row in FORMATS.values()}
_HEADER_ALLOWANCE = 16 << 20


@dataclass(frozen=True)
class PlannedTensor:
    name: str
    shape: tuple[int, ...]
    type_id: int
    nbytes: int
    chunks: Callable[[], Chunks]


@dataclass(frozen=True)
class PlannedFile:
    writer: gguf.GGUFWriter  # holds the metadata, and writes only the header
    tensors: list[PlannedTensor]

    @property
    def nbytes(self) -> int:
        return _HEADER_ALLOWANCE + sum(tensor.nbytes for tensor in self.tensors)

    def stamp(self, recipe: Recipe, provenance: str) -> None:
        quant = recipe.quant
        self.writer.add_file_type(_FILE_TYPES[TYPE_IDS[quant]])
        self.writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        self.writer.add_string(SOURCE_KEY, provenance)
        self.writer.add_string(RECIPE_KEY, recipe.text())
        self.writer.add_string(CHECKSUM_KEY, checksum.PLACEHOLDER)
        if quant in NAMED_KERNELS:
            self.writer.add_string(KERNEL_KEY, quant)

    def write(self, path: Path, advance: Advance) -> None:
        self.write_header(path)
        alignment = self.writer.data_alignment
        done, total = 0, sum(tensor.nbytes for tensor in self.tensors)
        with path.open("ab") as file:
            file.write(bytes(-file.tell() % alignment))
            for tensor in self.tensors:
                start = done
                for chunk in tensor.chunks():
                    done += file.write(np.ascontiguousarray(chunk).data)
                    advance(done, total)
                assert done - start == tensor.nbytes, tensor.name
                file.write(bytes(-tensor.nbytes % alignment))
        checksum.seal(path)

    def write_header(self, path: Path) -> None:
        for tensor in self.tensors:
            # With any dtype but uint8, gguf takes the shape and type on trust, and so accepts any type.
            raw_type = cast(gguf.GGMLQuantizationType, tensor.type_id)
            self.writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.int8), tensor.nbytes, raw_type)
        try:
            self.writer.write_header_to_file(path)
            self.writer.write_kv_data_to_file()
            self.writer.write_ti_data_to_file()
        finally:
            self.writer.close()
