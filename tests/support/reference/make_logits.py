"""Write transformers_logits.npz: transformers' float32 logits for each case of cases.py.

It needs torch, transformers and accelerate, which the tests do not:

    TORCHDYNAMO_DISABLE=1 PYTHONPATH=codegen:tests/support python -m reference.make_logits
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

from reference.cases import CASES, COLUMNS, LOGITS, SEQUENCES, STAND_INS


@torch.no_grad()
def logits_of(folder):
    model, loading = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, device_map="cpu", output_loading_info=True
    )
    assert not any(loading.values()), loading
    # With autobitlinear, transformers leaves tensors in the checkpoint's bfloat16.
    for tensor in [*model.parameters(), *model.buffers()]:
        if tensor.is_floating_point():
            tensor.data = tensor.data.float()
    return model(torch.tensor(SEQUENCES)).logits[:, :, COLUMNS].numpy()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        builders = CASES | STAND_INS
        logits = {name: logits_of(build(Path(scratch, name)).folder) for name, build in builders.items()}
    np.savez(LOGITS, made_by=f"transformers {transformers.__version__}, torch {torch.__version__}", **logits)
