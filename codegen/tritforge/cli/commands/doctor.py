"""Check this machine, the compiler and the build, and say what to fix."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from rich.table import Table
from rich.text import Text

from tritforge.cli import options
from tritforge.cli.console import RichReporter, console
from tritforge.cli.faults import printable
from tritforge.errors import TritforgeError
from tritforge.host.paths import Home
from tritforge.upkeep.diagnosis import diagnose

EXAMPLE = "--json"

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    options.add_shapes(parser)


def main(args: Namespace, reporter: RichReporter) -> None:
    findings = diagnose(Home.find(), args.shapes)
    if args.json:
        print(json.dumps({name: asdict(finding) for name, finding in findings.items()}, indent=2))
    else:
        table = Table.grid(padding=(0, 2))
        for _ in range(3):
            table.add_column(overflow="fold")
        for name, finding in findings.items():
            table.add_row(
                Text(finding.status, _COLOURS[finding.status]), name, Text(printable(finding.found))
            )
            if finding.fix:
                table.add_row("", "", Text(f"Fix: {printable(finding.fix)}", "bold"))
        console().print(table)
    if problems := [name for name, finding in findings.items() if finding.status == "problem"]:
        raise TritforgeError(f"to be fixed: {', '.join(problems)}", remedy="follow each fix that is listed")
