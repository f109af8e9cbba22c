"""How far attention's roundings may take it from double precision."""

import numpy as np

ROUNDING_BOUND = 1e-3  # F16 itself rounds by up to half of this


def distance(found, exact):
    """That of the worst head of any token, relative to its length."""
    lengths = np.linalg.norm(exact, axis=-1)
    return float((np.linalg.norm(found - exact, axis=-1) / np.maximum(lengths, 1e-30)).max())
