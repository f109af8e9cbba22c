"""Measure how well a model predicts a text. Lower is better."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from tritforge import readying
from tritforge.cli import options
from tritforge.cli.console import RichReporter
from tritforge.cli.talking.scripts import read_text
from tritforge.convert.runnable import check_runnable
from tritforge.errors import ModelError
from tritforge.host.paths import Home
from tritforge.host.threads import default_threads
from tritforge.runtime.families import embeds, trained_tokens
from tritforge.runtime.inference import Inference
from tritforge.store.edits import shape_folders
from tritforge.store.naming import resolve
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
    model = resolve(home, args.model, shape_folders(home))
    selection = readying.select(home, model, None, reporter, as_default=False)
    header = check_runnable(selection.path)
    if embeds(header):
        raise ModelError(
            f"{header.path} is an embedding model, which predicts no text", remedy="give another"
        )
    adapters = readying.adapters_for(home, args.lora, header, reporter)
    readying.require_tools(home, [TOOL], reporter)
    threads, context = (
        args.threads or default_threads(home).prompts,
        min(args.ctx_size, trained_tokens(header)),
    )
    found = measure(
        home, Inference(header, threads, 0, context, selection.kernel, adapters=adapters), text, reporter
    )
    if args.json:
        print(json.dumps(asdict(found), indent=2))
    else:
        print(
            f"Perplexity {found.perplexity:.3f} +/- {found.standard_error:.3f}, "
            f"over {found.tokens} tokens in pieces of {found.context}"
        )
