"""The fault that a benchmark reports."""

from tritforge.errors import TritforgeError


class BenchError(TritforgeError):
    """A contestant cannot be run, or its figures cannot be read or drawn."""
