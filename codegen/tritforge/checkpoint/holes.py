"""Finding the zeros that an unfinished download leaves in a file that already has its full size.

Trained models have zeros too: padding rows, dead neurons, a projection that a merge switched off. Those are
whole rows, while a hole in a file begins and ends wherever the download happened to stop.
"""

import numpy as np
from numpy.typing import NDArray

from tritforge.architectures.base import FINAL_NORM
from tritforge.checkpoint.receipt import is_as_published
from tritforge.checkpoint.records import Checkpoint
from tritforge.checkpoint.stored import DTYPES, StoredTensor, slabs
from tritforge.checkpoint.weights import Dialect
from tritforge.errors import ModelError
from tritforge.formats.i2s import has_hole

_LEAST_HOLE_BYTES = 16 << 10
_LEAST_ROW_CONTENT = 32  # bytes that are not zero; a row with fewer says nothing of how its zeros lie
_LEAST_GROUP = 64
_ZEROS_BY_CHANCE = 8  # in a row of ternary weights
_PAGE = 4096


def refuse_holes(checkpoint: Checkpoint) -> None:
    """Reads every weight."""
    norms = [
        (FINAL_NORM, checkpoint.final_norm),
        *(n for layer in checkpoint.layers for n in layer.norms.items()),
    ]
    offset = checkpoint.config.architecture.gain_offset
    damaged = [norm for name, norm in norms if not (offset(name) or norm.raw().any())]
    group = _LEAST_GROUP if checkpoint.dialect is Dialect.GROUPS else 0
    damaged += [table for table in {checkpoint.embeddings, checkpoint.head} if has_ragged_zeros(table, group)]
    for layer in checkpoint.layers:
        matrices = (projection.stored for projection in layer.projections.values())
        damaged += [matrix for matrix in matrices if _is_damaged(matrix, group)]
    damaged = [tensor for tensor in damaged if not is_as_published(tensor.path)]
    if damaged:
        first = min(damaged, key=lambda tensor: (tensor.path, tensor.offset))
        raise ModelError(
            f"{first} has zeros where no trained model does, as an unfinished download leaves them",
            remedy="delete that file and download it again",
        )


def _is_damaged(matrix: StoredTensor, group: int) -> bool:
    return has_hole(matrix.raw()) if matrix.dtype == "U8" else has_ragged_zeros(matrix, group)


def has_ragged_zeros(matrix: StoredTensor, group: int = 0) -> bool:
    """Whether a long run of zero bytes begins or ends in the middle of a row, and of any group of weights."""
    width = np.dtype(DTYPES[matrix.dtype]).itemsize

    def rows(start: int, stop: int) -> NDArray[np.uint8]:
        return matrix.raw(max(start, 0), stop).view(np.uint8)

    empty = np.concatenate([~rows(*span).any(axis=1) for span in slabs(*matrix.shape)])
    edges = np.flatnonzero(np.diff(empty, prepend=False, append=False)).reshape(-1, 2)
    long_runs = edges[(edges[:, 1] - edges[:, 0]) * rows(0, 1).size >= _LEAST_HOLE_BYTES]
    places = matrix.offset + long_runs * rows(0, 1).size
    return any(
        _breaks_off(rows(start - 2, start), first % _PAGE, group, width)
        or _breaks_off(rows(stop, stop + 2)[::-1, ::-1], -end % _PAGE, group, width)
        for (start, stop), (first, end) in zip(long_runs.tolist(), places.tolist(), strict=True)
    )


def _breaks_off(rows: NDArray[np.uint8], into_page: int, group: int, width: int) -> bool:
    """Whether the last row ends in far more zeros than pruning, padding or chance left elsewhere in these.

    It ends `into_page` bytes into one of the file's pages.
    """
    if not len(rows) or np.count_nonzero(rows[-1]) < _LEAST_ROW_CONTENT:
        return False
    content = np.flatnonzero(rows if rows[0].any() else rows[-1])
    last_zeros = int(np.argmax(rows[-1, ::-1] != 0))
    # Whole groups may have the scale 0. But holes are mostly whole pages, and in some files those are groups.
    from_page = (last_zeros - into_page) % _PAGE // width < _ZEROS_BY_CHANCE
    if group and last_zeros // width % group < _ZEROS_BY_CHANCE and not from_page:
        return False
    return last_zeros > 32 + 4 * int(np.diff(content).max())
