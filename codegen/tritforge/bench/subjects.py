"""The models under test, and the types in which each is compared."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tritforge.architectures.registry import BY_GGUF_NAME
from tritforge.bench.errors import BenchError
from tritforge.bench.llama_bench import Workload
from tritforge.bench.synth_gguf import Blueprint, is_random
from tritforge.convert.model import open_model
from tritforge.formats.ggml_types import TQ1_0, TQ2_0
from tritforge.formats.gguf_header import Header
from tritforge.formats.groups import BY_TYPE_ID
from tritforge.formats.weight_formats import FORMATS, is_binary
from tritforge.host.paths import Home
from tritforge.shapes.published import Published
from tritforge.shapes.tiles import LAYOUTS
from tritforge.store.naming import resolve

STOCK_TYPE = "tq2_0"  # in which stock llama.cpp runs a model of I2_S
QUANTS = tuple(dict.fromkeys([*LAYOUTS, STOCK_TYPE, *FORMATS]))


@dataclass(frozen=True)
class Subject:
    model: Blueprint
    source: Path | None  # None for a listed model
    encodings: tuple[str, ...]  # its own types with a scale for each group; none if I2_S holds it
    random_weights: bool = True
    has_module: bool = True  # or its architecture is only taken for Llama

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def baseline(self) -> str:
        return "i2_s" if self.encodings or self.model.architecture.embeds else STOCK_TYPE

    @property
    def usual_quants(self) -> tuple[str, ...]:
        return self.encodings or tuple(dict.fromkeys([*LAYOUTS, self.baseline]))

    def objection(self, quant: str) -> str | None:
        """Why it can have no file of this type, where that is known without trying."""
        if quant in self.usual_quants:
            return None
        if quant in LAYOUTS:
            if quant not in self.model.quants:
                return "the engine has no I2_S experts, though --kernels can time their shapes"
            return None if self.has_module else "no I2_S file can be made of its architecture"
        if self.source is None and self.encodings:
            return f"it is published as {', '.join(self.encodings)}"
        if self.model.architecture.embeds:
            return "it is published as i2_s"
        if is_binary(quant) != any(map(is_binary, self.encodings)):
            return "its weights are not of one bit" if is_binary(quant) else "its weights are of one bit"
        return None

    def contestants(self, asked: Sequence[str] | None) -> list[str]:
        """Of the types asked for, those that it may have: its own first."""
        order = dict.fromkeys([*self.usual_quants, *FORMATS, *LAYOUTS])
        quants = [q for q in order if q in (asked or self.usual_quants) and not self.objection(q)]
        if asked and not quants:
            raise BenchError(
                f"{self.name} cannot be measured as {asked[0]}: {self.objection(asked[0])}",
                remedy=f"choose from {', '.join(self.usual_quants)}",
            )
        return quants

    def quant_for_peers(self, contestants: Sequence[str]) -> str:
        """The file that our first contestant runs, unless no other program could."""
        if not self.encodings:
            return self.baseline
        return next(quant for quant in (*contestants, *self.encodings) if quant in FORMATS)

    def workload(self, work: Workload) -> Workload:
        if not self.model.architecture.embeds:
            return work
        if not work.prompts:
            raise BenchError(
                f"{self.name} is an embedding model, which only reads prompts",
                remedy="give a prompt's length",
            )
        return replace(work, generated=0)


def find_subject(home: Home, text: str, shape_folders: Sequence[Path]) -> Subject:
    reference = resolve(home, text, shape_folders)
    if listed := reference.listed():
        blueprint = Blueprint(
            listed.name, listed.architecture, listed.dimensions, listed.tied, listed.published
        )
        return Subject(blueprint, None, _encodings(listed.published))
    path = reference.require_stored()
    whole, model = path.resolve(), open_model(path)
    name = whole.parent.name if whole.name.startswith("ggml-model-") else whole.name.removesuffix(".gguf")
    blueprint = Blueprint(name, model.architecture, model.dimensions, model.tied, model.published)
    if model.checkpoint:
        return Subject(blueprint, path.absolute(), _encodings(blueprint.published), random_weights=False)

    headers = model.ggufs
    has_module = all(header.architecture in BY_GGUF_NAME for header in headers)
    fits_i2s = any(header.has_i2s for header in headers) or (
        has_module and model.architecture.kin == "llama" and _is_tq_of_one_scale(headers[0])
    )
    held = {quant for header in headers for quant in _encodings(Published.of(header))[:1]}
    encodings = () if fits_i2s else tuple(quant for quant in FORMATS if quant in held)
    if held:
        published = replace(blueprint.published, weights=encodings) if encodings else Published()
        blueprint = replace(blueprint, published=published)
    return Subject(blueprint, path.absolute(), encodings, all(map(is_random, headers)), has_module)


def _encodings(published: Published) -> tuple[str, ...]:
    return tuple(name for name in published.weights if name in FORMATS)


def _is_tq_of_one_scale(header: Header) -> bool:
    """As is a BitNet model that was converted for stock llama.cpp."""
    for tensor in header.tensors:
        if tensor.name.startswith("blk.") and (encoding := BY_TYPE_ID.get(tensor.type_id)):
            if tensor.type_id not in (TQ1_0, TQ2_0):
                return False
            scales = encoding.scales(np.fromfile(tensor.path, np.uint8, tensor.nbytes, offset=tensor.offset))
            if ((scales != 0) & (scales != scales.max(initial=0))).any():
                return False
    return True
