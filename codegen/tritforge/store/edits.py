"""These now live in built_shapes.py."""

from tritforge.store.built_shapes import record_tiles, shape_folders

__all__ = ["record_tiles", "shape_folders"]
