"""Which kernels run a named model, so that `tune` times those and no others."""

from collections.abc import Sequence
from contextlib import suppress

from tritforge.convert.options import group_matmuls, layout_of
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import Header, read_header
from tritforge.formats.layouts import GROUP_RIVALS, RIVALS
from tritforge.host.paths import Home
from tritforge.host.progress import Reporter
from tritforge.shapes.tiles import LAYOUTS
from tritforge.store.last_model import Selection, recall_all
from tritforge.store.layout_choice import known_kernel, known_speeds
from tritforge.store.shape_of import NamedModel


def choose_layouts(home: Home, model: NamedModel, asked: Sequence[str], reporter: Reporter) -> list[str]:
    """Those that were asked for. Any that the model cannot use gives way to those that it runs on."""
    in_use = _in_use(home, model)
    if not in_use:
        raise ModelError(
            f"{model.path} runs on llama.cpp's own kernels, which have no tiles",
            remedy="name a ternary or 1-bit model",
        )
    possible, chosen = {*in_use, *_possible(model)}, []
    for layout in asked:
        if layout in possible:
            chosen.append(layout)
        else:
            reporter.note(f"This model cannot use the {layout} kernels. It runs on {' and '.join(in_use)}.")
            chosen += in_use
    return list(dict.fromkeys(chosen or in_use))


def _in_use(home: Home, model: NamedModel) -> Sequence[str]:
    """As its last set-up chose, or else as a set-up would."""
    for selection in recall_all(home):
        if model.path and model.path.resolve() in (selection.path.resolve(), selection.path.parent.resolve()):
            with suppress(ModelError):  # its file may be gone
                if layouts := _of_file(home, read_header(selection.path), selection):
                    return layouts
    if model.files:
        by_preference = sorted(model.files, key=lambda header: not header.has_i2s)
        return next(filter(None, (_of_file(home, each, Selection(each.path)) for each in by_preference)), ())
    speeds = known_speeds(home)
    raced = [speeds.winner(rivals) for rivals in RIVALS if speeds and model.layouts[0] in rivals]
    return raced or model.layouts[:1]


def _possible(model: NamedModel) -> Sequence[str]:
    """Set-up converts a checkpoint or I2_S to any ternary type, but a file of groups keeps its groups."""
    if set(model.layouts) & set(LAYOUTS):
        return (*LAYOUTS, *GROUP_RIVALS)
    if model.files:
        return [
            layout
            for header in model.files
            for kernel in GROUP_RIVALS
            for layout in group_matmuls(header, kernel)
        ]
    return model.layouts if model.by_name else (*model.layouts, *GROUP_RIVALS)


def _of_file(home: Home, header: Header, selection: Selection) -> Sequence[str]:
    kernel = known_kernel(home, header, selection)
    layout = layout_of(header, kernel)
    return [layout] if layout and header.has_i2s else list(group_matmuls(header, kernel))
