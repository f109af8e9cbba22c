"""Whether a model must be converted again before it runs. While no file has been touched, none is read."""

from contextlib import suppress

from tritforge.convert.provenance import is_outdated, source_of, watched_files
from tritforge.convert.recipe import converted_path, recipe_of
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import read_header
from tritforge.host.file_states import state_of
from tritforge.host.files import digest, write_if_changed
from tritforge.host.outputs import Output
from tritforge.host.paths import Home
from tritforge.store.hub import is_updating
from tritforge.store.last_model import Selection
from tritforge.store.naming import Reference


def is_stale(home: Home, selection: Selection) -> bool:
    """Whether its source has changed. A file that is found current is noted, for the next start."""
    if is_updating(selection.path.parent):
        return True
    files = watched_files(selection.path)
    if not files:
        return False
    note = home.output(Output.MODEL_CHECKS) / f"source-{digest(selection.path.resolve())}"
    state = state_of(files)
    with suppress(OSError):
        if note.read_bytes() == state.encode():
            return False
    try:
        header = read_header(selection.path)
    except ModelError:  # the run reports a damaged file
        return False
    if is_outdated(header):
        return True
    with suppress(OSError):  # a home that cannot be written can still run
        write_if_changed(note, state)
    return False


def made_from(home: Home, selection: Selection) -> tuple[Reference, str | None]:
    """The model and the type to set a stale selection up with. Its other options come from the old file."""
    header = read_header(selection.path)
    source, recipe = source_of(header), recipe_of(header)
    if not (source and recipe):  # an update was interrupted, and may have yet to bring the source
        return Reference(
            home, selection.path.parent if recipe and recipe.samples else selection.path
        ), selection.quant
    is_named_for_it = converted_path(source, recipe.quant) == selection.path
    return Reference(home, source if is_named_for_it else selection.path.parent), recipe.quant
