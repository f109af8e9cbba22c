"""Download and convert a model, and build the kernels and the engine for it."""

from argparse import ArgumentParser, Namespace
from itertools import groupby

from tritforge.cli import options
from tritforge.cli.building import add_build, build_options
from tritforge.cli.console import RichReporter
from tritforge.convert.options import NAMED_KERNELS
from tritforge.convert.preparing import Conversion
from tritforge.engine.installed import gpu_library
from tritforge.formats.gguf_header import read_header
from tritforge.host import advice
from tritforge.host.cpu import threads_in_words
from tritforge.host.gpus import choose_backend
from tritforge.host.paths import Home, users_path
from tritforge.host.threads import Threads, default_threads
from tritforge.pipeline import ModelRequest, SetUp, set_up
from tritforge.runs.making import require_gpu
from tritforge.runtime.traits import embeds
from tritforge.store.derived import for_gpu
from tritforge.store.last_model import Selection
from tritforge.store.naming import on_hub, resolve

EXAMPLE = "-hr tiiuae/Falcon-E-1B-Instruct -q i2_s"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-hr",
        "--hf-repo",
        metavar="ORG/NAME",
        help="download this model from Hugging Face; ORG/NAME:TAG chooses a GGUF file",
    )
    parser.add_argument("--revision", help="the branch, tag or commit to download")
    model = parser.add_argument(
        "-md",
        "--model-dir",
        type=options.model,
        metavar="MODEL",
        help=f"{options.MODEL_FORMS}; with -hr, the folder to download below (default: models/)",
    )
    options.complete_models(model)
    options.add_conversion(parser)
    parser.add_argument(
        "-p", "--use-pretuned", action="store_true", help="use the shape file's tiles, with no search"
    )
    options.add_gpu(parser, "also get it ready for runs with --gpu")
    add_build(parser)


def main(args: Namespace, reporter: RichReporter) -> None:
    if args.revision is not None and args.hf_repo is None:
        args.parser.error("--revision needs -hr")
    if args.hf_repo is None and args.model_dir is None:
        reporter.note("No -md or -hr was given, so the bundled toy model is set up.")
    home = Home.find(args.log_dir)
    model, below = None, None
    if args.hf_repo is not None:
        model, below = on_hub(home, args.hf_repo), args.model_dir and users_path(args.model_dir)
    elif args.model_dir is not None:
        model = resolve(home, args.model_dir, args.shapes)
    conversion = Conversion(args.quant_type, args.embd_type, args.ternarize, args.arm_layout)
    request = ModelRequest(model, conversion, args.use_pretuned, args.revision, below)
    if args.gpu and not gpu_library(home):
        choose_backend()  # says at once why there is none
    result = set_up(home, request, build_options(args), reporter)
    if args.gpu:
        reporter.note(f"GPU: {require_gpu(home, reporter).names}.")
        for_gpu(home, read_header(result.selection.path), reporter)

    reporter.done(advice.shown(result.selection.path) + ("" if result.did_work else " (nothing had changed)"))
    _report_kernels(result, default_threads(home), args.use_pretuned, reporter)
    reporter.note(f"Next: {_next_command(result.selection)}" + " --gpu" * args.gpu)


def _report_kernels(result: SetUp, threads: Threads, pretuned: bool, reporter: RichReporter) -> None:
    if result.layout is None:
        reporter.note(
            "Kernels: llama.cpp's own, as the file has no ternary or 1-bit matrices that ours can run."
        )
        return
    isa, listed, shapes = result.plan.isa, result.listed, result.matmuls
    own = [tile for tile in result.tiles if tile.kernel == result.layout and tile.isa in isa.tile_names]
    own = [tile for tile in own if tile.shape in shapes and tile.threads in (None, *threads)]
    if not own:
        tiles = "default tiles"
    elif listed and set(own) <= set(listed.tiles):
        tiles = f"the tiles of {listed.place}"
    else:
        tiles = "tiles tuned on this machine"
    model = listed.name if listed else "a model that no shape file lists"
    reporter.note(
        f"Kernels: {result.layout} on {isa.name}, checked against the reference; {tiles} for {model}."
    )
    for shape in shapes:
        starts: list[str] = []
        in_force = result.plan.choices_for(result.layout, shape, threads.prompts)
        for name, choices in groupby(in_force, lambda c: c.kernel.name):
            starts.append(f"from {next(choices).from_tokens}: {name}")
        reporter.note(f"  {shape!s:<11} tokens {', '.join(starts)}")
    if result.outcomes:
        better = sum(outcome.gain > 1 for outcome in result.outcomes)
        reporter.note(
            f"A quick search improved {better} of {len(result.outcomes)} tiles; "
            f"{advice.command('tune')} tries more."
        )
    if pretuned and not own:
        reporter.note(
            f"--use-pretuned found no {result.layout} tiles for {isa.name} in this model's shape file "
            f"that serve {threads_in_words(threads.prompts)}."
        )


def _next_command(selection: Selection) -> str:
    kernel = ["--kernel", selection.kernel] if selection.kernel in NAMED_KERNELS else []
    header = read_header(selection.path)
    task = ["-cnv"] if header.has_chat_template and not embeds(header) else ["-p", "Once upon a time"]
    return advice.command_line("run", "-m", selection.path, *kernel, *task)
