"""Finding the zeros that an unfinished download leaves in a file that already has its full size.

Trained models have zeros too: padding rows, dead neurons, a projection that a merge switched off. Those are
whole rows, while a hole in a file begins and ends wherever the download happened to stop.
"""

import numpy as np
from numpy.typing import NDArray

from tritforge.checkpoint.records import Checkpoint
from tritforge.checkpoint.stored import StoredTensor, slabs
from tritforge.errors import ModelError
from tritforge.formats.i2s import has_hole

_LEAST_HOLE_BYTES = 16 << 10
_LEAST_ROW_CONTENT = 32  # bytes that are not zero; a row with fewer says nothing of how its zeros lie


def refuse_holes(checkpoint: Checkpoint) -> None:
    """Reads every weight."""
    norms = [checkpoint.final_norm, *(norm for layer in checkpoint.layers for norm in layer.norms.values())]
    damaged = [norm for norm in norms if not norm.raw().any()]
    damaged += [table for table in {checkpoint.embeddings, checkpoint.head} if has_ragged_zeros(table)]
    for layer in checkpoint.layers:
        matrices = (projection.stored for projection in layer.projections.values())
        damaged += [matrix for matrix in matrices if _is_damaged(matrix)]
    if damaged:
        first = min(damaged, key=lambda tensor: (tensor.path, tensor.offset))
        raise ModelError(
            f"{first} has zeros where no trained model does, as an unfinished download leaves them",
            remedy="delete that file and download it again",
        )


def _is_damaged(matrix: StoredTensor) -> bool:
    return has_hole(matrix.raw()) if matrix.dtype == "U8" else has_ragged_zeros(matrix)


def has_ragged_zeros(matrix: StoredTensor) -> bool:
    """Whether a long run of zero bytes begins or ends in the middle of a row."""

    def rows(start: int, stop: int) -> NDArray[np.uint8]:
        return matrix.raw(max(start, 0), stop).view(np.uint8)

    empty = np.concatenate([~rows(*span).any(axis=1) for span in slabs(*matrix.shape)])
    edges = np.flatnonzero(np.diff(empty, prepend=False, append=False)).reshape(-1, 2)
    long_runs = edges[(edges[:, 1] - edges[:, 0]) * rows(0, 1).size >= _LEAST_HOLE_BYTES]
    return any(
        _breaks_off(rows(start - 2, start)) or _breaks_off(rows(stop, stop + 2)[::-1, ::-1])
        for start, stop in long_runs.tolist()
    )


def _breaks_off(rows: NDArray[np.uint8]) -> bool:
    """Whether the last row ends in far more zeros than pruning, padding or chance left elsewhere in these."""
    if not len(rows) or np.count_nonzero(rows[-1]) < _LEAST_ROW_CONTENT:
        return False
    content = np.flatnonzero(rows if rows[0].any() else rows[-1])
    last_zeros = int(np.argmax(rows[-1, ::-1] != 0))
    return last_zeros > 32 + 4 * int(np.diff(content).max())
