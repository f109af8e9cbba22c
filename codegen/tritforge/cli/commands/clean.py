"""Free the builds, caches and logs. Models and shape files are never touched."""

import json
from argparse import ArgumentParser, Namespace
from contextlib import nullcontext

from rich.filesize import decimal

from tritforge.cli.console import RichReporter
from tritforge.cli.faults import printable
from tritforge.host.paths import Home
from tritforge.pipeline import exclusive
from tritforge.upkeep.cleaning import find_disposable, remove

EXAMPLE = "--dry-run"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="only list what would be removed")
    parser.add_argument("--json", action="store_true", help="print the list as JSON")


def main(args: Namespace, reporter: RichReporter) -> None:
    home, freed = Home.find(), []
    ours = home.lock.exists()  # or nothing was ever built here, and a build/ is somebody else's
    with exclusive(home, reporter) if ours else nullcontext():
        for item in find_disposable(home) if ours else ():
            if item.model:
                reporter.warn(f"{item.path} stays, because it holds the model {item.model}")
                continue
            if not args.dry_run:
                remove(item.path)
            freed.append(item)

    if args.json:
        print(json.dumps([{"path": str(item.path), "bytes": item.size} for item in freed], indent=2))
    else:
        for item in freed:
            print(f"{decimal(item.size):>10}  {printable(str(item.path))}")
    total = decimal(sum(item.size for item in freed))
    reporter.note(f"{total} would be freed." if args.dry_run else f"{total} freed.")
