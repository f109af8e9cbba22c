"""Check a converted model against a plain NumPy pass over its checkpoint."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tritforge.checkpoint.folder import read_checkpoint
from tritforge.cli import options
from tritforge.cli.console import RichReporter
from tritforge.convert.recipe import converted_files, origin_of
from tritforge.convert.runnable import check_runnable
from tritforge.errors import ModelError
from tritforge.host.cpu import usable_cores
from tritforge.host.outputs import Log
from tritforge.host.paths import Home
from tritforge.pipeline import require_tools
from tritforge.shapes.tiles import LAYOUTS
from tritforge.store.edits import shape_folders
from tritforge.store.naming import resolve
from tritforge.verify.comparison import verify
from tritforge.verify.engine import PROGRAM

EXAMPLE = "-md models/Falcon-E-1B-Instruct"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-md",
        "--model-dir",
        type=options.model,
        required=True,
        metavar="MODEL",
        help="the checkpoint, by its folder, hub id or listed name, or by a file that set-up wrote for it",
    )
    parser.add_argument(
        "-m", "--model", type=options.path, metavar="FILE", help="default: each file that set-up wrote for it"
    )
    parser.add_argument("--kernel", choices=LAYOUTS, help="default: the one that the file names")
    options.add_threads(parser)
    options.add_ternarize(parser)


def main(args: Namespace, reporter: RichReporter) -> None:
    home = Home.find()
    source, named = resolve(home, args.model_dir, shape_folders(home)).require_stored(), args.model
    if source.is_file() and (origin := origin_of(source)):
        source, named = origin[0], named or source
    read_checkpoint(source, ternarize=args.ternarize)  # refuse a bad one before any build
    files = [named] if named else _converted_files(source)
    for file in files:
        check_runnable(file)
    require_tools(home, [PROGRAM], reporter)

    wrong = []
    for file in files:
        verdict = verify(
            source,
            file,
            home.bin,
            threads=args.threads or usable_cores(),
            ternarize=args.ternarize,
            kernel=args.kernel,
            reporter=reporter,
            log=home.log(Log.VERIFY),
        )
        print(f"{file}: {'matches' if verdict.ok else 'DOES NOT MATCH'} the checkpoint")
        print(f"  top-1 agreement      {verdict.top1_agreement:.1%} of {verdict.positions} positions")
        print(f"  mean KL divergence   {verdict.mean_kl:.2g} (limit {verdict.mean_kl_limit:.2g})")
        print(f"  worst KL divergence  {verdict.max_kl:.2g} (limit {verdict.max_kl_limit:.2g})", flush=True)
        wrong += [] if verdict.ok else [file]
    if wrong:
        raise ModelError(
            f"{wrong[0]} does not compute what {source} does", remedy="delete it and set up again"
        )


def _converted_files(source: Path) -> list[Path]:
    files = list(converted_files(source).values())
    if not files:
        raise ModelError(
            f"{source} has not been converted", remedy="set it up first, or name a GGUF file with -m"
        )
    return files
