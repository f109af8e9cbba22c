"""A tool's text where it comes from, or goes to, a file or a pipe. llama.cpp would check neither."""

import codecs
import errno
import os
import re
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO

from tritforge.errors import EngineError

_STEERS_A_TERMINAL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
SAVE_AS_UTF_8 = "save it as UTF-8, or convert it with iconv"


def harmless(text: str) -> str:
    """With its control characters spelled out, but for line ends and tabs."""
    return _STEERS_A_TERMINAL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r", ""))


def decode(data: bytes) -> str | None:
    """The text without a byte order mark, or None if it is not UTF-8. UTF-16 may pass for that, with NULs."""
    with suppress(UnicodeDecodeError):
        return None if b"\0" in data else data.decode("utf-8-sig")
    return None


def input_lines() -> Iterator[str | EngineError]:
    """Standard input's lines without their ends, with a fault in place of any that is not text."""
    if sys.stdin is None:
        return
    # Not sys.stdin, whose lock Python needs at exit, when a thread may still be waiting here.
    with os.fdopen(0, "rb", closefd=False) as lines:
        for number, line in enumerate(lines, 1):
            if (text := decode(line)) is None:
                yield EngineError(f"line {number} of the input is not UTF-8 text", remedy=SAVE_AS_UTF_8)
            else:
                yield text.rstrip("\r\n")


def is_waiting() -> bool:
    """Whether standard input is a file or a pipe with something in it. Nothing is read."""
    with suppress(OSError):
        if sys.stdin is None or os.isatty(0):
            return False
        if stat.S_ISREG((status := os.fstat(0)).st_mode):
            return status.st_size > os.lseek(0, 0, os.SEEK_CUR)
        if sys.platform == "win32":
            import _winapi
            import msvcrt

            return bool(_winapi.PeekNamedPipe(msvcrt.get_osfhandle(0))[0])
        else:
            import fcntl
            import termios

            return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False


def pass_input(tool: IO[bytes], on_fault: Callable[[EngineError], None]) -> None:
    """Hand on standard input, line by line, up to its end or the first line that is not text."""
    with suppress(OSError), tool:
        for line in input_lines():
            if isinstance(line, EngineError):
                return on_fault(line)
            tool.write(line.encode() + b"\n")
            tool.flush()


def pass_output(tool: IO[bytes]) -> None:
    """Write what the tool says as it says it."""
    decoder, on_terminal = codecs.getincrementaldecoder("utf-8")("replace"), os.isatty(1)
    while data := os.read(tool.fileno(), 1 << 16):
        write(decoder.decode(data) if on_terminal else data)


def write(text: str | bytes) -> None:
    """To standard output, at once, as UTF-8. Raise if that fails."""
    try:
        if isinstance(text, str) and os.isatty(1):
            sys.stdout.write(harmless(text))  # which Windows' console needs
            sys.stdout.flush()
        else:
            with os.fdopen(1, "wb", closefd=False) as output:
                output.write(text.encode() if isinstance(text, str) else text)
    except OSError as error:
        if sys.platform == "win32" and error.errno == errno.EINVAL:  # its word for a closed pipe
            raise BrokenPipeError from None
        error.filename = "standard output"
        raise
