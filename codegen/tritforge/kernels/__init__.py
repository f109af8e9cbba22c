"""The kernel library: planned from shapes, rendered from templates, compiled, and checked against NumPy."""
