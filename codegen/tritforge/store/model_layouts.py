"""Which kernels run a named model, so that `tune` times those and no others."""

from collections.abc import Sequence
from contextlib import suppress

from tritforge.convert.options import group_matmuls, layout_of
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import Header, read_header
from tritforge.formats.layouts import LAYOUT_BY_NAME
from tritforge.host.paths import Home
from tritforge.host.progress import Reporter
from tritforge.shapes.tiles import GROUP_LAYOUTS, LAYOUTS
from tritforge.store.last_model import recall_all
from tritforge.store.shape_of import NamedModel

_TERNARY_GROUPS = tuple(name for name in GROUP_LAYOUTS if not LAYOUT_BY_NAME[name].binary)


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
                if layouts := _of_file(read_header(selection.path), selection.kernel):
                    return layouts
    if model.files:
        by_preference = sorted(model.files, key=lambda header: not header.has_i2s)
        return next(filter(None, (_of_file(header, None) for header in by_preference)), ())
    return model.layouts[:1]


def _possible(model: NamedModel) -> Sequence[str]:
    """Set-up converts a checkpoint or I2_S to any ternary type, but runs a file of groups as it is."""
    if set(model.layouts) & set(LAYOUTS):
        return (*LAYOUTS, *_TERNARY_GROUPS)
    if model.files:
        return [layout for header in model.files for layout in group_matmuls(header)]
    return model.layouts if model.by_name else (*model.layouts, *_TERNARY_GROUPS)


def _of_file(header: Header, kernel: str | None) -> Sequence[str]:
    layout = layout_of(header, kernel)
    return [layout] if layout and header.has_i2s else list(group_matmuls(header))
