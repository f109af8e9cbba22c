"""Writing a PEFT LoRA adapter as GGUF. It runs beside the ternary weights, which could not take it in."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np

from tritforge.architectures.base import Matrix
from tritforge.architectures.operations import Floats
from tritforge.architectures.registry import BY_GGUF_NAME, gguf_architecture
from tritforge.checkpoint import names
from tritforge.checkpoint.safetensors import read_safetensors
from tritforge.checkpoint.stored import FLOAT_DTYPES, StoredTensor
from tritforge.convert import checksum
from tritforge.convert.from_checkpoint import in_pairs
from tritforge.convert.gguf_file import PlannedFile, PlannedTensor
from tritforge.convert.options import CHECKSUM_KEY
from tritforge.errors import ModelError
from tritforge.formats.ggml_types import F32
from tritforge.formats.gguf_header import Header
from tritforge.formats.json_section import Section
from tritforge.host.files import replacing
from tritforge.host.progress import Reporter

_WEIGHTS = "adapter_model.safetensors"
_FACTOR = re.compile(r"base_model\.model\.((?:\w+\.)*layers\.(\d+)\.([\w.]+?))\.lora_([AB])\.weight")
_OTHER_MATHEMATICS = (
    *("use_dora", "use_qalora", "use_bdlora", "lora_bias", "fan_in_fan_out", "layer_replication"),
    *(
        "modules_to_save",
        "trainable_token_indices",
        "target_parameters",
        "alora_invocation_tokens",
        "arrow_config",
        "kasa_config",
    ),
)
# Others, such as pissa, change the base weights, and the adapter is the difference from the changed ones.
_INITS_THAT_KEEP_THE_BASE = ("true", "false", "none", "gaussian", "eva", "orthogonal", "mica")
_PLAIN = "train a plain LoRA on the layers' projections"
_RIGHT_BASE = "give the model that the adapter was trained on"


def convert_adapter(folder: Path, base: Header, output: Path, reporter: Reporter) -> None:
    files = names.list_files(folder)
    if "adapter_model.bin" in files and _WEIGHTS not in files:
        raise names.pickled_weights(str(folder), "adapter_model.bin")
    if lacking := [name for name in (names.ADAPTER_CONFIG, _WEIGHTS) if name not in files]:
        raise ModelError(f"{folder} has no {lacking[0]}", remedy="give the folder that PEFT saved")
    config = Section.read(files[names.ADAPTER_CONFIG], 1 << 20)
    _check_config(config)
    tensors = list(_tensors(config, read_safetensors(files[_WEIGHTS]), base))
    if not tensors:
        raise ModelError(f"{files[_WEIGHTS]} holds no weights", remedy="save the adapter again")

    writer = gguf.GGUFWriter(None, base.architecture)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 0)  # to llama.cpp, no scale: each matrix has its own, within B
    writer.add_string(CHECKSUM_KEY, checksum.PLACEHOLDER)
    with replacing(output) as partial, reporter.step(f"Converting the adapter {folder}") as advance:
        PlannedFile(writer, tensors).write(partial, advance)


def _check_config(config: Section) -> None:
    if config.get("peft_type", str).upper() != "LORA":
        raise config.unsupported("peft_type", _PLAIN)
    if config.get("bias", str, "none") != "none":
        raise config.unsupported("bias", _PLAIN)
    if str(config.unchecked("init_lora_weights")).lower() not in _INITS_THAT_KEEP_THE_BASE:
        raise config.unsupported(
            "init_lora_weights",
            "it may have changed the base weights, so save it with path_initial_model_for_weight_conversion",
        )
    for key in _OTHER_MATHEMATICS:
        if config.unchecked(key):
            raise config.unsupported(key, _PLAIN)


def _tensors(config: Section, stored: dict[str, StoredTensor], base: Header) -> Iterator[PlannedTensor]:
    architecture = gguf_architecture(base)
    if base.architecture not in BY_GGUF_NAME or not architecture.convertible or architecture.embeds:
        raise ModelError(
            f"PEFT adapters are not converted for a model like {base.path}",
            remedy="make a GGUF adapter with llama.cpp's convert_lora_to_gguf.py",
        )
    sizes = architecture.gguf_dimensions(base)
    for name, factor in stored.items():
        parts = _FACTOR.fullmatch(name)
        if not parts or factor.dtype not in FLOAT_DTYPES:
            raise ModelError(f"{factor} is no LoRA factor of a layer's projection", remedy=_PLAIN)
        module, layer = parts[1], int(parts[2])
        matrices = architecture.matrices(sizes, layer) if layer < sizes.num_hidden_layers else []
        matrix = next((matrix for matrix in matrices if matrix.name == parts[3]), None)
        a, b = (stored.get(f"base_model.model.{module}.lora_{side}.weight") for side in "AB")
        if not (a and b):
            raise ModelError(f"{factor} lacks its other factor", remedy="save the adapter again")
        rank = a.shape[0]
        if not (matrix and rank and (a.shape, b.shape) == ((rank, matrix.shape.k), (matrix.shape.m, rank))):
            raise ModelError(f"{factor} fits no matrix of {base.path}", remedy=_RIGHT_BASE)
        scale = _scale(config, module, rank) if parts[4] == "B" else None
        yield _planned(factor, layer, matrix, scale, sizes.head_dim)


def _scale(config: Section, module: str, rank: int) -> float:
    patterns = config.section("alpha_pattern")
    try:
        own = next((key for key in patterns.values if re.fullmatch(rf"(.*\.)?({key})", module)), None)
    except re.error:
        raise config.wrong("alpha_pattern", "keyed by regular expressions") from None
    alpha = patterns.positive(own) if own else config.positive("lora_alpha", 8)
    return alpha / (math.sqrt(rank) if config.get("use_rslora", bool, False) else rank)


def _planned(
    factor: StoredTensor, layer: int, matrix: Matrix, scale: float | None, head_dim: int
) -> PlannedTensor:
    """Only B has a scale."""

    def chunks() -> list[Floats]:
        if scale is None:
            return [factor.floats()]
        return [in_pairs(factor.floats(), head_dim * matrix.in_rotary_pairs) * np.float32(scale)]

    name = f"blk.{layer}.{matrix.gguf_name}.weight.lora_{'a' if scale is None else 'b'}"
    return PlannedTensor(name, factor.shape, F32, 4 * math.prod(factor.shape), chunks)
