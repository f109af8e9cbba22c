"""Measure how well a model predicts a text. Lower is better."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from tritforge.cli import options
from tritforge.cli.console import RichReporter
from tritforge.cli.streams import read_text
from tritforge.errors import ModelError
from tritforge.host.paths import Home
from tritforge.runs.plan import plan_run
from tritforge.runtime.run import RunOptions
from tritforge.runtime.traits import embeds
from tritforge.verify.perplexity import TOOL, USUAL_CONTEXT, measure

EXAMPLE = "Falcon-E-1B held-out.txt --lora my-adapter"


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model_word(parser)
    parser.add_argument("file", type=options.path, metavar="FILE", help="UTF-8 text")
    parser.add_argument(
        "-c",
        "--ctx-size",
        type=options.whole_number(16, 1 << 20),
        default=USUAL_CONTEXT,
        metavar="N",
        help=f"read it in pieces of this many tokens; default: {USUAL_CONTEXT}",
    )
    options.add_lora(parser)
    options.add_threads(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def main(args: Namespace, reporter: RichReporter) -> None:
    home, text = Home.find(), read_text(args.file)
    wanted = RunOptions(adapters=args.lora, threads=args.threads, context=args.ctx_size, chats=False)
    run = plan_run(home, args.model, wanted, reporter, tools=[TOOL])
    if embeds(run.model):
        raise ModelError(
            f"{run.model.path} is an embedding model, which predicts no text", remedy="give another"
        )
    found = measure(home, run, text, reporter)
    if args.json:
        print(json.dumps(asdict(found), indent=2))
    else:
        print(
            f"Perplexity {found.perplexity:.3f} +/- {found.standard_error:.3f}, "
            f"over {found.tokens} tokens in pieces of {found.context}"
        )
