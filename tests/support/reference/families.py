"""The tiny models of family_models.py that transformers has run, and what it was asked."""

from functools import partial
from pathlib import Path

from family_models import VOCABULARY, bitcpm, bonsai, bonsai2, embedding, trilm

RECORDED = Path(__file__).with_name("transformers_families.npz")
STOCK_MAPLE = Path(__file__).with_name("stock_maple.npz")
IDS = [(89 * i + 7) % VOCABULARY for i in range(40)]
COLUMNS = slice(None, None, 8)  # Every logit depends on the whole network, so some stand for all.

# Each is a function of a folder. Those with the same name before the colon hold the same weights.
CASES = {
    **{f"qwen3:{quant}": partial(bonsai, quant=quant) for quant in ("q2_0", "pq2_0", "ptq1_0")},
    "qwen3-1-bit:q1_0": partial(bonsai, quant="q1_0", tied=False),
    **{f"llama:{quant}": partial(trilm, quant=quant) for quant in ("tq2_0", "tq1_0")},
    "minicpm:tq2_0": bitcpm,
    "qwen35:pq2_0": partial(bonsai2, encoding="pq2_0", rotated=False),
    "qwen35-1-bit:q1_0": partial(bonsai2, encoding="q1_0", rotated=False),
    "qwen35-rotated:ptq1_0": partial(bonsai2, encoding="ptq1_0", rotated=True),
    "qwen35-rotated:q2_0+draft": partial(bonsai2, encoding="q2_0", rotated=True, draft=True),
    "qwen35-rotated-tied:q2_0": partial(bonsai2, encoding="q2_0", rotated=True, tied=True),
    "qwen3-embedding:i2_s": partial(embedding, backbone="qwen3"),
    "gemma3-embedding:i2_s": partial(embedding, backbone="gemma3_text"),
}


def model_of(case):
    return case.partition(":")[0]
