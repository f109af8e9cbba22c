"""From what the user named to something on this machine: a source to set up, or a file that is ready."""

from pathlib import Path

from tritforge.checkpoint.locating import is_gguf_file
from tritforge.convert.recipe import answers_to, converted_files
from tritforge.host.progress import Reporter
from tritforge.store import hub
from tritforge.store.bundled import copy_bundled
from tritforge.store.folders import choose_file
from tritforge.store.last_model import Selection, recall_all
from tritforge.store.naming import Reference


def find_selection(reference: Reference, quant: str | None) -> Selection | None:
    """A GGUF file, or what the last set-up of this model chose. It may be stale."""
    source = reference.stored()
    if source is None:
        return None
    source = source.resolve()
    is_gguf = is_gguf_file(reference.path or source)
    own = [source] if is_gguf else converted_files(source).values()
    for selection in recall_all(reference.home):
        path = selection.path.resolve() if is_gguf else selection.path.parent.resolve() / selection.path.name
        if (path in own or path.parent == source) and path.is_file() and quant in (None, selection.quant):
            return selection
    return Selection(reference.path) if is_gguf and reference.path else None


def obtain(
    reference: Reference,
    reporter: Reporter,
    *,
    quant: str | None = None,
    revision: str | None = None,
    below: Path | None = None,
    needs_weights: bool = True,
    refresh: bool = False,
) -> Path:
    """The model's folder or file, downloaded if need be. Callers hold the build lock.

    People delete a checkpoint's weights once it is converted. Unless `needs_weights`, that file will do.
    """
    if reference.path:
        _finish_update(reference.path if reference.path.is_dir() else reference.path.parent, reporter)
        hub.check_finished(reference.path)
        return choose_file(reference.path, quant, reporter, reference.for_workers) or reference.path
    if reference.is_bundled:
        return copy_bundled(reference.home)
    repo = reference.require_repo()
    folder = hub.folder_for(repo, below or reference.home.models)
    earlier = hub.find_download(repo, folder, revision)
    if earlier:
        _finish_update(earlier, reporter)
    if earlier and refresh:
        from tritforge.store.updating import update  # slow to import

        update(earlier, quant or "i2_s", reference.tag, reporter)
    if earlier and not (needs_weights or reference.tag) and hub.lacks_weights(earlier):
        files = converted_files(earlier)
        alike = [kind for kind, file in files.items() if answers_to(file, kind, quant)]
        if alike:
            return files[quant if quant in files and quant else alike[0]]
    return hub.download(
        repo,
        folder,
        revision=revision,
        quant=quant or "i2_s",
        tag=reference.tag,
        for_workers=reference.for_workers,
        reporter=reporter,
    )


def _finish_update(folder: Path, reporter: Reporter) -> None:
    if hub.is_updating(folder):
        from tritforge.store.updating import finish_update  # slow to import

        reporter.note(f"The interrupted update of {folder} is finished now.")
        finish_update(folder, reporter)
