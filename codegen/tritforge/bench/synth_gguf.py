"""GGUF files with random weights, laid out as a family's published files are."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import gguf

from tritforge.architectures import rotation
from tritforge.architectures.base import Architecture, Config, Kind, Tensor
from tritforge.architectures.dimensions import Dimensions
from tritforge.architectures.gguf_keys import write_keys
from tritforge.architectures.qwen3 import QWEN3
from tritforge.architectures.rope import Yarn
from tritforge.bench.random_tensors import RandomTensors
from tritforge.bench.synth import LEAST_TOKENS, write_tokenizer
from tritforge.convert import vocabulary
from tritforge.convert.checksum import is_sealed
from tritforge.convert.gguf_file import PlannedFile, PlannedTensor
from tritforge.convert.options import FORMAT_VERSION, FORMAT_VERSION_KEY, SOURCE_KEY, TYPE_IDS
from tritforge.convert.recipe import Recipe
from tritforge.errors import ModelError
from tritforge.formats.ggml_types import F16, F32, ID_OF_NAME, KERNEL_GROUP
from tritforge.formats.gguf_header import Header, read_header
from tritforge.formats.weight_formats import FORMATS, is_binary
from tritforge.host.files import digest, replacing
from tritforge.host.progress import SILENT, Reporter
from tritforge.host.space import require_space
from tritforge.shapes.published import LOW_BIT, WEIGHT_TYPES, Published
from tritforge.shapes.tiles import LAYOUTS

_MARK = "random weights "
_VERSION = 1  # raise this when the same blueprint gives another file
_IDS = ID_OF_NAME | TYPE_IDS

_YARN_FACTOR = 4
_GAINS = (0.75, 1.25)
# A delta net's state then lasts from a few tokens to a hundred, and a batch's decay does not underflow.
_VECTORS = {"ssm_a": (-0.3, -0.02), "ssm_dt.bias": (-1.0, 1.0)}
_LAST_OF_BLOCKS = ("attn_output.weight", "ssm_out.weight", "ffn_down.weight", "ffn_down_exps.weight")


@dataclass(frozen=True)
class Blueprint:
    """All of a model but its weights."""

    name: str
    architecture: Architecture
    dimensions: Dimensions
    tied: bool
    published: Published

    @property
    def quants(self) -> tuple[str, ...]:
        """The types that it can be written in, the usual one first. The engine has no I2_S experts."""
        own = tuple(name for name in self.published.weights if name in FORMATS)
        if any(tensor.kind is Kind.EXPERTS for tensor in self.architecture.tensors(self.dimensions, 0)):
            return own or ("tq2_0",)
        return (*own, *LAYOUTS)

    @property
    def fits_checkpoint(self) -> bool:
        """Whether it is of the kind that is published as a packed checkpoint."""
        return self.quants == LAYOUTS and self.architecture.convertible and not self.architecture.embeds


def is_random(header: Header) -> bool:
    return str(header.metadata.get(SOURCE_KEY)).startswith(_MARK)


def synthesize_gguf(
    model: Blueprint,
    path: Path,
    quant: str,
    *,
    embd_type: str | None = None,
    seed: int = 0,
    reporter: Reporter = SILENT,
) -> None:
    """Write a new file, or over an earlier random one, unless that is the same.

    One seed gives the same weights in each of the model's types. I2_S has their signs, under one scale.
    """
    if quant not in model.quants:
        types = ", ".join(name for name in model.quants if name in WEIGHT_TYPES)
        raise ModelError(f"{model.name} cannot be stored as {quant}", remedy=f"choose from {types}")
    if model.dimensions.vocab_size < LEAST_TOKENS:
        raise ModelError(f"a random model needs at least {LEAST_TOKENS} tokens", remedy="change vocab_size")
    shape = (model.architecture.kin, model.architecture.name, asdict(model.dimensions), model.tied)
    source = _MARK + digest(model.name, shape, asdict(model.published), quant, embd_type, seed, _VERSION)
    if path.exists():
        earlier = _random_header(path)
        if earlier.metadata[SOURCE_KEY] == source and is_sealed(earlier):
            return

    blocks = [FORMATS[name].block_weights for name in model.quants if name in FORMATS]
    random = RandomTensors(seed, max([KERNEL_GROUP, *blocks]), one_bit=any(map(is_binary, model.quants)))
    tensors = list(_tensors(model, quant, embd_type, random))
    require_space(path, sum(tensor.nbytes for tensor in tensors))
    with reporter.step(f"Writing random weights to {path}") as advance, replacing(path) as partial:
        planned = PlannedFile(_metadata(model, random), tensors)
        planned.stamp(Recipe(quant, embd_type), source)
        planned.write(partial, advance)


def _random_header(path: Path) -> Header:
    with suppress(ModelError):
        if is_random(header := read_header(path)):
            return header
    raise ModelError(f"{path} is no whole file of random weights", remedy="delete it, or give another name")


def _config(model: Blueprint) -> Config:
    config = model.architecture.usual_config(model.dimensions)
    if model.architecture is QWEN3:  # as in Bonsai
        yarn = Yarn(_YARN_FACTOR, config.context_length // _YARN_FACTOR)
        return replace(config, rope=replace(config.rope, yarn=yarn))
    return config


def _metadata(model: Blueprint, random: RandomTensors) -> gguf.GGUFWriter:
    config, rows = _config(model), model.dimensions.vocab_size
    writer = gguf.GGUFWriter(None, model.architecture.name)
    writer.add_name(f"{model.name}, random weights".encode(errors="replace").decode())
    writer.add_uint32(FORMAT_VERSION_KEY, FORMAT_VERSION)
    write_keys(writer, model.architecture.name, model.architecture.gguf_keys(config))
    if block := model.published.rotation_block:
        rng = random.generator(rotation.PREFIX)
        rotated = rotation.Rotation.everywhere(
            config, block, lambda width: rng.choice([-1, 1], width).tolist(), tied=model.tied
        )
        write_keys(writer, rotation.PREFIX, rotated.gguf_keys())
    with tempfile.TemporaryDirectory(prefix="tritforge-") as scratch:
        write_tokenizer(Path(scratch), rows)
        vocabulary.write_vocabulary(writer, vocabulary.read_vocabulary(Path(scratch), rows))
    return writer


def _tensors(
    model: Blueprint, quant: str, embd_type: str | None, random: RandomTensors
) -> Iterator[PlannedTensor]:
    sizes, embeds = model.dimensions, model.architecture.embeds

    def table(name: str, published: str | None, deviation: float) -> PlannedTensor:
        kind = embd_type or published or ("f16" if embeds else "q8_0")
        if kind == LOW_BIT:  # which I2_S cannot be, so that its file keeps the usual one's head
            kind = next(name for name in (quant, *model.quants, "q2_0") if name in FORMATS)
        return random.matrix(name, (sizes.vocab_size, sizes.hidden_size), _IDS[kind], deviation)

    # Embeddings that outweigh what a block adds keep tokens apart, and so spread them over the experts.
    # Tied ones are small, as a head's rows are, or the model would only ever repeat a token.
    head, enlarged = sizes.hidden_size**-0.5, _config(model).embedding_scale
    yield table("token_embd.weight", model.published.embedding, (head if model.tied else 1) / enlarged)
    if not model.tied:
        yield table("output.weight", model.published.head, head)
    norm_type = F16 if embeds else F32
    low, high = (gain * (enlarged if model.tied else 1) for gain in _GAINS)
    yield random.between("output_norm.weight", (sizes.hidden_size,), low, high, norm_type)

    def of_layer(name: str, tensor: Tensor) -> PlannedTensor:
        deviation = tensor.shape[-1] ** -0.5  # so the output is as large as the input
        if tensor.kind is Kind.NORM:
            return random.between(name, tensor.shape, *_GAINS, norm_type)
        if tensor.gguf_name in _VECTORS:
            return random.between(name, tensor.shape, *_VECTORS[tensor.gguf_name])
        if tensor.kind is Kind.FLOAT:
            return random.matrix(name, tensor.shape, F32, deviation)
        if tensor.kind is Kind.GATE and model.published.gates != LOW_BIT:
            return random.matrix(name, tensor.shape, _IDS[model.published.gates or "f32"], deviation)
        share = sizes.num_hidden_layers**-0.5 if tensor.gguf_name in _LAST_OF_BLOCKS else 1
        return random.matrix(name, tensor.shape, _IDS[quant], deviation * share)

    for layer in range(sizes.num_hidden_layers):
        for tensor in model.architecture.tensors(sizes, layer):
            yield of_layer(f"blk.{layer}.{tensor.gguf_name}", tensor)
