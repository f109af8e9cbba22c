"""Fast, exact inference of ternary language models on ordinary CPUs.

The names in `__all__` are the public interface. Every submodule is private and may change in any release.
"""

from typing import TYPE_CHECKING

from tritforge.errors import BuildError, DownloadError, EngineError, ModelError, ShapeError, TritforgeError

__all__ = [
    "Answer",
    "BuildError",
    "DownloadError",
    "EngineError",
    "Model",
    "ModelError",
    "ReadyModel",
    "ShapeError",
    "TritforgeError",
    "__version__",
    "load",
    "setup",
]

__version__ = "0.2.0"

if TYPE_CHECKING:
    from tritforge.api.model import Answer, Model, load
    from tritforge.api.setup import ReadyModel, setup
else:
    # On first use: the launchers import this package before its requirements are installed.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(
            import_module(f"tritforge.api.{'setup' if name in ('ReadyModel', 'setup') else 'model'}"), name
        )

    def __dir__() -> "list[str]":
        return sorted({*globals(), *__all__})
