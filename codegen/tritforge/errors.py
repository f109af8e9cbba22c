"""The faults that tritforge reports. Each has a cause and a remedy, which are shown as one line.

The package imports this before Python's version is checked, so Python 3.6 must be able to run it.
"""

import errno
from pathlib import Path

FREE_SPACE = "free some space, or choose another disk"
_OS_FAULTS = {
    errno.ENOSPC: ("the disk is full", FREE_SPACE),
    errno.EDQUOT: ("the disk quota is used up", FREE_SPACE),
    errno.EFBIG: ("the file is larger than this file system or `ulimit -f` allows", "choose another disk"),
    errno.EACCES: ("permission denied", "make it accessible, or choose another folder"),
    errno.EROFS: ("the file system is read-only", "choose another folder, or set TRITFORGE_HOME"),
}
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)

# Windows' SYSTEM_INTEGRITY codes for a blocked file. Starting a program or loading a library fails with one
# of the first kind, and a program whose library is blocked exits with one of the second.
BLOCKED_CODES = {4551, *range(4556, 4560), *range(4580, 4583), 0xC0E90002, *range(0xC0E90007, 0xC0E9000E)}


class TritforgeError(Exception):
    """A fault that the user can act on.

    `cause` says what is wrong and `remedy` what to do. `detail` holds a tool's own words, and `log` names
    the file that has the rest of them.
    """

    def __init__(
        self, message: str, detail: str = "", *, remedy: str = "", log: "Path | None" = None
    ) -> None:
        whole = f"{message}; {remedy}" if remedy else message
        super().__init__(f"{whole} (log: {log})" if log else whole)
        self.cause, self.remedy, self.detail, self.log = message, remedy, detail, log


class ShapeError(TritforgeError):
    """A shape file is invalid, or lacks a model."""


class UnlistedError(ShapeError):
    """No shape file lists a name."""


class ModelError(TritforgeError):
    """A checkpoint or GGUF file is missing, damaged, or cannot be run faithfully."""


class DownloadError(TritforgeError):
    """A model or the llama.cpp archive could not be fetched."""


class BuildError(TritforgeError):
    """A tool is missing, a compile failed, or its result failed the self-check."""


class EngineError(TritforgeError):
    """A run, a server or a worker could not start, ended early, or refused a request."""


def blocked_by_windows(what: str, code: int) -> EngineError:
    return EngineError(
        f"Smart App Control, or another application control policy of Windows, blocked {what} (code "
        f"{code:#x}), as it may any program or library that is not signed",
        remedy="run tritforge in WSL, turn Smart App Control off in Windows Security under App & browser "
        "control, or ask your administrator",
    )


def from_os_error(error: OSError) -> TritforgeError:
    code = getattr(error, "winerror", 0)
    if code in BLOCKED_CODES:
        return blocked_by_windows(error.filename or "a file", code)
    unknown = (error.strerror or str(error), "check the path and its disk, and try again")
    cause, remedy = _OS_FAULTS.get(error.errno or 0, unknown)
    return TritforgeError(f"{error.filename}: {cause}" if error.filename else cause, remedy=remedy)
