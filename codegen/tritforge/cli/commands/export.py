"""Write a model for Ollama: a GGUF file that stock engines read, and a Modelfile."""

import re
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tritforge import readying
from tritforge.cli import options
from tritforge.cli.console import RichReporter
from tritforge.convert.runnable import check_runnable
from tritforge.engine.installed import SERVER
from tritforge.export.ollama import export_to_ollama
from tritforge.host import advice
from tritforge.host.paths import Home
from tritforge.runtime.server import alias
from tritforge.store.edits import shape_folders
from tritforge.store.naming import resolve

EXAMPLE = "Falcon3-7B --to ollama"


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model_word(parser)
    parser.add_argument("--to", type=str.lower, choices=["ollama"], required=True, help="the program")
    parser.add_argument("-o", "--output", type=options.path, metavar="DIR", help="default: NAME-ollama")
    parser.add_argument("--force", action="store_true", help="also if that program would compute it wrongly")


def main(args: Namespace, reporter: RichReporter) -> None:
    home = Home.find()
    model = resolve(home, args.model, shape_folders(home))
    header = check_runnable(readying.select(home, model, None, reporter, as_default=False).path)
    readying.require_tools(home, [SERVER], reporter)
    name = re.sub(r"[^a-z0-9_.]+", "-", alias(header.path).lower()).strip("-.")[:80] or "model"
    modelfile = export_to_ollama(home, header, args.output or Path(f"{name}-ollama"), args.force, reporter)
    reporter.done(f"{advice.shown(modelfile.parent)}. This command imports it:")
    print(advice.joined(["ollama", "create", name, "-f", advice.shown(modelfile)]))
