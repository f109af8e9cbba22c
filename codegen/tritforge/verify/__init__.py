"""Shows that a conversion is right, by comparing the engine's predictions with the source checkpoint's."""

from tritforge.verify.comparison import verify

__all__ = ["verify"]
