"""Seeded PEFT adapters for tiny checkpoints, and what transformers and peft are asked about each."""

import json
import re
from functools import partial
from pathlib import Path

import numpy as np

from tiny_models import build
from tritforge.checkpoint.safetensors import NewTensor, write_safetensors

LOGITS = Path(__file__).with_name("reference") / "peft_logits.npz"
EVERY = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]

_MULTIPLYING = partial(build, dialect="latent")  # peft cannot wrap transformers' packed layers
CASES = {
    "llama": (_MULTIPLYING, {"target_modules": EVERY}),
    "2b4t": (partial(_MULTIPLYING, architecture="bitnet-b1.58", tied=True), {"target_modules": EVERY}),
    "patterns": (
        _MULTIPLYING,
        {
            "use_rslora": True,
            "rank_pattern": {"k_proj": 2},
            "alpha_pattern": {r"layers\.1\.self_attn\.v_proj": 3},
        },
    ),
    "float": (partial(build, dialect="float"), {"target_modules": EVERY}),
}


def build_adapter(folder, base, edit=None, **settings):
    """`base` is a Tiny. `edit(tensors)` may change the dict of arrays before it is stored."""
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "r": 4,
        "lora_alpha": 8,
        "target_modules": EVERY[:3],
    }
    config |= settings
    random, tensors = np.random.default_rng(1), {}
    for name, weights in base.weights.items():
        if (found := re.fullmatch(r"(.*\.(\w+))\.weight", name)) and found[2] in config["target_modules"]:
            rank, (rows, columns) = config.get("rank_pattern", {}).get(found[2], config["r"]), weights.shape
            for side, shape, spread in (
                ("A", (rank, columns), 0.5),
                ("B", (rows, rank), 0.4 * weights.std()),
            ):
                values = random.standard_normal(shape) * spread
                tensors[f"base_model.model.{found[1]}.lora_{side}.weight"] = values.astype(np.float32)
    if edit:
        edit(tensors)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps(config), "utf-8")
    stored = [
        NewTensor(name, "F32", array.shape, lambda array=array: [array]) for name, array in tensors.items()
    ]
    write_safetensors(folder / "adapter_model.safetensors", stored)
    return folder
