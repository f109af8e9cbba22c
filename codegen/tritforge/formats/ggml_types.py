"""Tensor type ids, their sizes, and what other forks of llama.cpp store under the same ids."""

from tritforge.formats.weight_formats import FORMATS

F32, F16, Q4_0, Q8_0, BF16, I2_S = 0, 1, 2, 8, 30, 36
TQ1_0, TQ2_0, Q1_0, Q2_0, PQ2_0, PTQ1_0 = (
    FORMATS[name].type_id for name in ("tq1_0", "tq2_0", "q1_0", "q2_0", "pq2_0", "ptq1_0")
)

I2_S_TAIL = 32
"""Bytes after an I2_S tensor's codes: a float32 scale, then padding."""

# The pinned llama.cpp's other types: name, weights per block, bytes per block.
_ORDINARY_TYPES = {
    0: ("F32", 1, 4),
    1: ("F16", 1, 2),
    2: ("Q4_0", 32, 18),
    3: ("Q4_1", 32, 20),
    6: ("Q5_0", 32, 22),
    7: ("Q5_1", 32, 24),
    8: ("Q8_0", 32, 34),
    9: ("Q8_1", 32, 36),
    10: ("Q2_K", 256, 84),
    11: ("Q3_K", 256, 110),
    12: ("Q4_K", 256, 144),
    13: ("Q5_K", 256, 176),
    14: ("Q6_K", 256, 210),
    15: ("Q8_K", 256, 292),
    16: ("IQ2_XXS", 256, 66),
    17: ("IQ2_XS", 256, 74),
    18: ("IQ3_XXS", 256, 98),
    19: ("IQ1_S", 256, 50),
    20: ("IQ4_NL", 32, 18),
    21: ("IQ3_S", 256, 110),
    22: ("IQ2_S", 256, 82),
    23: ("IQ4_XS", 256, 136),
    24: ("I8", 1, 1),
    25: ("I16", 1, 2),
    26: ("I32", 1, 4),
    27: ("I64", 1, 8),
    28: ("F64", 1, 8),
    29: ("IQ1_M", 256, 56),
    30: ("BF16", 1, 2),
    39: ("MXFP4", 32, 17),
    40: ("NVFP4", 64, 36),
    43: ("F8_E4M3", 1, 1),
}

TYPES = _ORDINARY_TYPES | {
    row.type_id: (row.name.upper(), row.block_weights, row.block_bytes) for row in FORMATS.values()
}
ID_OF_NAME = {"i2_s": I2_S} | {name.lower(): type_id for type_id, (name, _, _) in TYPES.items()}

RUNNABLE_NAMES = frozenset({"I2_S", *(name for name, _, _ in TYPES.values())})

# The kernels that run each type with a scale for a group of weights, in rows of whole KERNEL_GROUPs.
LAYOUT_OF_TYPE = {row.type_id: row.layout for row in FORMATS.values()}
KERNEL_GROUP = 128  # TF_GROUP


def size_of(type_id: int, rows: int, columns: int) -> int:
    """The bytes of a tensor in I2_S or one of TYPES."""
    if type_id == I2_S:
        return rows * columns // 4 + I2_S_TAIL
    _, weights, nbytes = TYPES[type_id]
    return rows * columns // weights * nbytes


def fits_i2s(rows: int, columns: int) -> bool:
    return columns % 4 == 0 and rows * columns % 128 == 0


def encodings(type_id: int, rows: int, columns: int) -> dict[str, int]:
    """The size of such a tensor under each known meaning of the id, ours first."""
    weights = rows * columns
    tl2 = (columns - 256) * rows // 3 * 5 // 8 + 64 * rows
    tl2 += -tl2 % 32 + 32
    stq1_0 = {"STQ1_0": weights // 256 * 42}
    foreign = {
        36: {"IQ4_NL_4_4": weights // 32 * 18},
        38: {"TL1": weights // 4 + 32, "IQ4_NL_8_8": weights // 32 * 18},
        39: {"TL2": tl2},
        40: stq1_0,
        42: {"PQ2_0": size_of(PQ2_0, rows, columns), "TL2": tl2} | stq1_0,
        43: stq1_0,
    }.get(type_id, {})
    if type_id == I2_S:
        return {"I2_S": size_of(I2_S, rows, columns)} | foreign
    if type_id in TYPES:
        return {TYPES[type_id][0]: size_of(type_id, rows, columns)} | foreign
    return foreign
