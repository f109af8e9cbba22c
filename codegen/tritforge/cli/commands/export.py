"""Write a model for Ollama: a GGUF file that stock engines read, and a Modelfile."""

import re
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tritforge.cli import options
from tritforge.cli.console import RichReporter
from tritforge.export.ollama import export_to_ollama
from tritforge.host import advice
from tritforge.host.paths import Home
from tritforge.runs.plan import plan_run
from tritforge.runtime.run import RunOptions

EXAMPLE = "Falcon3-7B --to ollama"


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model_word(parser)
    parser.add_argument("--to", type=str.lower, choices=["ollama"], required=True, help="the program")
    parser.add_argument("-o", "--output", type=options.path, metavar="DIR", help="default: NAME-ollama")
    parser.add_argument("--force", action="store_true", help="also if that program would compute it wrongly")


def main(args: Namespace, reporter: RichReporter) -> None:
    home = Home.find()
    run = plan_run(home, args.model, RunOptions(chats=False), reporter)
    name = re.sub(r"[^a-z0-9_.]+", "-", run.name.lower()).strip("-.")[:80] or "model"
    modelfile = export_to_ollama(home, run, args.output or Path(f"{name}-ollama"), args.force, reporter)
    reporter.done(f"{advice.shown(modelfile.parent)}. This command imports it:")
    print(advice.joined(["ollama", "create", name, "-f", advice.shown(modelfile)]))
