"""Finding the zeros that an unfinished download leaves in a file that already has its full size.

Trained models have zeros too: padding rows, dead neurons, a projection that a merge switched off. Those are
whole rows, while a hole in a file begins and ends wherever the download happened to stop.
"""

import numpy as np

from tritforge.checkpoint.records import Checkpoint
from tritforge.checkpoint.stored import StoredTensor, slabs
from tritforge.checkpoint.weights import Dialect
from tritforge.errors import ModelError
from tritforge.formats.i2s import has_hole

_RAGGED_WEIGHTS = 16


def refuse_holes(checkpoint: Checkpoint) -> None:
    """Reads every weight."""
    norms = [checkpoint.final_norm, *(norm for layer in checkpoint.layers for norm in layer.norms.values())]
    damaged = [norm for norm in norms if not norm.raw().any()]
    damaged += [table for table in {checkpoint.embeddings, checkpoint.head} if _has_ragged_zeros(table)]
    for layer in checkpoint.layers:
        matrices = (projection.stored for projection in layer.projections.values())
        damaged += [matrix for matrix in matrices if _is_damaged(matrix, checkpoint.dialect)]
    if damaged:
        first = min(damaged, key=lambda tensor: (tensor.path, tensor.offset))
        raise ModelError(
            f"{first} has zeros where no trained model does, as an unfinished download leaves them",
            remedy="delete that file and download it again",
        )


def _is_damaged(matrix: StoredTensor, dialect: Dialect) -> bool:
    if dialect is Dialect.PACKED:
        return has_hole(matrix.raw())
    if dialect is not Dialect.TERNARY_FLOATS:
        return _has_ragged_zeros(matrix)
    # Sparse rows beside dead ones are common here, so only zeros that reach the end of the file count.
    rows = matrix.shape[0]
    at_the_end = matrix.offset + rows * matrix.raw(0, 1).nbytes == matrix.path.stat().st_size
    return at_the_end and not matrix.raw(max(rows - 2, 0)).any() and _has_ragged_zeros(matrix)


def _has_ragged_zeros(matrix: StoredTensor) -> bool:
    """Whether zeros run on from an empty row into a row that is not empty."""
    parts = []
    for span in slabs(*matrix.shape):
        zero = matrix.raw(*span) == 0
        edges = (zero, zero[:, :_RAGGED_WEIGHTS], zero[:, -_RAGGED_WEIGHTS:])
        parts.append([edge.all(axis=1) for edge in edges])
    empty, starts_empty, ends_empty = np.concatenate(parts, axis=1)
    if (ends_empty.all() or starts_empty.all()) and not empty.all():  # padded columns
        return False
    return bool(
        (empty[1:] & (ends_empty & ~empty)[:-1]).any() or (empty[:-1] & (starts_empty & ~empty)[1:]).any()
    )
