"""Tiny GGUF files of each low-bit family, with random weights and a scale of its own for every group."""

from dataclasses import replace

from tritforge.architectures.dimensions import Dimensions
from tritforge.architectures.gemma3 import GEMMA3_EMBEDDING
from tritforge.architectures.llama import LLAMA
from tritforge.architectures.maple import MAPLE, ExpertDimensions
from tritforge.architectures.minicpm import MINICPM
from tritforge.architectures.qwen3 import QWEN3, QWEN3_EMBEDDING
from tritforge.architectures.qwen35 import QWEN35, HybridDimensions
from tritforge.bench.synth_gguf import Blueprint, synthesize_gguf
from tritforge.shapes.published import LOW_BIT, Published

_PLAIN = Dimensions(256, 512, 2, 4, 2, 64, 515)  # the head has no whole number of any kernel's rows
_HYBRID = HybridDimensions(256, 384, 4, 2, 1, 64, 515, 6, 2, 64, 64)
_EXPERTS = ExpertDimensions(256, 512, 4, 4, 2, 64, 515, 256, 8, 2)
_TERNARY, _TQ = ("q2_0", "pq2_0", "ptq1_0"), ("tq2_0", "tq1_0")

FAMILIES = {
    model.name: model
    for model in (
        Blueprint("ternary-bonsai", QWEN3, _PLAIN, True, Published(_TERNARY, LOW_BIT, LOW_BIT)),
        Blueprint("bonsai", QWEN3, _PLAIN, True, Published(("q1_0",), LOW_BIT, LOW_BIT)),
        Blueprint("bonsai-2", QWEN35, _HYBRID, False, Published(_TERNARY, LOW_BIT, LOW_BIT, 128, "bf16")),
        Blueprint("bonsai-27b", QWEN35, _HYBRID, False, Published(_TERNARY, LOW_BIT, LOW_BIT, gates=LOW_BIT)),
        Blueprint("maple", MAPLE, _EXPERTS, False, Published(_TQ, "f16", "q4_k")),
        Blueprint("bitcpm", MINICPM, _PLAIN, True, Published(_TQ)),
        Blueprint("trilm", LLAMA, _PLAIN, False, Published(_TQ, "q4_k", "q6_k")),
        Blueprint("qwen3-embedding", QWEN3_EMBEDDING, _PLAIN, True, Published()),
        Blueprint("gemma3-embedding", GEMMA3_EMBEDDING, _PLAIN, True, Published()),
    )
}


def random_gguf(path, family, quant=None, *, seed=0, tied=None, embd_type=None, **dimensions):
    """Keywords such as num_hidden_layers change the dimensions."""
    model = FAMILIES[family]
    tied = model.tied if tied is None else tied
    model = replace(model, tied=tied, dimensions=replace(model.dimensions, **dimensions))
    synthesize_gguf(model, path, quant or model.quants[0], embd_type=embd_type, seed=seed)
    return path
