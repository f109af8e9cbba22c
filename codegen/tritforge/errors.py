"""The faults that tritforge reports. A message is one line: the cause, then the remedy."""

import errno

_REMEDIES = {
    errno.ENOSPC: "the disk is full; free some space and run again",
    errno.EDQUOT: "the disk quota is used up; free some space and run again",
    errno.EFBIG: "the file is larger than this file system or `ulimit -f` allows",
    errno.EACCES: "permission denied; make it accessible, or choose another folder",
    errno.EROFS: "the file system is read-only; choose another folder, or set TRITFORGE_HOME",
}


class TritforgeError(Exception):
    """A fault that the user can act on. `detail` holds a tool's own words, shown below the message."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail


class ShapeError(TritforgeError):
    """A shape file is invalid, or no shape file lists a name."""


class ModelError(TritforgeError):
    """A checkpoint or GGUF file is missing, damaged, or cannot be run faithfully."""


class DownloadError(TritforgeError):
    """A model or the llama.cpp archive could not be fetched."""


class BuildError(TritforgeError):
    """A tool is missing, a compile failed, or its result failed the self-check."""


class EngineError(TritforgeError):
    """A run, a server or a worker could not start, or ended early."""


def describe_os_error(error: OSError) -> str:
    cause = _REMEDIES.get(error.errno or 0) or error.strerror or str(error)
    return f"{error.filename}: {cause}" if error.filename else cause
