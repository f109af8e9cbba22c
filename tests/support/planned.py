"""Runs of a file that need not exist."""

from pathlib import Path

from tritforge.formats.gguf_header import Header
from tritforge.host.threads import Threads
from tritforge.runtime.planning import plan_file
from tritforge.runtime.run import RunOptions
from tritforge.shapes.settings import ModelSettings


def planned(keys=(), settings=None, **options):
    header = Header(Path("m.gguf"), {"general.architecture": "llama", **dict(keys)}, {}, ())
    return plan_file(header, settings or ModelSettings(), RunOptions(**options), Threads(1, 1))
