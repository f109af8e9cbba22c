"""Check a model in the engine against a plain NumPy pass, and against its published outputs."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tritforge.checkpoint.locating import is_gguf_file
from tritforge.cli import options
from tritforge.cli.console import RichReporter
from tritforge.convert.model import open_model
from tritforge.convert.options import KERNELS
from tritforge.convert.recipe import converted_files, origin_of
from tritforge.convert.runnable import check_runnable
from tritforge.engine.installed import SERVER
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import read_header
from tritforge.host import advice
from tritforge.host.cpu import usable_cores
from tritforge.host.outputs import Log
from tritforge.host.paths import Home
from tritforge.pipeline import require_tools
from tritforge.shapes.catalog import identify, load_catalog
from tritforge.store.built_shapes import shape_folders
from tritforge.store.naming import resolve
from tritforge.verify import fingerprint_check
from tritforge.verify.comparison import VectorVerdict, Verdict, open_weights, verify
from tritforge.verify.engine import PROGRAM

EXAMPLE = "-md models/Falcon-E-1B-Instruct"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-md",
        "--model-dir",
        type=options.model,
        metavar="MODEL",
        help="the checkpoint, by its folder, hub id or listed name, or by a file that set-up wrote for it",
    )
    parser.add_argument(
        "-m",
        "--model",
        type=options.model,
        metavar="FILE",
        help="or MODEL:TAG; default: each file that set-up wrote for the checkpoint; without -md, a file is "
        "checked by its own weights",
    )
    parser.add_argument("--kernel", choices=KERNELS, help="default: the file's own")
    options.add_threads(parser)
    options.add_ternarize(parser)


def main(args: Namespace, reporter: RichReporter) -> None:
    home = Home.find()
    pairs = _pairs(home, args)
    programs = set()
    for source, file in pairs:  # refuse a bad one before any build
        embeds = open_weights(source, ternarize=args.ternarize).config.architecture.embeds
        programs.add(SERVER if embeds else PROGRAM)
        check_runnable(file)
    require_tools(home, sorted(programs), reporter)

    wrong, unlike_published = [], []
    for source, file in pairs:
        if not _check_published(home, file, args, reporter):  # first, as it takes seconds and not minutes
            unlike_published.append(file)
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
        other = (
            "its own weights in NumPy"
            if source == file
            else source
            if is_gguf_file(source)
            else "the checkpoint"
        )
        print(f"{file}: {'matches' if verdict.ok else 'DOES NOT MATCH'} {other}")
        print(*_figures(verdict), sep="\n", flush=True)
        wrong += [] if verdict.ok else [(source, file)]
    for source, file in wrong:
        if source == file:
            raise ModelError(
                f"the engine does not compute what {file} holds",
                remedy=f"run {advice.command('doctor')}, and report this with its output",
            )
        raise ModelError(f"{file} does not compute what {source} does", remedy="delete it and set up again")
    if unlike_published:
        raise ModelError(
            f"{unlike_published[0]} does not give the published outputs",
            remedy=fingerprint_check.how_to_report(),
        )


def _check_published(home: Home, file: Path, args: Namespace, reporter: RichReporter) -> bool:
    """False if a fingerprint describes the file, and the engine differs from it."""
    catalog = load_catalog(shape_folders(home), home)
    fingerprint = fingerprint_check.find_fingerprint(fingerprint_check.candidates(catalog, file), file)
    if not fingerprint:
        if (listed := identify(catalog, read_header(file), [file.name])) and listed.fingerprint:
            reporter.note(f"{file} is none of the files whose outputs were published for {listed.name}.")
        return True
    match = fingerprint_check.compare(
        fingerprint,
        file,
        home.bin,
        threads=args.threads or usable_cores(),
        log=home.log(Log.VERIFY),
        reporter=reporter,
        kernel=args.kernel,
    )
    lines = [
        *match.differences,
        f"mean difference      {match.mean:.2g} over {match.compared} log probabilities "
        f"(limit {fingerprint.mean_tolerance:g})",
        f"worst difference     {match.worst:.2g} (limit {fingerprint.worst_tolerance:g})",
        f"source               {fingerprint.source}",
    ]
    print(f"{file}: {match.verdict}", *lines, sep="\n  ", flush=True)
    return match.ok


def _pairs(home: Home, args: Namespace) -> list[tuple[Path, Path]]:
    """What NumPy runs, and the file that the engine runs beside it."""
    source, named = (
        model and resolve(home, model, shape_folders(home)).require_stored()
        for model in (args.model_dir, args.model)
    )
    if source is None:
        if named is None:
            args.parser.error("give a checkpoint with -md, or a GGUF file with -m")
        if named.is_file():
            return [(named, named)]
        source, named = named, None
    if source.is_file() and (origin := origin_of(source)):
        source, named = origin[0], named or source
    if is_gguf_file(source):
        return [(source, named or source)]
    if named:
        return [(source, named)]
    if published := open_model(source, ternarize=args.ternarize).ggufs:
        return [(header.path, header.path) for header in published]
    if files := converted_files(source):
        return [(source, file) for file in files.values()]
    raise ModelError(
        f"{source} has not been converted", remedy="set it up first, or name a GGUF file with -m"
    )


def _figures(verdict: Verdict | VectorVerdict) -> list[str]:
    if isinstance(verdict, VectorVerdict):
        return [
            f"  mean cosine distance   {verdict.mean_distance:.2g} over {verdict.texts} texts "
            f"(limit {verdict.mean_distance_limit:.2g})",
            f"  worst cosine distance  {verdict.max_distance:.2g} (limit {verdict.max_distance_limit:.2g})",
        ]
    return [
        f"  top-1 agreement      {verdict.top1_agreement:.1%} of {verdict.positions} positions",
        f"  mean KL divergence   {verdict.mean_kl:.2g} (limit {verdict.mean_kl_limit:.2g})",
        f"  worst KL divergence  {verdict.max_kl:.2g} (limit {verdict.max_kl_limit:.2g})",
    ]
