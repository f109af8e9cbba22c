"""A tool's text where it comes from, or goes to, a file or a pipe. llama.cpp would check neither."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from tritforge.errors import EngineError


def decode(data: bytes) -> str | None:
    """The text without a byte order mark, or None if it is not UTF-8. UTF-16 may pass for that, with NULs."""
    with suppress(UnicodeDecodeError):
        return None if b"\0" in data else data.decode("utf-8-sig")
    return None


def pass_input(tool: IO[bytes], on_fault: Callable[[EngineError], None]) -> None:
    """Hand on standard input, line by line, up to its end or the first line that is not text."""
    # Not sys.stdin, whose lock Python needs at exit, when this thread may still be waiting.
    with suppress(OSError), tool, os.fdopen(0, "rb", closefd=False) as lines:
        for number, line in enumerate(lines, 1):
            if (text := decode(line)) is None:
                cause = f"line {number} of the input is not UTF-8 text"
                return on_fault(EngineError(cause, remedy="save it as UTF-8, or convert it with iconv"))
            tool.write(text.encode())
            tool.flush()


def pass_output(tool: IO[bytes]) -> None:
    """Write what the tool says as it says it, and raise if that fails."""
    try:
        with os.fdopen(1, "wb", closefd=False) as output:
            while data := os.read(tool.fileno(), 1 << 16):
                output.write(data)
                output.flush()
    except OSError as error:
        error.filename = "standard output"
        raise
