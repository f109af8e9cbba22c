"""Telling the engine that a file's weights are as the hub has them, so that it takes no zeros for damage."""

import os
from contextlib import suppress

from tritforge.checkpoint import names
from tritforge.checkpoint.receipt import INTACT_MARKS, is_as_published
from tritforge.convert.checksum import is_sealed
from tritforge.convert.model import Model
from tritforge.formats.gguf_header import Header


def mark_if_intact(model: Model, header: Header) -> None:
    """`header` is that of the model's file, which a set-up has just found current. The mark gets its time."""
    mark = header.path.parent / INTACT_MARKS / f"{header.path.name}.mark"  # no program takes it for a model
    written = header.path.stat().st_mtime_ns
    if mark.exists() and mark.stat().st_mtime_ns == written:
        return
    if model.checkpoint:
        weights = [file for file in model.checkpoint.files if names.weight_names([file.name])]
        is_intact = bool(weights) and all(map(is_as_published, weights)) and is_sealed(header)
    else:
        is_intact = all(map(is_as_published, header.files))
    if is_intact:
        with suppress(OSError):  # few models need the mark, and a folder that cannot be written can still run
            mark.parent.mkdir(exist_ok=True)
            mark.touch()
            os.utime(mark, ns=(written, written))
