"""Delete what was downloaded or converted of a model. Your own files stay."""

import re
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tritforge.cli import options
from tritforge.cli.console import RichReporter
from tritforge.errors import ModelError
from tritforge.host import advice
from tritforge.host.paths import Home, users_path
from tritforge.pipeline import exclusive
from tritforge.runtime.footprint import size_in_words
from tritforge.store.built_shapes import shape_folders
from tritforge.store.naming import resolve
from tritforge.store.removing import remove_model

EXAMPLE = "Falcon-E-1B"


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model_word(parser, nargs="+", more="; with :TAG, only that file")


def _find(home: Home, name: str) -> Path | None:
    """A tag must be the whole end of the file's name, where a run would make do with a near one."""
    if (given := users_path(name)).exists():
        return given
    model = resolve(home, name, shape_folders(home))
    path, tag = model.stored(), re.escape((model.tag or "").removesuffix(".gguf"))
    is_exact = path and re.search(rf"(^|[-_.]){tag}(-00001-of-\d+)?\.gguf$", path.name, re.IGNORECASE)
    return path if is_exact or not model.tag else None


def main(args: Namespace, reporter: RichReporter) -> None:
    home, paths = Home.find(), {}
    for name in args.model:  # all of them first, so that a slip deletes nothing
        paths[name] = _find(home, name)
        if paths[name] is None:
            raise ModelError(
                f"{name} is not on this machine", remedy=f"{advice.command('list')} shows what is"
            )
    with exclusive(home, reporter):
        for path in paths.values():
            if path and path.exists():
                removal = remove_model(home, path)
                kept = f" What is left at {removal.kept} is your own, and stays." if removal.kept else ""
                if removal.unchecked:
                    kept = (
                        f" {', '.join(file.name for file in removal.unchecked)} stayed, since the hub gave "
                        "no hash to rule out an edit; try again online, or delete that yourself."
                    )
                reporter.note(
                    f"Removed {advice.shown(path)}, which frees {size_in_words(removal.freed)}.{kept}"
                )
