"""The faults that tritforge reports. A message is one line: the cause, then the remedy."""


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
