"""Making what a run needs: its model's file and its programs. What is ready already costs no slow import."""

from collections.abc import Sequence
from contextlib import suppress

from tritforge.convert.recipe import origin_of
from tritforge.engine.installed import SERVER, gpu_library
from tritforge.errors import ModelError
from tritforge.host import advice
from tritforge.host.paths import Home
from tritforge.host.progress import Reporter
from tritforge.runtime.gpu import Gpu, find_gpu
from tritforge.runtime.programs import ready_isa
from tritforge.store.built_shapes import tiles_are_stale
from tritforge.store.last_model import Selection, note_use, recall, remember
from tritforge.store.naming import Reference
from tritforge.store.sources import find_selection
from tritforge.store.staleness import is_stale, made_from


def select(
    home: Home, model: Reference | None, quant: str | None, reporter: Reporter, as_default: bool = True
) -> Selection:
    """The model's file, set up if need be. With no model, that of the last set-up."""
    if model is None:
        selection = refresh(home, _default(home, reporter), reporter)
    elif found := find_selection(model, quant):
        selection = refresh(home, found, reporter)
        if model.repo and as_default:  # asking for a download makes it the default, even if it was here
            with suppress(OSError):  # a home that cannot be written can still run
                remember(home, selection)
    else:
        selection = _set_up(home, model, quant, reporter, as_default)
    note_use(home, selection.path)
    return selection


def refresh(home: Home, selection: Selection, reporter: Reporter) -> Selection:
    """Convert a model again if its source has changed, and rebuild the kernels for it if a tile has."""
    if is_stale(home, selection):
        source, quant = made_from(home, selection)
        return _set_up(home, source, quant, reporter, as_default=selection == recall(home))
    if tiles_are_stale(home):
        from tritforge import pipeline

        pipeline.rebuild_kernels(home, selection, reporter)
    return selection


def _default(home: Home, reporter: Reporter) -> Selection:
    selection = recall(home)
    if selection is None:
        reporter.note("No model has been set up yet, so the bundled toy model is set up now.")
        return _set_up(home, None, None, reporter, as_default=True)
    if not selection.path.exists():
        again = advice.set_up(("-md", selection.path.parent), ("-q", selection.quant or "i2_s"))
        raise ModelError(
            f"the model set up last, {selection.path}, does not exist",
            remedy="give -m another"
            + (f", or make it again with {again}" if origin_of(selection.path) else ""),
        )
    return selection


# What makes things is imported only to make them: with NumPy, it would double a warm start.
def _set_up(
    home: Home, model: Reference | None, quant: str | None, reporter: Reporter, as_default: bool
) -> Selection:
    from tritforge import pipeline
    from tritforge.convert.preparing import Conversion

    request = pipeline.ModelRequest(model, Conversion(quant, reuse=True), as_default=as_default)
    return pipeline.set_up(home, request, pipeline.present_options(home), reporter).selection


def require_tools(home: Home, tools: Sequence[str], reporter: Reporter) -> str:
    """Return the kernels' instruction set."""
    if (isa := ready_isa(home, tools)) and not tiles_are_stale(home):
        return isa
    from tritforge import pipeline

    return pipeline.require_tools(home, tools, reporter)


def require_gpu(home: Home, reporter: Reporter) -> Gpu:
    if not (library := gpu_library(home)):
        from tritforge import pipeline

        library = pipeline.build_for_gpu(home, reporter)
    require_tools(home, [SERVER], reporter)
    return find_gpu(home, library)
