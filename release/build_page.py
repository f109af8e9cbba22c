"""Builds the chat page ahead of prebuild.py, for when that runs in a container without Node.js."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "codegen"))

from tritforge.cli.console import RichReporter
from tritforge.cli.faults import reporting_faults
from tritforge.host.paths import Home
from tritforge.pipeline import require_chat_page


def main() -> None:
    reporter = RichReporter()
    reporter.done(str(require_chat_page(Home.find(), reporter)))


if __name__ == "__main__":
    sys.exit(reporting_faults(main))
