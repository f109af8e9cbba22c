"""Planning the matrices of a checkpoint with several scales in a tensor, each in a type that holds it."""

from collections.abc import Callable

from tritforge.checkpoint.grouping import find_grouping
from tritforge.checkpoint.stored import StoredTensor
from tritforge.convert.encode import Encoder
from tritforge.convert.gguf_file import Chunks, PlannedTensor
from tritforge.formats.ggml_types import F16, LAYOUT_OF_TYPE, Q2_0, Q4_0, TYPES


def plan_matrix(
    name: str, stored: StoredTensor, load: Callable[[], Chunks], wanted: int, encoder: Encoder
) -> PlannedTensor:
    """Reads all of it. `load` yields its rows in the order of the file to be written."""
    shape, grouping = (stored.shape[0], stored.shape[1]), find_grouping(stored.float_slabs())
    if grouping and grouping.scales_fit:
        others = (Q2_0, Q4_0, F16) if wanted in LAYOUT_OF_TYPE else (F16,)
        type_id = next(kind for kind in (wanted, *others) if grouping.fits(kind))
        planned = encoder.grouped(name, shape, type_id, grouping, load)
        if type_id == wanted:
            return planned
        reason = f"has {grouping}, which {TYPES[wanted][0]} cannot hold"
    else:
        planned = encoder.unchanged(name, shape, stored.dtype, load)
        if not (grouping or name.startswith("blk.")):  # embeddings and heads are often ordinary floats
            return planned
        reason = "has a scale that float16 cannot hold" if grouping else "is not ternary"
    encoder.warn_once(
        (reason, planned.type_id),
        f"{name} {reason}. It is written without loss as the larger {TYPES[planned.type_id][0]}, as is any "
        "tensor like it.",
    )
    return planned
