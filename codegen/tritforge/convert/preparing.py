"""Set-up's step from a folder or a file to a sound GGUF file."""

from dataclasses import dataclass
from pathlib import Path

from tritforge.checkpoint.names import is_gguf_file
from tritforge.convert.conversion import Prepared, ensure_gguf
from tritforge.convert.mending import ensure_sound
from tritforge.convert.model import Model, open_model
from tritforge.convert.recipe import converted_files, converted_path
from tritforge.host import advice
from tritforge.host.progress import Reporter
from tritforge.shapes.tiles import LAYOUTS

_FOR_FLOAT_MODELS = "q8_0"


@dataclass(frozen=True)
class Conversion:
    quant: str | None = None  # None is that of a converted file that is there, or else the one that suits
    embd_type: str | None = None
    ternarize: bool = False
    arm_layout: bool = False
    reuse: bool = False  # a converted file stays, whatever options made it


def prepare(source: Path, wanted: Conversion, reporter: Reporter) -> tuple[Model, str, Prepared]:
    """The model, the type that was chosen for it, and its file."""
    is_gguf = is_gguf_file(source)
    mended = is_gguf and ensure_sound(source, reporter)
    existing = converted_files(source) if wanted.reuse else {}
    quant = wanted.quant or next(iter(existing), None)
    model = open_model(source, ternarize=wanted.ternarize or (quant in existing and quant in LAYOUTS))
    quant = quant or _suitable_type(model, reporter)
    if model.checkpoint and quant in existing:
        return model, quant, Prepared(existing[quant], ensure_sound(existing[quant], reporter))

    # What is read in the ARM layout is written beside its source, which may have the usual name.
    named = model.choose_published().path if wanted.arm_layout and model.ggufs else source
    gguf = ensure_gguf(
        model,
        converted_path(named, quant),
        quant=quant,
        embd_type=wanted.embd_type,
        arm_layout=wanted.arm_layout,
        reporter=reporter,
    )
    if not (is_gguf or model.checkpoint or gguf.converted):
        ensure_sound(gguf.path, reporter)
    return model, quant, Prepared(gguf.path, gguf.converted or mended)


def _suitable_type(model: Model, reporter: Reporter) -> str:
    if model.checkpoint is None or model.checkpoint.is_ternary:
        return "i2_s"
    reporter.note(
        f"This model's weights are ordinary floats, so it is converted to {_FOR_FLOAT_MODELS}. If they are "
        f"the latent weights of ternary training, use {advice.option('--ternarize')} instead."
    )
    return _FOR_FLOAT_MODELS
