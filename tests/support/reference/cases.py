"""Tiny checkpoints of every architecture, dialect and layout, and what transformers is asked about each."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from tiny_models import TINY, build, build_llama2c

LOGITS = Path(__file__).with_name("transformers_logits.npz")
SEQUENCES = [[(89 * i + 7) % TINY.vocab_size for i in range(start, start + 10)] for start in range(0, 80, 10)]
COLUMNS = slice(None, None, 64)  # Every logit depends on the whole network, so a few stand for all.

_LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
_NEW_SPELLING = {"rope_theta": ..., "rope_parameters": {"rope_type": "default", "rope_theta": 1e6}}
_ODD = replace(TINY, hidden_size=96, intermediate_size=172, num_attention_heads=6, head_dim=16)
_2B4T = partial(build, architecture="bitnet-b1.58", tied=True)

CASES = {
    "packed": build,
    "packed-tied-sharded": partial(build, tied=True, shards=3),
    "packed-multiply": partial(build, dialect="packed-multiply"),
    "llama3-rope": partial(build, config={"rope_scaling": _LLAMA3}),
    "linear-rope": partial(build, config={"rope_scaling": {"rope_type": "linear", "factor": 4.0}}),
    "rope-parameters": partial(build, config=_NEW_SPELLING),
    "explicit-head-dim": partial(build, dimensions=replace(TINY, head_dim=128, num_key_value_heads=1)),
    "odd-widths": partial(build, dimensions=_ODD),
    "prequantized": partial(build, dialect="latent-unmarked"),
    "ternary-floats": partial(build, dialect="ternary-floats"),
    "2b4t": partial(_2B4T, dialect="packed-multiply"),
    "2b4t-untied": partial(_2B4T, dialect="packed-multiply", tied=False),
    "2b4t-unpacked": partial(_2B4T, dialect="unpacked"),
    "2b4t-latent": partial(_2B4T, dialect="latent"),
    "1bitllm": partial(build, dialect="latent-unmarked", architecture="bitnet", tied=True),
    "float": partial(build, dialect="float"),
    "llama2c": build_llama2c,
}
FLOAT_CASES = ("float", "llama2c")
NEEDS_TERNARIZE = ("prequantized",)

# Transformers cannot load these, or not as trained, so it gets the same weights in another layout.
STAND_INS = {
    "packed-tied-sharded": partial(build, tied=True),
    "prequantized": partial(build, dialect="latent"),
    "ternary-floats": CASES["packed-multiply"],
    "2b4t-unpacked": CASES["2b4t"],
    "1bitllm": partial(_2B4T, dialect="latent", config={"hidden_act": "silu"}),
    "llama2c": partial(build, dialect="float", tied=True),
}
