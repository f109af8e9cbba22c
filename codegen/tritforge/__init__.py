"""Fast, exact inference of ternary language models on ordinary CPUs.

The command line is the public interface. Every submodule is private and may change in any release.
"""

__all__ = ["__version__"]

__version__ = "0.1.0"
