"""Write peft_logits.npz: the float32 logits of transformers and peft for each case of adapters.py.

It needs torch, transformers, accelerate and peft, which the tests do not:

    TORCHDYNAMO_DISABLE=1 PYTHONPATH=codegen:tests/support python -m reference.make_peft_logits
"""

import tempfile
from pathlib import Path

import numpy as np
import peft
import torch
import transformers

from adapters import CASES, LOGITS, build_adapter
from reference.cases import COLUMNS, SEQUENCES


@torch.no_grad()
def logits_of(folder, build, settings):
    base = build(folder / "base")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        base.folder, dtype=torch.float32, device_map="cpu"
    )
    for tensor in [*model.parameters(), *model.buffers()]:  # which autobitlinear leaves in bfloat16
        tensor.data = tensor.data.float() if tensor.is_floating_point() else tensor.data
    tuned = peft.PeftModel.from_pretrained(model, build_adapter(folder / "adapter", base, **settings))
    return tuned(torch.tensor(SEQUENCES)).logits[:, :, COLUMNS].numpy()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        logits = {name: logits_of(Path(scratch, name), *case) for name, case in CASES.items()}
    np.savez(LOGITS, made_by=f"peft {peft.__version__}, transformers {transformers.__version__}", **logits)
