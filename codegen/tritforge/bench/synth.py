"""Packed checkpoints with random weights: a model's speed depends on its shape alone."""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict
from itertools import count, islice
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tritforge.architectures.base import Architecture
from tritforge.architectures.dimensions import Dimensions
from tritforge.architectures.llama import LLAMA
from tritforge.checkpoint import names
from tritforge.checkpoint.config import MAX_CONFIG_BYTES
from tritforge.checkpoint.safetensors import NewTensor, write_safetensors
from tritforge.checkpoint.stored import slabs
from tritforge.errors import ModelError
from tritforge.formats.jsonfile import read_json
from tritforge.host.files import is_partial, write_if_changed
from tritforge.host.progress import SILENT, Reporter
from tritforge.host.space import require_space

SHARD_BYTES = 2 << 30
_MARK = "tritforge_synthetic"

_BOS, _TURN_START, _TURN_END = _SPECIAL_TOKENS = ("<|begin_of_text|>", "<|im_start|>", "<|im_end|>")
LEAST_TOKENS = 256 + len(_SPECIAL_TOKENS)
_CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def synthesize(
    dimensions: Dimensions,
    folder: Path,
    *,
    architecture: Architecture = LLAMA,
    tied: bool = False,
    seed: int = 0,
    reporter: Reporter = SILENT,
) -> None:
    """Write the checkpoint into a new or empty folder, or over an earlier synthetic one."""
    if dimensions.vocab_size < LEAST_TOKENS or any(m % 4 for m, _ in architecture.matmuls(dimensions)):
        raise ModelError(
            f"a packed checkpoint needs at least {LEAST_TOKENS} tokens, and a multiple of 4 "
            "rows in every matrix",
            remedy="change the dimensions",
        )
    tensors = list(_tensors(dimensions, architecture, tied, np.random.default_rng(seed)))
    total = sum(tensor.nbytes for tensor in tensors)
    old_weights = _replaceable_weights(folder)
    require_space(folder, total - sum(path.stat().st_size for path in old_weights))
    for path in old_weights:
        path.unlink()
    # The config goes first, to claim the folder, and the weights last, so that half a run cannot load.
    _write_json(folder / names.CONFIG, _config(dimensions, architecture, tied))
    write_tokenizer(folder, dimensions.vocab_size)
    with reporter.step(f"Writing random weights to {folder}") as advance:
        done = 0

        def wrote(nbytes: int) -> None:
            nonlocal done
            done += nbytes
            advance(done, total)

        shards = _shards(tensors)
        if len(shards) > 1:
            weight_map = {tensor.name: name for name, shard in shards.items() for tensor in shard}
            _write_json(folder / names.INDEX, {"metadata": {"total_size": total}, "weight_map": weight_map})
        for name, shard in shards.items():
            write_safetensors(folder / name, shard, wrote)


def write_tokenizer(folder: Path, size: int) -> None:
    """A byte-level BPE tokenizer of exactly `size` tokens: the bytes, all short words, the special tokens."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = [chr(code) for code in (*visible, *range(256, 512 - len(visible)))]
    merges = list(islice(_merges(), size - len(tokens) - len(_SPECIAL_TOKENS)))
    tokens += [stem + letter for stem, letter in merges]
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": index, "content": text, **flags} for index, text in enumerate(_SPECIAL_TOKENS, len(tokens))
        ],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": dict(zip(tokens, count(), strict=False)), "merges": merges},
    }
    write_if_changed(folder / "tokenizer.json", json.dumps(tokenizer))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": _BOS, "eos_token": _TURN_END}
    _write_json(folder / "tokenizer_config.json", settings | {"chat_template": _CHAT_TEMPLATE})


def _merges() -> Iterator[tuple[str, str]]:
    stems = ["\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}", *ascii_lowercase]  # the first stands for a space
    for stem in stems:  # which grows as it is walked
        for letter in ascii_lowercase:
            stems.append(stem + letter)
            yield stem, letter


def _replaceable_weights(folder: Path) -> list[Path]:
    if not folder.exists():
        return []
    files = names.list_files(folder)
    if all(is_partial(path, names.CONFIG) for path in folder.iterdir()):
        return []
    if names.CONFIG not in files or _MARK not in read_json(files[names.CONFIG], MAX_CONFIG_BYTES):
        raise ModelError(
            f"{folder} holds something other than a synthetic model", remedy="give a new or empty folder"
        )
    return [
        p for name, p in files.items() if name in (names.WEIGHTS, names.INDEX) or names.SHARD.fullmatch(name)
    ]


def _write_json(path: Path, value: object) -> None:
    write_if_changed(path, json.dumps(value, indent=2) + "\n")


def _config(dimensions: Dimensions, architecture: Architecture, tied: bool) -> dict[str, Any]:
    return {
        _MARK: True,
        "architectures": [architecture.class_names[0]],
        "model_type": architecture.model_type,
        **asdict(dimensions),
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-5,
        "rope_theta": 500000.0,
        "tie_word_embeddings": tied,
        "bos_token_id": dimensions.vocab_size - len(_SPECIAL_TOKENS),
        "eos_token_id": dimensions.vocab_size - 1,
        "torch_dtype": "bfloat16",
        "quantization_config": {"quant_method": "bitnet"},
    }


def _tensors(
    dimensions: Dimensions, architecture: Architecture, tied: bool, rng: np.random.Generator
) -> Iterator[NewTensor]:
    def constant(name: str, size: int, value: float) -> NewTensor:
        return NewTensor(name, "BF16", (size,), lambda: [_bfloat16(np.full(size, value))])

    def drawn(name: str, dtype: str, shape: tuple[int, int], choices: NDArray[Any]) -> NewTensor:
        def chunks() -> Iterator[NDArray[Any]]:
            for start, stop in slabs(*shape):
                yield choices.take(np.frombuffer(rng.bytes((stop - start) * shape[1]), np.uint8))

        return NewTensor(name, dtype, shape, chunks)

    # One random byte picks among 256 choices. Every matrix keeps unit variance, so activations stay finite.
    hidden = dimensions.hidden_size
    table_values = _bfloat16(np.linspace(-1, 1, 256) * math.sqrt(3 / hidden))
    ternary_bytes = [byte for byte in range(256) if not byte & byte >> 1 & 0x55]
    packed_values = np.array(ternary_bytes * 3 + [0x55] * 13, np.uint8)  # 0x55 is four zeros
    for name in ["model.embed_tokens"] if tied else ["model.embed_tokens", "lm_head"]:
        yield drawn(f"{name}.weight", "BF16", (dimensions.vocab_size, hidden), table_values)
    yield constant("model.norm.weight", hidden, 1)
    for layer in range(dimensions.num_hidden_layers):
        for name, _, size, _ in architecture.norms(dimensions):
            yield constant(f"model.layers.{layer}.{name}.weight", size, 1)
        for name, _, (rows, columns), _ in architecture.matrices(dimensions):
            yield drawn(f"model.layers.{layer}.{name}.weight", "U8", (rows // 4, columns), packed_values)
            yield constant(f"model.layers.{layer}.{name}.weight_scale", 1, math.sqrt(columns * 2 / 3))


def _bfloat16(values: NDArray[np.floating[Any]]) -> NDArray[np.uint16]:
    return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)


def _shards(tensors: list[NewTensor]) -> dict[str, list[NewTensor]]:
    groups: list[list[NewTensor]] = []
    room = 0
    for tensor in tensors:
        if tensor.nbytes > room:
            groups.append([])
            room = SHARD_BYTES
        groups[-1].append(tensor)
        room -= tensor.nbytes
    if len(groups) == 1:
        return {names.WEIGHTS: tensors}
    return {f"model-{n:05}-of-{len(groups):05}.safetensors": group for n, group in enumerate(groups, 1)}
