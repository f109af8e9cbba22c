"""Write transformers_families.npz: transformers' float32 logits for each model of families.py.

It needs torch and transformers, which the tests do not:

    TORCHDYNAMO_DISABLE=1 PYTHONPATH=codegen:tests/support python -m reference.make_family_logits
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from transformers.integrations.bitnet import ActQuant

from reference.families import CASES, COLUMNS, IDS, RECORDED, model_of


def load(built):
    config = transformers.AutoConfig.for_model(**built.config)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    for name, module in list(model.named_modules()):
        if f"{name}.norm.weight" in built.weights and isinstance(module, torch.nn.Linear):
            module.norm = torch.nn.RMSNorm(module.in_features, config.rms_norm_eps)
            module.register_forward_pre_hook(lambda module, x: ActQuant.apply(module.norm(*x)))
    weights = {name: torch.from_numpy(values.copy()) for name, values in built.weights.items()}
    model.load_state_dict({"lm_head.weight": weights["model.embed_tokens.weight"]} | weights)
    return model


@torch.no_grad()
def results_of(name, built):
    model, ids = load(built), torch.tensor([IDS])
    results = {name: model(ids).logits[0, :, COLUMNS].numpy()}
    if "embedding" in name:
        last = model.model(ids).last_hidden_state[0, -1]
        results[f"{name}-vector"] = torch.nn.functional.normalize(last, dim=0).numpy()
    return results


if __name__ == "__main__":
    recorded = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, build in {model_of(case): build for case, build in CASES.items()}.items():
            recorded |= results_of(name, build(Path(scratch, name)))
    np.savez(
        RECORDED, made_by=f"transformers {transformers.__version__}, torch {torch.__version__}", **recorded
    )
