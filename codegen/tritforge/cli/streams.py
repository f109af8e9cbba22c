"""The user's text from files and pipes, and the model's text to standard output."""

import errno
import os
import re
import stat
import sys
from contextlib import suppress
from pathlib import Path

from tritforge.errors import EngineError

MOST_INPUT_BYTES = 16 << 20  # several times the longest context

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


def read_text(file: Path) -> str:
    with file.open("rb") as source:
        return text_of(source.read(MOST_INPUT_BYTES + 1), file)


def text_of(data: bytes, name: Path | str) -> str:
    """With LF for each line end."""
    if len(data) > MOST_INPUT_BYTES:
        raise EngineError(
            f"{name} is over {MOST_INPUT_BYTES >> 20} MB, which no context holds", remedy="split it"
        )
    if (text := decode(data)) is None:
        raise EngineError(f"{name} is not UTF-8 text", remedy=SAVE_AS_UTF_8)
    return re.sub(r"\r\n?", "\n", text).rstrip("\n")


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


def write(text: str) -> None:
    """To standard output, at once, as UTF-8. Raise if that fails."""
    try:
        if os.isatty(1):
            sys.stdout.write(harmless(text))  # which Windows' console needs
            sys.stdout.flush()
        else:
            with os.fdopen(1, "wb", closefd=False) as output:
                output.write(text.encode())
    except OSError as error:
        if sys.platform == "win32" and error.errno == errno.EINVAL:  # its word for a closed pipe
            raise BrokenPipeError from None
        error.filename = "standard output"
        raise
