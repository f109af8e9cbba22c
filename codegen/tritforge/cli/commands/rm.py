"""Delete what was downloaded or converted of a model. Your own files stay."""

from argparse import ArgumentParser, Namespace

from tritforge.cli import options
from tritforge.cli.console import RichReporter
from tritforge.errors import ModelError
from tritforge.host import advice
from tritforge.host.paths import Home, users_path
from tritforge.pipeline import exclusive
from tritforge.runtime.footprint import size_in_words
from tritforge.store.edits import shape_folders
from tritforge.store.naming import resolve
from tritforge.store.removing import remove_model

EXAMPLE = "Falcon-E-1B"


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model_word(parser, nargs="+", more="; with :TAG, only that file")


def main(args: Namespace, reporter: RichReporter) -> None:
    home, paths = Home.find(), {}
    for name in args.model:  # all of them first, so that a slip deletes nothing
        given = users_path(name)
        paths[name] = given if given.exists() else resolve(home, name, shape_folders(home)).stored()
        if paths[name] is None:
            raise ModelError(
                f"{name} is not on this machine", remedy=f"{advice.command('list')} shows what is"
            )
    with exclusive(home, reporter):
        for name, path in paths.items():
            if path and path.exists():
                removal = remove_model(home, path)
                kept = f" What is left at {removal.kept} is your own, and stays." if removal.kept else ""
                reporter.note(f"Removed {name}, which frees {size_in_words(removal.freed)}.{kept}")
