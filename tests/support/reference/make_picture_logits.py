"""Write transformers_pictures.npz: transformers' token ids and float32 logits for each chat of pictures.py.

It needs torch and transformers, which the tests do not:

    TORCHDYNAMO_DISABLE=1 PYTHONPATH=codegen:tests/support python -m reference.make_picture_logits
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers
from PIL import Image
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

from dressed import qwen35_template
from reference.pictures import CHATS, LETTER, MODELS, RECORDED, STEPS
from vision_models import ID_OF, PATCH, seeing_model

PAD = "<|image_pad|>"


def load_model(built):
    config = transformers.AutoConfig.for_model(**built.config)
    model = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.float32).eval()
    model.load_state_dict({name: torch.from_numpy(values.copy()) for name, values in built.weights.items()})
    return model


def load_tokenizer(folder):
    """With the same words given up for markers as in the GGUF file."""
    spec = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    words = {word: at for word, at in spec["model"]["vocab"].items() if at not in ID_OF.values()}
    spec["model"] |= {"vocab": words | ID_OF, "merges": spec["model"]["merges"][: -len(ID_OF)]}
    spec["added_tokens"][:0] = [
        spec["added_tokens"][0] | {"id": at, "content": word} for word, at in ID_OF.items()
    ]
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(spec))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=qwen35_template())


def inputs_of(tokenizer, parts):
    area = (2 * PATCH) ** 2
    size = {"shortest_edge": 8 * area, "longest_edge": 1024 * area}
    processor = Qwen2VLImageProcessorPil(
        patch_size=PATCH, size=size, image_mean=[0.5] * 3, image_std=[0.5] * 3
    )
    inputs = dict(
        processor([Image.fromarray(p) for p in parts if not isinstance(p, str)], return_tensors="pt")
    )
    content = [
        {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"} for part in parts
    ]
    messages = [{"role": "user", "content": content}]
    first, *rest = tokenizer.apply_chat_template(
        messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
    ).split(PAD)
    counts = inputs["image_grid_thw"].prod(1) // 4
    text = first + "".join(PAD * int(count) + after for count, after in zip(counts, rest, strict=True))
    return tokenizer.encode(text), inputs


@torch.no_grad()
def results_of(name, folder):
    model, tokenizer = load_model(seeing_model(folder, **MODELS[name])), load_tokenizer(folder)
    results = {}
    for chat, parts in CHATS.items():
        prompt, inputs = inputs_of(tokenizer, parts)
        ids = torch.tensor([prompt + tokenizer.encode(LETTER) * (STEPS - 1)])
        inputs["mm_token_type_ids"] = (ids == ID_OF[PAD]).int()
        results[f"{chat}: ids"] = np.int16(prompt)
        results[f"{chat}: {name}"] = model(ids, **inputs).logits[0, -STEPS:].numpy()
        if chat == "two pictures":  # what the tests must be able to tell from the truth
            in_a_row = torch.arange(ids.shape[1]).expand(3, 1, -1)
            wrong = model(ids, **inputs, position_ids=in_a_row)
            results[f"{chat}: {name}, with the positions of text"] = wrong.logits[0, -STEPS:].numpy()
    return results


if __name__ == "__main__":
    recorded = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in MODELS:
            recorded |= results_of(name, Path(scratch, name))
    np.savez(
        RECORDED, made_by=f"transformers {transformers.__version__}, torch {torch.__version__}", **recorded
    )
